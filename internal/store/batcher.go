package store

import (
	"context"
	"sync"
	"time"
)

const (
	// batcherCalls is how many script calls a partition's read batcher has in flight. The pool has one
	// connection more for each partition, so the queue's writer and its heartbeat never wait for one.
	batcherCalls = 2
	// batchOps is the number of operations at which a script call takes no further request.
	batchOps = 64
)

// batcher is a partition's read batcher. It runs the operations that need no order, most of which are
// reads. Requests that arrive while its calls are in flight share the next call, so neither the number
// of watchers nor the distance to Redis raises the number of connections.
type batcher struct {
	mu      sync.Mutex
	waiting []*request
	senders int // the goroutines in sendAll
}

// request is operations that wait for a script call.
type request struct {
	ctx    context.Context
	runner *Runner
	ops    []Op

	// Set before done is closed.
	results Results
	err     error
	done    chan struct{}
}

func (b *batcher) run(ctx context.Context, runner *Runner, ops []Op) (Results, error) {
	r := &request{ctx: ctx, runner: runner, ops: ops, done: make(chan struct{})}
	b.mu.Lock()
	b.waiting = append(b.waiting, r)
	if b.senders < batcherCalls {
		b.senders++
		go b.sendAll()
	}
	b.mu.Unlock()
	select {
	case <-r.done:
		return r.results, r.err
	case <-ctx.Done():
		return Results{}, ctx.Err()
	}
}

// sendAll makes script calls until no request waits.
func (b *batcher) sendAll() {
	for {
		requests, ops := b.take()
		if requests == nil {
			return
		}
		results, err := requests[0].runner.execWithRetry(ops)
		for _, r := range requests {
			r.results = results
			r.err = err
			if err == nil {
				results.replies = results.replies[len(r.ops):]
			}
			close(r.done)
		}
	}
}

// take removes the oldest request, and later ones of the same runner, and returns them with their
// operations. If none waits, it returns nil and counts the calling goroutine as ended.
func (b *batcher) take() (requests []*request, ops []Op) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var skipped []*request
	seen := 0
	for ; seen < len(b.waiting) && len(ops) < batchOps; seen++ {
		switch r := b.waiting[seen]; {
		case r.ctx.Err() != nil: // nobody waits for it any more
		case requests == nil || r.runner == requests[0].runner:
			requests = append(requests, r)
			ops = append(ops, r.ops...)
		default:
			skipped = append(skipped, r)
		}
	}
	// The requests of other runners stay at the front, so the next call is theirs.
	removed := seen - len(skipped)
	clear(b.waiting[:removed])
	b.waiting = b.waiting[removed:]
	copy(b.waiting, skipped)
	if requests == nil {
		b.senders--
	}
	return requests, ops
}

// execWithRetry sends operations a second time after a quick failure, which most often is a cut connection.
func (r *Runner) execWithRetry(ops []Op) (Results, error) {
	if err := r.partition.Outage(); err != nil {
		return Results{}, err
	}
	start := time.Now()
	results, err := r.Exec(ops)
	if err != nil && time.Since(start) < time.Second {
		return r.Exec(ops)
	}
	return results, err
}
