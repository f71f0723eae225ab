package proc

import (
	"fmt"
	"math"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// watchdogScript ends its own process group when its input closes, which the
// kernel does when the parent dies, however it dies. Pdeathsig would reach only
// the direct child. The one line of input is the child's process ID, in case the
// child moves to a group of its own, as timeout(1) does.
const watchdogScript = `trap '' HUP INT TERM
read child; read eof
kill -TERM 0 ${child:+-$child}
sleep "$1"
kill -KILL ${child:+-$child} 0`

// group is a process group led by a watchdog. The watchdog starts first, so the
// child is never unwatched, and is reaped last, so the group's ID cannot be
// given to a stranger while we may still signal it.
type group struct {
	watchdog *exec.Cmd
	child    int
}

func startInGroup(cmd *exec.Cmd, grace time.Duration) (*group, error) {
	seconds := strconv.Itoa(int(math.Ceil(grace.Seconds())))
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript, "watchdog", seconds)
	watchdog.Env = Environ(nil)
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := watchdog.Start(); err != nil {
		return nil, fmt.Errorf("watchdog: %w", err)
	}
	g := &group{watchdog: watchdog}

	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: watchdog.Process.Pid}
	if err := startWithUsualTimers(cmd); err != nil {
		g.kill()
		return nil, err
	}
	g.child = cmd.Process.Pid
	_, _ = fmt.Fprintln(lifeline, g.child) // Fails only if the child has already killed its group.
	return g, nil
}

func (g *group) signal(sig syscall.Signal) {
	_ = syscall.Kill(-g.watchdog.Process.Pid, sig)
	if g.child != 0 {
		_ = syscall.Kill(-g.child, sig)
	}
}

func (g *group) kill() {
	g.signal(syscall.SIGKILL)
	_ = g.watchdog.Wait() // Also closes the lifeline.
}
