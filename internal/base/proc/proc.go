// Package proc runs child processes that cannot outlive their parent.
//
// A child runs in a process group of its own, together with whatever it starts
// (a launcher such as npx or sh -c, and the real program below it). The group
// ends when the child exits, when it is stopped, and when the parent dies for
// any reason. Only a descendant that starts its own session or group escapes.
package proc

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// DefaultGrace is the Grace of a Spec that sets none.
const DefaultGrace = 2 * time.Second

// Spec describes a child.
type Spec struct {
	// Command is a path, or a name to look up in the parent's PATH.
	Command string
	Args    []string
	Dir     string
	// Env is the child's whole environment: nothing is inherited. See [Environ].
	Env []string
	// Pipes connects Process.Stdin and Process.Stdout. Without it the child
	// reads nothing and its standard output joins its standard error in the tail.
	Pipes bool
	// Grace is how long each polite request to exit is given before the next.
	Grace time.Duration
}

// Process is a running child. Call Stop to free its pipes, even after it has exited.
type Process struct {
	// Stdin and Stdout are nil without Spec.Pipes. Both support deadlines, and
	// Stdout stays readable after the child exits, until Stop.
	Stdin, Stdout *os.File

	cmd    *exec.Cmd
	group  *group
	grace  time.Duration
	tail   tail
	exited chan struct{}
	done   chan struct{}
	err    error // set before exited is closed

	stopOnce sync.Once
	stopping chan struct{}
}

// Start starts a child.
func Start(spec Spec) (*Process, error) {
	p := &Process{
		cmd:      exec.Command(spec.Command, spec.Args...),
		grace:    cmp.Or(spec.Grace, DefaultGrace),
		exited:   make(chan struct{}),
		done:     make(chan struct{}),
		stopping: make(chan struct{}),
	}
	p.cmd.Dir = spec.Dir
	p.cmd.Env = append([]string{}, spec.Env...) // os/exec reads nil as "inherit everything".

	stderr, err := p.start(spec.Pipes)
	if err != nil {
		closeFiles(p.Stdin, p.Stdout, stderr)
		return nil, fmt.Errorf("start %s: %w", spec.Command, err)
	}
	go p.supervise(stderr)
	return p, nil
}

// start makes its own pipes because os/exec closes the ones it makes as soon as
// the child exits, which loses output, or waits for grandchildren that hold them.
func (p *Process) start(pipes bool) (stderr *os.File, err error) {
	// For a child with a group of its own, os/exec would say that the program is what is missing.
	if _, err := os.Stat(cmp.Or(p.cmd.Dir, "/")); err != nil {
		return nil, fmt.Errorf("working directory: %w", err)
	}
	var childIn, childOut, childErr *os.File
	defer func() { closeFiles(childIn, childOut, childErr) }()

	stderr, childErr, err = os.Pipe()
	if err != nil {
		return nil, err
	}
	p.cmd.Stdout, p.cmd.Stderr = childErr, childErr
	if pipes {
		childIn, p.Stdin, err = os.Pipe()
		if err != nil {
			return stderr, err
		}
		p.Stdout, childOut, err = os.Pipe()
		if err != nil {
			return stderr, err
		}
		p.cmd.Stdin, p.cmd.Stdout = childIn, childOut
	}
	p.group, err = startInGroup(p.cmd, p.grace)
	return stderr, err
}

func (p *Process) supervise(stderr *os.File) {
	// Every member of the group inherits stderr, so its end says that all have gone.
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		_, _ = io.Copy(&p.tail, stderr)
	}()
	go func() {
		p.err = p.cmd.Wait()
		close(p.exited)
	}()

	select {
	case <-p.exited:
	case <-p.stopping:
		if p.Stdin != nil {
			closeFiles(p.Stdin)
			within(p.grace, p.exited)
		}
	}
	p.group.signal(syscall.SIGTERM)
	within(p.grace, p.exited, drained)
	p.group.kill()
	<-p.exited
	within(p.grace, drained)
	closeFiles(stderr)
	<-drained
	close(p.done)
}

// Pid returns the child's process ID.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Exited is closed as soon as the child itself has exited.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait blocks until the child has exited and the rest of its group has been
// ended. It returns nil or an [exec.ExitError], and may be called many times.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Stop closes the child's input, then sends the group SIGTERM, then SIGKILL,
// allowing the grace period between the steps. It returns when the group is
// gone, and may be called many times.
func (p *Process) Stop() {
	p.stopOnce.Do(func() { close(p.stopping) })
	<-p.done
	closeFiles(p.Stdin, p.Stdout)
}

// Stderr returns the last few kilobytes of the child's standard error, as valid
// UTF-8. It is complete once Wait has returned.
func (p *Process) Stderr() string { return p.tail.String() }

// ExitStatus describes an error from Wait, including nil.
func ExitStatus(err error) string {
	return cmp.Or(err, errors.New("exit status 0")).Error()
}

// within waits until all signals are closed or the time is up.
func within(limit time.Duration, signals ...<-chan struct{}) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for _, signal := range signals {
		select {
		case <-signal:
		case <-timer.C:
			return
		}
	}
}

func closeFiles(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // Harmless on a nil or closed file.
	}
}
