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
	outputs sync.Map // by arguments
}

func newProgram(opts Options, kind string) *program {
	return &program{command: cmp.Or(opts.Commands[kind], kind)}
}

// output returns what the program prints about itself. It is remembered, and must not be changed.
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
	if exit := child.Wait(); ctx.Err() != nil {
		return nil, fmt.Errorf("%s gave no answer: %w", line, ctx.Err())
	} else if err := cmp.Or(exit, readErr); err != nil {
		return nil, fmt.Errorf("%s failed: %w%s", line, err, lastWords(child))
	}
	p.outputs.Store(line, output)
	return output, nil
}

// lastWords is the end of a child's standard error, to follow a message.
func lastWords(child *proc.Process) string {
	text := strings.TrimSpace(child.Stderr())
	if text == "" {
		return ""
	}
	lines := strings.Split(text, "\n")
	return "; its last lines on stderr:\n" + strings.Join(lines[max(0, len(lines)-stderrLines):], "\n")
}
