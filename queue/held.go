package queue

import (
	"context"
	"maps"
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
	reserved, args := consumer.reserve(w.p)
	if args == nil {
		return group
	}
	w.starved.Store(false)
	return append(group, job{op: op{"claim", args}, done: func(r reply, err error) {
		if err != nil {
			consumer.settle(reserved.seats, seats{})
			if consumer.permits != nil {
				consumer.permits.settle(w.p, reserved.permits, nil, nil)
			}
			return
		}
		w.claimed(consumer, reserved, r)
	}})
}

// laneMoved says that a claim took runs from a lane which were not to run: see lua/ops/claim.lua.
const laneMoved = 2

// claimed handles the reply to a claim.
func (w *writer) claimed(consumer *Consumer, reserved reservation, r reply) {
	var taken seats
	claims := make([]*Claim, len(r)-2)
	for i := range claims {
		claims[i] = w.adopt(r.list(i + 2))
		taken.add(claims[i].seat.count(), 1)
	}
	backlog, progressed := r.int(0) != 0, r.int(0) == laneMoved || len(claims) > 0
	if consumer.permits != nil {
		waiting := waitingLanes(r.list(1))
		if !progressed {
			// More permits would be as useless, so they are not asked for until the next claim.
			maps.DeleteFunc(waiting, func(key laneKey, _ int) bool {
				return reserved.permits.byTenant[key.tenant][key.kind] > 0
			})
		}
		backlog = consumer.permits.settle(w.p, reserved.permits, claims, waiting) || backlog
	}
	w.backlog.Store(backlog)
	consumer.settle(reserved.seats, taken)
	if backlog && progressed {
		w.wantClaim.Store(true)
	}
	for _, c := range claims {
		if consumer.permits != nil && consumer.permits.lapsed(reserved.permits, c.tenant) {
			c.Release(false)
		} else {
			consumer.start(c)
		}
	}
}

func waitingLanes(list reply) map[laneKey]int {
	if len(list) == 0 {
		return nil
	}
	lengths := map[laneKey]int{}
	for i := range list {
		lane := list.list(i)
		lengths[laneKey{lane.text(0), int(lane.int(1))}] += int(lane.int(2))
	}
	return lengths
}

// adopt turns one item of a claim's reply into a held Claim.
func (w *writer) adopt(r reply) *Claim {
	c := &Claim{
		RunID: r.text(0), token: r.int(1), seat: seat{run: true, item: r.int(3) == 1}, Crashes: int(r.int(4)),
		Takeover: r.int(5) == 1,
		length:   r.int(6), appended: r.int(6), taken: r.int(6), first: r.bytes(7), p: w.p,
		wake: make(chan struct{}, 1),
	}
	c.item, c.Guards, c.tenant = c.seat.item, decodeGuards(r.text(9)), r.text(11)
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
	consumer, freed := w.p.consumer.Load(), c.end(why)
	consumer.vacate(freed)
	if freed.run && consumer.permits != nil {
		consumer.permits.release(c.tenant, c.item)
	}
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
