package queue

import (
	"context"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file is how a writer takes claims, keeps track of them and lets them go.

func (w *writer) workMayWait() {
	if w.p.consumer.Load() != nil && !w.wantClaim.Swap(true) {
		poke(w.wake)
	}
}

// chosen answers a wake-up that only this worker got. Without room, it wakes all the others.
func (w *writer) chosen() {
	w.workMayWait()
	if consumer := w.p.consumer.Load(); (consumer == nil || !consumer.hasRoom()) && !w.passing.Swap(true) {
		w.enqueue(job{op: newOp("announce", "work"), done: func(reply, error) { w.passing.Store(false) }})
	}
}

// claim ends a group with a claim if runs may be waiting and there is room.
func (w *writer) claim(group []job) []job {
	consumer := w.p.consumer.Load()
	if consumer == nil || !w.wantClaim.Swap(false) {
		return group
	}
	// Both are set before reserving, so that room freed from now on brings the writer back.
	w.backlog.Store(true)
	w.starved.Store(true)
	room, args := consumer.reserve()
	if args == nil {
		return group
	}
	w.starved.Store(false)
	return append(group, job{op: op{"claim", args}, done: func(r reply, err error) {
		if err != nil {
			consumer.settle(room, seats{})
			return
		}
		var taken seats
		claims := make([]*Claim, len(r)-1)
		for i := range claims {
			claims[i] = w.adopt(r.list(i + 1))
			taken.add(claims[i].seat.count(), 1)
		}
		consumer.settle(room, taken)
		const left, moved = 1, 2
		w.backlog.Store(r.int(0) != 0)
		if r.int(0) == moved || r.int(0) == left && len(claims) > 0 {
			w.wantClaim.Store(true)
		}
		for _, c := range claims {
			consumer.start(c)
		}
	}})
}

// adopt turns one item of a claim's reply into a held Claim.
func (w *writer) adopt(r reply) *Claim {
	c := &Claim{
		RunID: r.text(0), token: r.int(1), seat: seat{run: true, item: r.int(3) == 1}, Crashes: int(r.int(4)), Takeover: r.int(5) == 1,
		length: r.int(6), appended: r.int(6), taken: r.int(6), first: r.bytes(7), p: w.p, wake: make(chan struct{}, 1),
	}
	c.item, c.Guards = c.seat.item, decodeGuards(r.text(9))
	if cause := r.text(10); cause != "" {
		c.Failure = faultMessage(cause)
	}
	if class := r.text(2); class == "suspect" || class == "alone" {
		c.seat.suspicion = class
	}
	c.stored.L = &c.mu
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	if signals := toSignals(r.list(8)); signals != nil {
		c.setSignals(signals)
	}
	w.mu.Lock()
	stale := w.held[c.RunID]
	w.held[c.RunID] = c
	w.mu.Unlock()
	if stale != nil {
		w.forget(stale, ErrLost)
	}
	return c
}

// forget ends a claim in this process.
func (w *writer) forget(c *Claim, why error) {
	w.mu.Lock()
	if w.held[c.RunID] == c {
		delete(w.held, c.RunID)
	}
	w.mu.Unlock()
	w.p.consumer.Load().vacate(c.end(why))
}

// fault ends a claim whose commit could not be encoded or broke, and has the store count that against
// the run: see lua/ops/fault.lua. The run stays held until then, or a heartbeat would give it back uncounted.
func (w *writer) fault(c *Claim, err error) {
	w.p.log.Error("a run's events could not be stored", "run_id", c.RunID, "error", err)
	c.fail(err)
	cause := strings.ToValidUTF8(err.Error(), "")
	end := &runnelv1.RunFinished{
		State: runnelv1.RunState_RUN_STATE_FAILED, EndReason: runnelv1.EndReason_END_REASON_INTERNAL,
		Error: faultMessage(cause),
	}
	event := &runnelv1.Event{Time: timestamppb.Now(), Kind: &runnelv1.Event_RunFinished{RunFinished: end}}
	entry, _ := proto.Marshal(&storev1.Entry{Event: event, Closing: true}) // its one text is valid
	w.enqueue(job{
		op: newOp("fault", c.RunID, c.token, cause, entry), lasting: true,
		done: func(reply, error) { w.forget(c, err) },
	})
}

func faultMessage(cause string) string { return "the run could not be kept in the store: " + cause }

func (w *writer) forgetAll() {
	all, _ := w.compare(nil)
	for _, c := range all {
		w.forget(c, ErrLost)
	}
}

func (w *writer) holding() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.held)
}

func (w *writer) fetchSignals(id string) {
	w.enqueue(job{op: newOp("signals", id), lasting: true, done: func(r reply, err error) {
		w.mu.Lock()
		c := w.held[id]
		w.mu.Unlock()
		if err == nil && c != nil {
			c.setSignals(toSignals(r.list(0)))
		}
	}})
}
