package queue

import (
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/store"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file is the writer's side of a claim's writes. claim_append.go is the worker's side.

// commitEntries is the most entries that one commit carries.
const commitEntries = 256

// commit is the writes of one run that one operation stores.
type commit struct {
	after  int64 // the sequence of the entry before them
	writes []write
	size   int
	change change
	// charges is what the writes add to the ledger: see charges.go.
	charges any
}

// takeCommit removes the next writes from those pending, up to the first that changes the run's state.
// more reports that others are left.
func (c *Claim) takeCommit() (next commit, more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	count := 0
	for count < min(len(c.pending), commitEntries) && next.size < groupBytes && next.change.To == "" {
		w := &c.pending[count]
		next.size += w.size
		if w.change != nil {
			next.change = *w.change
		}
		count++
	}
	next.after = c.lastTaken
	next.writes = c.pending[:count:count]
	c.pending = c.pending[count:]
	c.awaitsWriter = len(c.pending) > 0
	next.charges = c.meter.charges(next.writes)

	for _, w := range next.writes {
		if w.entry != nil {
			c.lastTaken++
		}
		if c.isItem {
			next.change.addItemEvent(w.event, c.isChild)
		}
		c.asks.note(w.event)
		next.change.addTreeWrite(&w, c.isChild)
		next.change.Unseals = next.change.Unseals || w.event.GetToolCallPending() != nil
		if c.Crashes > 0 && (w.event.GetTurnFinished() != nil || w.event.GetToolCallFinished() != nil) {
			next.change.Progress = true
			c.clearSuspicion()
		}
	}
	next.change.Asks = c.asks.takeChanges()
	if c.isItem {
		c.growth.add(&next)
	}
	return next, c.awaitsWriter
}

// clearSuspicion lets the worker take another run of the claim's class. The mutex must be held.
func (c *Claim) clearSuspicion() {
	c.p.consumer.Load().free(place{class: c.place.class})
	c.place.class = ""
}

// commitJob returns the job that stores a commit.
func (w *writer) commitJob(c *Claim, next commit) job {
	if next.change.batchSums != (batchSums{}) {
		w.lastSerial++
		next.change.Serial = w.lastSerial
	}
	var changeJSON any = ""
	if next.change != (change{}) {
		changeJSON = toJSON(next.change)
	}
	writes := next.writes
	args := argsWithWrites(writes, c.idArg, c.numberArg, next.after, changeJSON, next.charges)
	if logs := next.change.childLogs(); logs != nil {
		args = append(args, planOf(writes), logs)
		w.wakeup.wanted.Store(true) // so that one call both stores the children and claims them
	} else if plan := planOf(writes); plan != nil {
		args = append(args, plan)
	}
	if c.isChild && next.change.endsClaim() {
		w.wakeup.wanted.Store(true) // and so that one call both wakes the parent and claims it
	}
	return job{
		op:     store.Op{Name: "commit", Args: args},
		resend: true,
		done:   func(reply store.Reply, err error) { w.committed(c, writes, reply, err) },
	}
}

func (w *writer) committed(c *Claim, writes []write, reply store.Reply, err error) {
	if errors.Is(err, store.ErrScript) {
		w.fault(c, err)
		return
	}
	if errors.Is(err, errPlanLapsed) {
		w.forgetPlans()
	}
	if err != nil {
		w.forget(c, err)
		return
	}
	spent := spentBudgets{tree: c.IsTreeSpent()} // the reply may leave that out
	reply.Scan(&spent.batch, &spent.tree)
	w.p.hub.deliver(c.RunID, writes)
	endsClaim := writes[len(writes)-1].change.endsClaim()
	clear(writes) // they share an array with the claim's later writes, which would keep their payloads in memory
	c.noteStored(len(writes), spent)
	if endsClaim {
		w.forget(c, ErrLost)
	}
}

func (c *Claim) noteStored(writes int, spent spentBudgets) {
	c.mu.Lock()
	c.storedWrites += writes
	c.spent = spent
	c.mu.Unlock()
	c.progress.Broadcast()
}

// fault ends a claim whose commit could not be encoded or raised an error, and has Redis count that against
// the run. The writer keeps the claim until then, or a heartbeat would give the run back with nothing counted.
func (w *writer) fault(c *Claim, err error) {
	w.p.log.Error("a run's events could not be stored", "run_id", c.RunID, "error", err)
	c.stopForFault(err)
	cause := strings.ToValidUTF8(err.Error(), "")
	end := &runnelv1.RunFinished{
		State:     runnelv1.RunState_RUN_STATE_FAILED,
		EndReason: runnelv1.EndReason_END_REASON_INTERNAL,
		Error:     faultMessage(cause),
	}
	event := &runnelv1.Event{Time: timestamppb.Now(), Kind: &runnelv1.Event_RunFinished{RunFinished: end}}
	lastEntry, _ := proto.Marshal(&storev1.Entry{Event: event, Closing: true}) // its one text is valid UTF-8
	c.mu.Lock()
	charges := c.meter.charges([]write{{event: event}})
	c.mu.Unlock()
	w.enqueue(job{
		op:     store.NewOp("fault", c.idArg, c.numberArg, cause, lastEntry, charges),
		resend: true,
		done:   func(store.Reply, error) { w.forget(c, err) },
	})
}

func faultMessage(cause string) string { return "the run could not be kept in the store: " + cause }
