package queue

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// recheckInterval is how long a lost hint can delay a watcher.
const recheckInterval = 2 * time.Second

// Watch calls send for each event of a run that follows a sequence, in order, and returns after
// run_finished.
func (q *Queue) Watch(ctx context.Context, tenant, id string, after int64, send func(*runnelv1.Event) error) error {
	p, err := q.locate(runKind, id)
	if err != nil {
		return err
	}
	w := p.hub.add(id, after, true)
	defer p.hub.remove(w)
	return p.follow(ctx, tenant, w, after, false, send)
}

// follow sends what the hub pushes for as long as that continues the sequence, and reads the log
// whenever it does not. So pushes can be lost, repeated or reordered without harm. Once the run
// is known to be there, the watch is open, and outlasts an outage.
func (p *partition) follow(
	ctx context.Context, tenant string, w *watch, sent int64, open bool, send func(*runnelv1.Event) error,
) error {
	var events []*runnelv1.Event
	for ; ; open = true {
		var behind, ended bool
		events, behind = p.hub.take(w, events[:0], sent)
		if behind {
			log, length, err := p.page(ctx, tenant, w.id, sent, true)
			if open && errors.Is(err, ErrUnavailable) {
				p.hub.advance(w, sent, true)
				if err := p.await(ctx, w); err != nil { // the next recheck that gets through wakes it
					return err
				}
				continue
			} else if err != nil {
				return err
			}
			if sent > length {
				return ErrPastEnd
			}
			events = events[:0]
			for _, entry := range log.Entries {
				events = append(events, entry.GetEvent())
			}
			behind, ended = sent+int64(len(events)) < length, lifecycle.RunEnded(log.State)
		}
		for _, event := range events {
			if event.GetSequence() > sent+1 {
				behind = true
			} else if event.GetSequence() == sent+1 {
				if err := send(event); err != nil || event.GetRunFinished() != nil {
					return err
				}
				sent++
			}
		}
		clear(events)
		p.hub.advance(w, sent, behind)
		if behind {
			continue
		} else if ended {
			return nil
		}
		if err := p.await(ctx, w); err != nil {
			return err
		}
	}
}

func (p *partition) await(ctx context.Context, w *watch) error {
	select {
	case <-w.wake:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-p.life.Done():
		return ErrUnavailable
	}
}

func (p *partition) recheck() { p.check(p.hub.quiet()) }

// check finds the watchers that have missed a hint.
func (p *partition) check(ids []string) {
	for ids := range slices.Chunk(ids, 1000) {
		args := make([]any, len(ids))
		for i, id := range ids {
			args[i] = id
		}
		lengths, err := p.call(p.life, "lengths", args...)
		if err != nil {
			return // the watchers wait out the outage, and are checked again after it
		}
		for i, id := range ids {
			p.hub.compare(id, lengths.int(i))
		}
	}
}

// poke wakes whoever waits on a channel with room for one, now or when it next looks.
func poke(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
