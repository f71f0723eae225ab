package harness

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/runnel-dev/runnel/internal/base/proc"
)

// grace is how long a CLI gets to end its tools' commands and exit, before it is stopped by harsher means.
const grace = 500 * time.Millisecond

// errFinished says that the CLI finished without a fault. It reaches a user only if that was too early.
var errFinished = errors.New("finished before the model had answered")

// process is a running CLI with its home and its bridge.
type process struct {
	*bridge
	home  *home
	child *proc.Process
	// ended is done once the CLI has finished or failed. Its cause is errFinished or what went wrong.
	ended context.Context
}

// start runs the CLI in a new home, with a new bridge that lists tools. It fills in the rest of l.
func (c *cli) start(ctx context.Context, l *launch, tools []listedTool) (_ *process, err error) {
	p := new(process)
	defer func() {
		if err != nil {
			p.stop()
		}
	}()
	p.home, err = newHome()
	if err != nil {
		return nil, err
	}
	p.bridge, err = openBridge(tools, c.callID)
	if err != nil {
		return nil, err
	}
	l.home = p.home.path
	l.dir = cmp.Or(l.Dir, p.home.path+"/work")
	l.url = p.url
	l.token = p.token
	l.hasTools = len(tools) > 0
	args, env, err := c.prepare(ctx, l)
	if err != nil {
		return nil, err
	}
	p.child, err = proc.Start(proc.Spec{
		Command: l.program.command, Args: args, Dir: l.dir, Env: environ(l.home, env...), Pipes: true, Grace: grace,
	})
	if err != nil {
		return nil, err
	}
	ended, end := context.WithCancelCause(context.WithoutCancel(ctx))
	p.ended = ended
	go func() {
		end(cmp.Or(c.drive(l, p.child), errFinished))
		_, _ = io.Copy(io.Discard, p.child.Stdout) // a full pipe would keep it from exiting
	}()
	return p, nil
}

// stop returns when nothing is left of the process.
func (p *process) stop() {
	if p.bridge != nil {
		p.close()
	}
	if p.child != nil {
		p.child.Stop()
	}
	if p.home != nil {
		p.home.remove()
	}
}
