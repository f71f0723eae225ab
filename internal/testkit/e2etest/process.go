package e2etest

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience is how long any wait may take before it fails the test. It is far more than is needed,
// and only turns a hang into a failure that shows the process's output.
const Patience = 3 * time.Minute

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
	p.Stdout, p.Stderr = &Output{process: p, ended: p.exited}, &Output{process: p, ended: p.exited}
	if cmd.Stdout == nil {
		cmd.Stdout = p.Stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = p.Stderr
	}
	cmd.WaitDelay = 10 * time.Second // a descendant may hold the pipes open
	require.NoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if log := p.Stderr.String(); t.Failed() && log != "" {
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

// Output collects one of a process's streams.
type Output struct {
	process *Process
	ended   <-chan struct{} // closed after the last Write

	mu    sync.Mutex
	text  strings.Builder
	seen  int           // the end of the last match of Await
	grown chan struct{} // closed by the next Write
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.grown != nil {
		close(o.grown)
		o.grown = nil
	}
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
	re, timeout := regexp.MustCompile(pattern), time.After(Patience)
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

func (o *Output) find(re *regexp.Regexp) (match []string, grown <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	rest := o.text.String()[o.seen:]
	if at := re.FindStringIndex(rest); at != nil {
		o.seen += at[1]
		return re.FindStringSubmatch(rest), nil
	}
	if o.grown == nil {
		o.grown = make(chan struct{})
	}
	return nil, o.grown
}
