package queue

import (
	"context"
	"maps"
	"slices"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	"github.com/runnel-dev/runnel/internal/store"
)

// Cancelled is the cause of a claim's context when its run is to be cancelled. Its value is one of the
// causes in package runsignal.
type Cancelled string //nolint:errname // a context's cause, like context.Canceled

func (c Cancelled) Error() string { return "cancelled by " + string(c) }

// Signal stores a signal after a run's others, and queues the run if it is parked. If the key already has
// a signal, nothing is stored. It returns the value that is under the key.
func (q *Queue) Signal(ctx context.Context, tenant, id, key, value string) (stored string, _ error) {
	reply, err := q.callAt(ctx, runKind, id, "signal", tenant, id, key, value)
	reply.Scan(&stored)
	return stored, err
}

// SignalNext is Signal under a new key that starts with a prefix, for a kind of signal that can be sent
// many times. The key only tells the signals apart. Their order is that in which Redis stored them.
func (q *Queue) SignalNext(ctx context.Context, tenant, id, prefix, value string) error {
	_, err := q.Signal(ctx, tenant, id, newID(prefix, 0), value)
	return err
}

// decodeSignals reads what read_signals in lua/lib/signals.lua returns.
func decodeSignals(reply store.Reply) []runsignal.Signal {
	if len(reply) == 0 {
		return nil
	}
	var keysAndValues, order []string
	reply.Scan(&keysAndValues, &order)
	values := map[string]string{}
	for pair := range slices.Chunk(keysAndValues, 2) {
		values[pair[0]] = pair[1]
	}
	var ordered []runsignal.Signal
	for _, key := range order {
		if value, ok := values[key]; ok {
			ordered = append(ordered, runsignal.Signal{Key: key, Value: value})
			delete(values, key)
		}
	}
	// The order leaves out a run's first signal, and all that release 0.1.0 stored. Those are sorted by key, because
	// its budgets' keys hold their times.
	var earlier []runsignal.Signal
	for _, key := range slices.Sorted(maps.Keys(values)) {
		earlier = append(earlier, runsignal.Signal{Key: key, Value: values[key]})
	}
	return append(earlier, ordered...)
}

// Signals returns all of the run's signals so far, in the order in which they were stored. The slice must
// not be changed.
func (c *Claim) Signals() []runsignal.Signal {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.signalsSeen = len(c.signals)
	return c.signals
}

// PeekSignals is Signals for a caller that will not act on all of them.
func (c *Claim) PeekSignals() []runsignal.Signal {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.signals
}

// Seal keeps further messages from joining the run, and waits for that through any outage. It returns false, and
// does nothing, if there may be a message that Signals has not returned yet. Signals then has it.
func (c *Claim) Seal() (isSealed bool, _ error) {
	c.mu.Lock()
	seen := c.signalsSeen
	c.mu.Unlock()
	answered := make(chan error, 1)
	done := func(reply store.Reply, err error) {
		var signals store.Reply
		reply.Scan(&isSealed, &signals)
		if err != nil {
			c.p.writer.forget(c, err)
		} else if !isSealed {
			c.setSignals(decodeSignals(signals))
		}
		answered <- err
	}
	c.p.writer.enqueue(job{op: store.NewOp("seal", c.idArg, c.numberArg, seen), resend: true, done: done})
	select {
	case err := <-answered:
		return isSealed, err
	case <-c.p.life.Done():
		return false, ErrLost
	}
}

// Signalled is ready when Signals may have more to return.
func (c *Claim) Signalled() <-chan struct{} { return c.signalled }

func (c *Claim) setSignals(signals []runsignal.Signal) {
	// The context ends first. Otherwise the worker could read the cancellation as a signal, and still park the run.
	for _, signal := range signals {
		if signal.Key == runsignal.CancelKey {
			c.cancel(Cancelled(signal.Value))
		}
	}
	c.mu.Lock()
	c.signals = signals
	c.mu.Unlock()
	c.signalled.Notify()
}

// fetchSignals has the signals of one of the worker's runs read and given to its claim. It goes through
// the writer, so its reply is handled after that of the operation which claimed the run.
func (w *writer) fetchSignals(id string) {
	w.enqueue(job{op: store.NewOp("fetch_signals", id), resend: true, done: func(reply store.Reply, err error) {
		var signals store.Reply
		reply.Scan(&signals)
		if c := w.claimOf(id); c != nil && err == nil {
			c.setSignals(decodeSignals(signals))
		}
	}})
}
