package e2etest

import (
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/base/wake"
)

// Output collects one of a process's streams.
type Output struct {
	process *Process
	ended   <-chan struct{} // closed after the last Write

	mu    sync.Mutex // guards text and seen
	text  strings.Builder
	seen  int            // where the last match of Await ended
	grown wake.Broadcast // wakes Await after each Write
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.grown.Notify()
	return o.text.Write(p)
}

// String returns everything so far.
func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// Await waits for a regular expression to match after the previous match, and returns the match
// and its groups. It fails the test if the process ends first.
func (o *Output) Await(pattern string) []string {
	t := o.process.t
	t.Helper()
	re := regexp.MustCompile(pattern)
	timeout := time.After(Patience)
	for last := false; ; {
		match, grown := o.find(re)
		if match != nil {
			return match
		}
		if last {
			t.Fatalf("%v did not print %q, only:\n%s", o.process.cmd.Args, pattern, o)
		}
		select {
		case <-grown:
		case <-o.ended:
			last = true
		case <-timeout:
			last = true
		}
	}
}

// find returns the next match or, if there is none yet, a channel that is closed when there is more output.
func (o *Output) find(re *regexp.Regexp) (match []string, grown <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	rest := o.text.String()[o.seen:]
	if at := re.FindStringIndex(rest); at != nil {
		o.seen += at[1]
		return re.FindStringSubmatch(rest), nil
	}
	return nil, o.grown.Next()
}
