package queue

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/runsignal"
	"github.com/runnel-dev/runnel/internal/store"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// MaxCrashes is how many workers may die under a run that makes no progress. After that, the worker
// that claims the run fails it.
const MaxCrashes = 5

// Cancelled is the cause of a claim's context when its run is to be cancelled: see runsignal.CancelKey.
type Cancelled string //nolint:errname // a context's cause, like context.Canceled

func (c Cancelled) Error() string { return "cancelled by " + string(c) }

// Claim is the sole right to append to a run's log. Appends return at once and are stored in
// order; Sync waits for them. Once a claim is lost, appends are dropped and Sync fails.
//
// The holder must end it with Finish, Park, Release or Drop.
type Claim struct {
	RunID    string
	Takeover bool // the run's last worker died or froze
	Crashes  int  // workers lost since the run last completed a step
	// Guards are those that the earlier runs of its session have left, or nil if its record has never had any.
	Guards *storev1.Guards
	// Failure, unless it is empty, is why the holder must fail the run without taking another step:
	// its commits keep breaking, or its record was lost.
	Failure string

	p      *partition
	tenant string
	token  int64
	item   bool // of a batch
	first  []byte
	length int64 // the log's, when claimed
	ctx    context.Context
	cancel context.CancelCauseFunc
	wake   chan struct{}

	mu       sync.Mutex
	stored   sync.Cond
	seat     seat
	pending  []write
	appended int64 // the sequence of the last entry appended
	taken    int64 // the sequence of the last entry that the writer has taken
	synced   int   // writes stored
	unsynced int   // writes appended and not yet stored
	listed   bool  // it is among the writer's dirty claims
	closed   bool  // its last write has been appended
	faulted  bool  // a commit has failed, and the store is being told
	paused   bool
	signals  []runsignal.Signal
	seen     int
	err      error
}

// change is described in lua/ops/commit.lua.
type change struct {
	Progress bool    `json:"progress,omitempty"`
	Input    float64 `json:"input,omitempty"`
	Output   float64 `json:"output,omitempty"`
	Cost     float64 `json:"cost,omitempty"`
	Unknown  int64   `json:"unknown,omitempty"`
	Denied   int64   `json:"denied,omitempty"`
	Serial   int64   `json:"serial,omitempty"`
	Delay    *string `json:"delay,omitempty"`
	Affinity string  `json:"affinity,omitempty"`
	Guards   string  `json:"guards,omitempty"`
	To       string  `json:"to,omitempty"`
	Aside    string  `json:"aside,omitempty"`
	Hold     bool    `json:"hold,omitempty"`
	Seen     int     `json:"seen,omitempty"`
	Wake     int64   `json:"wake,omitempty"`
}

func (c *change) letsGo() bool { return c != nil && c.To != "" && c.To != "running" && !c.Hold }

func (c *change) addsToBatch() bool { return c.Input+c.Output+c.Cost > 0 || c.Unknown+c.Denied > 0 }

// Context ends when the run is to be cancelled, with a [Cancelled] as its cause, or when the claim
// is lost or ended, with ErrLost.
func (c *Claim) Context() context.Context { return c.ctx }

// Log returns the entries that the run had when it was claimed, and if asked the payloads that
// continuing it needs. If only those cannot be read, it returns the entries with the error.
func (c *Claim) Log(ctx context.Context, payloads bool) (entries []*storev1.Entry, err error) {
	if c.length == 0 {
		return nil, errNoLog(c.RunID)
	}
	if len(c.first) > 0 { // a large one does not come with the claim
		first, err := decode(c.RunID, 1, c.first)
		if err != nil {
			return nil, err
		}
		entries, c.first = append(entries, first), nil
	}
	if have := int64(len(entries)); have < c.length {
		log, err := c.p.Read(ctx, "", c.RunID, have)
		if err != nil {
			return nil, err
		}
		entries = append(entries, log.Entries...)
		if int64(len(entries)) != c.length {
			return nil, ErrLost
		}
	}
	if payloads {
		err = c.p.LoadPayloads(ctx, WithoutWholeResults(entries))
	}
	return entries, err
}

// KeepPlan sees to it that a plan is stored under its hash before anything appended later.
func (c *Claim) KeepPlan(hash, content []byte) { c.p.writer.keepPlan(hash, content) }

// Append adds entries to the log, and stamps their events with their places in it.
func (c *Claim) Append(entries ...*storev1.Entry) { c.add(entries, change{}, nil) }

// Stage is Append for entries that are likely to be followed by others at once. They are sent with
// those, or after a few milliseconds, which saves a commit and its fsync.
func (c *Claim) Stage(entries ...*storev1.Entry) {
	if c.buffer(entries, change{}, nil) {
		c.p.writer.markStaged(c)
	}
}

// Finish appends the run's last entries, the very last being run_finished, and ends the claim.
// turn is what the run adds to its session. With affinity, the session's next run comes to this worker.
func (c *Claim) Finish(entries []*storev1.Entry, turn *storev1.Exchange, affinity bool) {
	then := endingOf(entries[len(entries)-1])
	then.Affinity = c.ownNode(affinity)
	c.add(entries, then, turn)
}

// FinishIfEnded is for a run that was claimed although its log has a run_finished, as 0.1.0 could
// leave one. It ends the claim, gives the run the state that the log says, and appends nothing.
func (c *Claim) FinishIfEnded(log []*storev1.Entry) (ended bool) {
	for _, entry := range slices.Backward(log) {
		if entry.GetEvent().GetRunFinished() != nil {
			c.add(nil, endingOf(entry), nil)
			return true
		}
	}
	return false
}

// endingOf returns the change that goes with a run_finished.
func endingOf(last *storev1.Entry) change {
	state := last.GetEvent().GetRunFinished().GetState()
	return change{To: stateName(state), Guards: encodeGuards(last.GetGuards())}
}

// ownNode returns this worker's ID if it is wanted, and otherwise nothing.
func (c *Claim) ownNode(wanted bool) string {
	if wanted {
		return c.p.node
	}
	return ""
}

// Park appends a run_waiting and ends the claim. The run is queued again by its next signal, by one
// that Signals has not returned yet, or after wake if that is positive. With affinity, it comes
// back to this worker.
func (c *Claim) Park(waiting *storev1.Entry, wake time.Duration, affinity bool) {
	c.add([]*storev1.Entry{waiting}, change{To: "waiting", Wake: max(store.Millis(wake), 0), Affinity: c.ownNode(affinity)},
		nil)
}

// WaitInPlace is Park for a run that must keep its worker. The next signal, or Resume, ends the wait.
func (c *Claim) WaitInPlace(waiting *storev1.Entry) {
	c.add([]*storev1.Entry{waiting}, change{To: "waiting", Hold: true}, nil)
}

// Resume marks a held run as running again.
func (c *Claim) Resume() { c.add(nil, change{To: "running"}, nil) }

// Release ends the claim and queues the run for another worker. That counts as no crash.
func (c *Claim) Release(affinity bool) { c.HandTo(c.ownNode(affinity)) }

// HandTo is Release to one worker. If that one leaves, any other may take the run.
func (c *Claim) HandTo(worker string) { c.add(nil, change{To: "queued", Affinity: worker}, nil) }

// Drop ends a claim that has not been ended otherwise. The next heartbeat queues its run again.
func (c *Claim) Drop() {
	if !c.ending() {
		c.p.writer.forget(c, ErrLost)
	}
}

// ending reports whether the operation that ends the claim is on its way.
func (c *Claim) ending() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed || c.faulted
}

func (c *Claim) add(entries []*storev1.Entry, then change, turn *storev1.Exchange) {
	if c.buffer(entries, then, turn) {
		c.flush()
	}
}

// flush has the writer take what is pending.
func (c *Claim) flush() {
	c.mu.Lock()
	list := !c.listed && len(c.pending) > 0
	c.listed = c.listed || list
	c.mu.Unlock()
	if list {
		c.p.writer.markDirty(c)
	}
}

func (c *Claim) buffer(entries []*storev1.Entry, then change, turn *storev1.Exchange) bool {
	c.mu.Lock()
	if c.closed || c.err != nil {
		c.mu.Unlock()
		return false
	}
	before := len(c.pending)
	err := c.encode(entries, then, turn)
	c.unsynced += len(c.pending) - before
	if err != nil {
		c.faulted, c.err, c.pending = true, err, nil // at once, so that nothing is stored around the gap
	}
	c.mu.Unlock()
	if err != nil {
		c.p.writer.fault(c, err)
	}
	return err == nil
}

func (c *Claim) encode(entries []*storev1.Entry, then change, turn *storev1.Exchange) error {
	for _, entry := range entries {
		w, err := encode(c.RunID, c.appended+1, entry)
		if err != nil {
			return err
		}
		c.appended++
		c.pending = append(c.pending, w)
	}
	if then.To == "" {
		return nil
	}
	if len(entries) == 0 {
		c.pending = append(c.pending, write{})
	}
	last := &c.pending[len(c.pending)-1]
	last.change = new(then)
	last.change.Seen, c.closed = c.seen, then.letsGo()
	return last.addTurn(turn)
}

// Sync waits until everything appended is stored, through any outage. It fails if the claim was
// lost first.
func (c *Claim) Sync() error {
	c.flush()
	c.mu.Lock()
	defer c.mu.Unlock()
	// Writes are stored in order, so those appended meanwhile need not be waited for.
	for target := c.synced + c.unsynced; c.synced < target; c.stored.Wait() {
		if c.err != nil {
			return c.err
		}
	}
	if c.closed {
		return nil
	}
	return c.err
}

// Backlog reports whether some appended entries are not stored yet.
func (c *Claim) Backlog() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unsynced > 0
}

// Paused reports whether the run's batch had spent its budget at the last commit.
func (c *Claim) Paused() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.paused
}

// Signals returns all of the run's signals so far, in the order in which they were stored. The slice must not be changed.
func (c *Claim) Signals() []runsignal.Signal {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen = len(c.signals)
	return c.signals
}

// Signalled is ready when Signals may have more to return.
func (c *Claim) Signalled() <-chan struct{} { return c.wake }

func (c *Claim) setSignals(signals []runsignal.Signal) {
	// The context ends first, or the holder could count the cancel as seen and still park the run.
	for _, signal := range signals {
		if signal.Key == runsignal.CancelKey {
			c.cancel(Cancelled(signal.Value))
		}
	}
	c.mu.Lock()
	c.signals = signals
	c.mu.Unlock()
	poke(c.wake)
}

// commit takes the next writes as one operation. more reports that others are left.
func (c *Claim) commit() (o op, writes []write, size int, more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var sum change
	n := 0
	for ; n < len(c.pending) && n < commitEntries && size < groupBytes && sum.To == ""; n++ {
		w := &c.pending[n]
		size += w.size
		if w.change != nil {
			w.change.Progress, w.change.Input, w.change.Output, w.change.Cost = sum.Progress, sum.Input, sum.Output, sum.Cost
			w.change.Delay = sum.Delay
			sum = *w.change
		}
		c.account(&sum, w.event)
	}
	writes, c.pending = c.pending[:n:n], c.pending[n:]
	c.listed = len(c.pending) > 0
	if n == 0 {
		return op{}, nil, 0, false
	}
	if sum.addsToBatch() {
		c.p.writer.serial++
		sum.Serial = c.p.writer.serial
	}
	args := append(make([]any, 0, 5+n), c.RunID, c.token, c.taken, "")
	if sum != (change{}) {
		args[3] = toJSON(sum)
	}
	args = appendWrites(args, writes)
	c.taken += int64(args[4].(int))
	return op{"commit", args}, writes, size, c.listed
}

// account adds to a commit what the script cannot read from an event.
func (c *Claim) account(sum *change, event *runnelv1.Event) {
	usage := event.GetTurnFinished().GetUsage()
	if usage == nil {
		usage = event.GetTurnVoided().GetUsage()
	}
	if c.item {
		sum.Input = addSpent(sum.Input, float64(usage.GetInputTokens()))
		sum.Output = addSpent(sum.Output, float64(usage.GetOutputTokens()))
		sum.Cost = addSpent(sum.Cost, usage.GetCostUsd())
		if delay := event.GetRunDelayed(); delay != nil {
			sum.Delay = new(encodeDelay(delay))
		} else if event.GetRunResumed() != nil {
			sum.Delay = new("")
		}
		if end := event.GetRunFinished(); end.GetState() == runnelv1.RunState_RUN_STATE_SUCCEEDED {
			sum.Unknown, sum.Denied = int64(min(end.GetUnknownCallCount(), 1)), int64(min(end.GetDeniedCallCount(), 1))
		}
	}
	if c.Crashes > 0 && (event.GetTurnFinished() != nil || event.GetToolCallFinished() != nil) {
		sum.Progress = true
		c.p.consumer.Load().vacate(seat{suspicion: c.seat.suspicion})
		c.seat.suspicion = ""
	}
}

// committed records that writes are stored.
func (c *Claim) committed(writes []write, paused bool) {
	c.mu.Lock()
	c.synced, c.unsynced, c.paused = c.synced+len(writes), c.unsynced-len(writes), paused
	c.mu.Unlock()
	c.stored.Broadcast()
}

// fail stops the claim's holder. The claim keeps its seat until it ends.
func (c *Claim) fail(err error) {
	c.mu.Lock()
	c.faulted = true
	c.mu.Unlock()
	c.stop(err)
}

// stop refuses further writes, and wakes everyone who waits on the claim.
func (c *Claim) stop(err error) {
	c.mu.Lock()
	if c.err == nil {
		c.err, c.pending = err, nil
	}
	c.mu.Unlock()
	c.cancel(ErrLost)
	c.stored.Broadcast()
}

// end stops the claim, and returns its seat the first time.
func (c *Claim) end(err error) (s seat) {
	c.stop(err)
	c.mu.Lock()
	defer c.mu.Unlock()
	s, c.seat = c.seat, seat{}
	return s
}
