package queue

import (
	"context"
	"sync"
	"time"
)

const (
	// callers is how many script calls a partition has in flight beside its writer's. It is also
	// what keeps a connection free for that writer, and so for the heartbeat.
	callers = 2
	callOps = 64
)

// caller runs the operations that need no order, mostly reads. Like the writer, it sends together
// those that arrive while it is busy, so that any number of watchers and any distance to Redis
// need no more connections than one.
type caller struct {
	mu      sync.Mutex
	waiting []*errand
	busy    int
}

type errand struct {
	ctx     context.Context
	ops     []op
	replies reply
	err     error
	done    chan struct{}
}

// call runs one operation. In an outage it fails at once.
func (p *partition) call(ctx context.Context, name string, args ...any) (reply, error) {
	replies, err := p.run(ctx, []op{{name, args}})
	if err != nil {
		return nil, err
	}
	return replies.list(0).result()
}

// callAll runs operations in one script call, and returns their values up to the first refusal.
func (p *partition) callAll(ctx context.Context, ops []op) ([]reply, error) {
	replies, err := p.run(ctx, ops)
	if err != nil {
		return nil, err
	}
	values := make([]reply, len(ops))
	for i := range ops {
		values[i], err = replies.list(i).result()
		if err != nil {
			return values[:i], err
		}
	}
	return values, nil
}

func (p *partition) run(ctx context.Context, ops []op) (reply, error) {
	e, c := &errand{ctx: ctx, ops: ops, done: make(chan struct{})}, &p.caller
	c.mu.Lock()
	c.waiting = append(c.waiting, e)
	if c.busy < callers {
		c.busy++
		go p.runErrands()
	}
	c.mu.Unlock()
	select {
	case <-e.done:
		return e.replies, e.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *partition) runErrands() {
	for errands, ops := p.caller.take(); errands != nil; errands, ops = p.caller.take() {
		replies, err := p.execRetrying(ops)
		for _, e := range errands {
			e.err = err
			if err == nil {
				e.replies, replies = replies[:len(e.ops)], replies[len(e.ops):]
			}
			close(e.done)
		}
	}
}

// take returns the next errands, or nothing, which ends the goroutine that asks.
func (c *caller) take() (errands []*errand, ops []op) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.waiting) > 0 && len(ops) < callOps {
		e := c.waiting[0]
		c.waiting[0], c.waiting = nil, c.waiting[1:]
		if e.ctx.Err() == nil {
			errands, ops = append(errands, e), append(ops, e.ops...)
		}
	}
	if errands == nil {
		c.busy--
	}
	return errands, ops
}

// execRetrying sends operations again after a quick failure, which is most often a cut connection.
func (p *partition) execRetrying(ops []op) (reply, error) {
	if err := p.writer.outage.Load(); err != nil {
		return nil, *err
	}
	start := time.Now()
	replies, err := p.exec(ops)
	if err != nil && time.Since(start) < time.Second {
		return p.exec(ops)
	}
	return replies, err
}
