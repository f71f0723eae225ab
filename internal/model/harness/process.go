package harness

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/runnel-dev/runnel/internal/base/proc"
)

// grace is how long a CLI has to exit, and to end its own tools' commands, at each request to stop.
const grace = 500 * time.Millisecond

var errFinished = errors.New("finished before the model had answered")

// process is a running CLI with its home and its bridge.
type process struct {
	*bridge
	home  *home
	child *proc.Process
	// ended is done when the CLI has no more to say. Its cause is errFinished or what went wrong.
	ended context.Context
}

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
	l.home, l.dir, l.url, l.token, l.hasTools = p.home.path, cmp.Or(l.Dir,
		p.home.path+"/work"), p.url, p.token, len(tools) > 0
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
