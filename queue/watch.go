package queue

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/store"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// recheckInterval is how long a lost hint can delay a watcher.
const recheckInterval = 2 * time.Second

// Watch calls send for each event of a run that follows a sequence, in order, and returns after
// run_finished. All of a process's watchers of a run share its events, so send must not change them.
// If ctx has a share of an allowance, the watch makes it the size of the events at hand, and waits for room.
func (q *Queue) Watch(ctx context.Context, tenant, id string, after int64, send func(*runnelv1.Event) error) error {
	p, err := q.locate(runKind, id)
	if err != nil {
		return err
	}
	w := p.hub.add(id, after, true)
	defer p.hub.remove(w)
	f := follower{p: p, watch: w, tenant: tenant, sent: after}
	return f.follow(ctx, send)
}

// follower sends one watcher a run's events. It sends what the hub pushes for as long as that continues the
// sequence, and reads the log whenever it does not. So pushes can be lost, repeated or reordered without harm.
type follower struct {
	p      *partition
	watch  *watch
	tenant string
	sent   int64 // the sequence of the last event sent
	// runExists is set once the run is known to be there. From then on, the watch outlasts an outage.
	runExists bool
}

// eventPage is the events that a follower has at hand.
type eventPage struct {
	events []*runnelv1.Event
	bytes  int64 // of those that were pushed
	behind bool  // the log has later ones
	ended  bool  // the run has ended
}

func (f *follower) follow(ctx context.Context, send func(*runnelv1.Event) error) error {
	share := allowance.ShareOf(ctx)
	var spare []*runnelv1.Event
	for {
		page, err := f.nextPage(ctx, share, spare)
		isOutage := f.runExists && errors.Is(err, ErrUnavailable)
		if err != nil && !isOutage {
			return err
		}
		f.runExists = true
		for _, event := range page.events {
			switch sequence := event.GetSequence(); {
			case sequence > f.sent+1:
				page.behind = true
			case sequence == f.sent+1:
				if err := send(event); err != nil || event.GetRunFinished() != nil {
					return err
				}
				f.sent++
			}
		}
		clear(page.events)
		share.Release()
		spare = page.events[:0]
		f.p.hub.advance(f.watch, f.sent, page.behind || isOutage)
		if page.behind {
			continue
		}
		if page.ended {
			return nil // the log has no run_finished after the sequence that the watch began at
		}
		// In an outage, the first recheck that gets through ends this wait.
		if err := f.wait(ctx); err != nil {
			return err
		}
	}
}

// nextPage returns what has been pushed, or reads the log if the watch is behind or there is no room for that.
// spare is an empty slice to reuse.
func (f *follower) nextPage(ctx context.Context, share *allowance.Share, spare []*runnelv1.Event) (eventPage, error) {
	pushed := f.p.hub.take(f.watch, spare, f.sent)
	if !pushed.behind && (pushed.bytes <= allowance.Trivial || share.Try(pushed.bytes)) {
		return pushed, nil
	}
	return allowance.Load(ctx, share, f.readPage)
}

// readPage is an [allowance.Read]. A stalled watcher keeps its page, so that is small.
func (f *follower) readPage(ctx context.Context) (eventPage, error) {
	log, length, err := f.p.readPage(ctx, f.tenant, f.watch.runID, f.sent, true)
	if err != nil {
		return eventPage{}, err
	}
	if f.sent > length {
		return eventPage{}, ErrPastEnd
	}
	page := eventPage{ended: lifecycle.RunEnded(log.State)}
	for _, entry := range log.Entries {
		page.events = append(page.events, entry.GetEvent())
	}
	page.behind = f.sent+int64(len(page.events)) < length
	return page, nil
}

func (f *follower) wait(ctx context.Context) error {
	select {
	case <-f.watch.changed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-f.p.life.Done():
		return ErrUnavailable
	}
}

func (q *Queue) recheckQuietWatches() {
	for _, p := range q.partitions {
		p.recheckWatches(p.hub.quiet())
	}
}

// recheckWatches finds the watchers of some runs that have missed a hint, by the lengths of the logs.
func (p *partition) recheckWatches(runIDs []string) {
	for ids := range slices.Chunk(runIDs, 1000) {
		reply, err := p.runner.Call(p.life, "log_lengths", store.ListOf(ids))
		if err != nil {
			return // the watchers wait out the outage, and are checked again after it
		}
		var lengths []int64
		reply.Scan(&lengths)
		for i, id := range ids {
			p.hub.compare(id, lengths[i])
		}
	}
}
