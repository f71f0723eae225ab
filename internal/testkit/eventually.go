package testkit

import (
	"testing"
	"time"
)

// Patience is how long a test waits for anything before it fails. It is far longer than any wait should take, and
// is there only to turn a hang into a failure.
const Patience = 3 * time.Minute

// Eventually polls until the condition holds. Use it only for a change that gives no signal to wait on. Unlike
// require.Eventually, it calls the condition on the test's goroutine, so the condition may use require.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	const interval = 10 * time.Millisecond
	deadline := time.Now().Add(Patience)
	for !condition() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for this: %s", what)
		}
		time.Sleep(interval)
	}
}
