package harness

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/base/proc"
)

const (
	queryTimeout = time.Minute
	stderrLines  = 10
)

// program is an installed CLI.
type program struct {
	command string
	outputs sync.Map // the results of output, by command line
}

func newProgram(opts Options, kind string) *program {
	return &program{command: cmp.Or(opts.Commands[kind], kind)}
}

// output runs the program with args, such as --version, and returns what it prints. The result is cached and
// shared: do not change it.
func (p *program) output(ctx context.Context, args ...string) ([]byte, error) {
	line := p.command + " " + strings.Join(args, " ")
	if known, ok := p.outputs.Load(line); ok {
		return known.([]byte), nil
	}
	if _, err := exec.LookPath(p.command); err != nil {
		return nil, fmt.Errorf("the program %s was not found", p.command)
	}
	home, err := newHome()
	if err != nil {
		return nil, err
	}
	defer home.remove()
	child, err := proc.Start(proc.Spec{
		Command: p.command, Args: args, Dir: home.path, Env: environ(home.path), Pipes: true, Grace: grace,
	})
	if err != nil {
		return nil, err
	}
	defer child.Stop()
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, child.Stop)()

	output, readErr := io.ReadAll(io.LimitReader(child.Stdout, maxMessage))
	exit := child.Wait()
	if ctx.Err() != nil {
		return nil, fmt.Errorf("%s gave no answer: %w", line, ctx.Err())
	}
	if err := cmp.Or(exit, readErr); err != nil {
		return nil, fmt.Errorf("%s failed: %w%s", line, err, stderrTail(child))
	}
	p.outputs.Store(line, output)
	return output, nil
}

// stderrTail returns the last lines of a child's standard error, worded to be appended to a message.
func stderrTail(child *proc.Process) string {
	text := strings.TrimSpace(child.Stderr())
	if text == "" {
		return ""
	}
	lines := strings.Split(text, "\n")
	return "; its last lines on stderr:\n" + strings.Join(lines[max(0, len(lines)-stderrLines):], "\n")
}
