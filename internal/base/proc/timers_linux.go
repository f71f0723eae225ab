package proc

import (
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Timer slack is how late the kernel may end a thread's sleep.
const (
	usualSlack   = 50 * time.Microsecond
	relaxedSlack = time.Millisecond
)

var timersRelaxed atomic.Bool

// RelaxTimers lets the kernel end this process's sleeps up to a millisecond late, which is as exact
// as Go's timers are anyway. Under load, the runtime's monitor thread otherwise wakes 10,000 times a
// second, and each time takes a core from a thread that has work.
//
// Children that [Start] starts keep the usual slack. If the operator has set another, it stays.
func RelaxTimers() {
	slack, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0) // reading it cannot fail
	if time.Duration(slack) != usualSlack {
		return
	}
	// A build with cgo refuses this call, and is only slower for it.
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(relaxedSlack), 0)
	timersRelaxed.Store(errno == 0)
}

// startWithUsualTimers starts a command. A child inherits the slack of the thread that starts it, so
// that thread has the usual slack for the moment.
func startWithUsualTimers(cmd *exec.Cmd) error {
	if !timersRelaxed.Load() {
		return cmd.Start()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	setThreadSlack(usualSlack)
	defer setThreadSlack(relaxedSlack)
	return cmd.Start()
}

func setThreadSlack(slack time.Duration) {
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) // it accepts any value
}
