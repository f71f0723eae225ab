package e2etest

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
)

// Patience is how long any wait may take before it fails the test.
const Patience = testkit.Patience

// Process is a running program.
type Process struct {
	Stdout, Stderr *Output

	t      testing.TB
	cmd    *exec.Cmd
	exited chan struct{}
}

// Launch starts a command, and collects the streams that the command leaves unset.
func Launch(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	p.Stdout = &Output{process: p, ended: p.exited}
	p.Stderr = &Output{process: p, ended: p.exited}
	if cmd.Stdout == nil {
		cmd.Stdout = p.Stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = p.Stderr
	}
	cmd.WaitDelay = 10 * time.Second // A process that it started may keep the pipes open.
	require.NoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // The outcome is read from cmd.ProcessState.
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		log := p.Stderr.String()
		if t.Failed() && log != "" {
			t.Logf("stderr of %s:\n%s", strings.Join(cmd.Args[1:], " "), log[max(0, len(log)-4000):])
		}
	})
	return p
}

// Pid returns the process's ID.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Signal sends a signal, such as SIGHUP, SIGSTOP or SIGCONT, unless the process has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL and waits until the process is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Stop sends SIGTERM and waits for the process to end.
func (p *Process) Stop() Result {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("%v has not ended; stdout:\n%s", p.cmd.Args, p.Stdout)
	}
	return Result{p.Stdout.String(), p.Stderr.String(), p.cmd.ProcessState.ExitCode(), p.t}
}
