package cli

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// keepPrivate stops the same user's other processes, such as MCP servers, from reading this one's
// environment and memory through /proc. Root can read them regardless.
func keepPrivate() {
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // it fails only on a wrong argument
}

// relaxTimers lets the kernel end this process's sleeps up to a millisecond late, which is as exact
// as Go's timers are anyway. Under load the runtime's monitor thread otherwise wakes 10,000 times a
// second, and each time takes a core from a thread that has work. An operator's own setting stands.
func relaxTimers() {
	const kernelDefault = 50 * time.Microsecond
	if slack, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0); time.Duration(slack) == kernelDefault {
		// A build with cgo refuses this, and is only slower for it.
		_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(time.Millisecond), 0)
	}
}
