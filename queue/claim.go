package queue

import (
	"context"
	"sync"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/base/wake"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Claim is one worker's right to advance one run, by appending to its log. Appends return at once and
// are stored in order; Sync waits for them. Once a claim is lost, appends are dropped and Sync fails.
//
// The worker must end it with Finish, Park, AwaitChildren, Suspend, Release, HandTo or Drop.
type Claim struct {
	RunID    string
	Takeover bool // the run's last worker died or froze
	Crashes  int  // how many workers have died under the run since it last made progress
	// Guards are those that the earlier runs of its session have left, or nil if its record has never had any.
	Guards *storev1.Guards
	// Failure, unless it is empty, is why the worker must fail the run without taking another step:
	// its commits keep failing, or its record was lost.
	Failure string
	// TreeUsage is [Log.TreeUsage] as it was when the run was claimed.
	TreeUsage *runnelv1.Usage

	p       *partition
	tenant  string
	isItem  bool // of a batch, or a descendant of one
	isChild bool
	// Every commit names the run's ID and the claim's number. As interface values, they are allocated only once.
	idArg, numberArg any

	claimedLength int64    // the length of the log when the run was claimed
	firstEntries  []string // as many as came with the claim

	ctx       context.Context
	cancel    context.CancelCauseFunc
	signalled wake.Chan

	mu       sync.Mutex
	progress sync.Cond // is broadcast when storedWrites or err changes
	place    place
	meter    meter // knows only the tenant until Log has been called
	asks     askTracker

	pending        []write // appended, and not yet taken by the writer
	lastAppended   int64   // the sequence of the last entry appended
	lastTaken      int64   // the sequence of the last entry that the writer has taken
	appendedWrites int
	storedWrites   int
	awaitsWriter   bool // it is in one of the writer's lists of claims with pending writes

	growth growth // only of an item

	closed  bool  // the write that ends the claim has been appended
	faulted bool  // a commit has failed, and Redis is being told
	err     error // why it takes no more writes
	spent   spentBudgets

	signals     []runsignal.Signal
	signalsSeen int // how many Signals has returned
}

// spentBudgets says which of the budgets that a run shares with others are used up.
type spentBudgets struct{ batch, tree bool }

// Context ends when the run is to be cancelled, with a [Cancelled] as its cause, or when the claim
// is lost or ended, with ErrLost.
func (c *Claim) Context() context.Context { return c.ctx }

// Tenant returns whose run it is.
func (c *Claim) Tenant() string { return c.tenant }

// Log returns the entries that the run had when it was claimed. They lack their payloads.
func (c *Claim) Log(ctx context.Context) (entries []*storev1.Entry, _ error) {
	if c.claimedLength == 0 {
		return nil, NoLogError(c.RunID)
	}
	firstEntries := c.firstEntries
	c.firstEntries = nil
	for i, text := range firstEntries {
		stored := []byte(text)
		if err := allowance.Count(ctx, int64(unpackedSize(stored))); err != nil {
			return nil, err
		}
		entry, err := DecodeEntry(c.RunID, int64(i)+1, stored)
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	if have := int64(len(entries)); have < c.claimedLength {
		log, err := c.p.Read(ctx, "", c.RunID, have)
		if err != nil {
			return nil, err
		}
		entries = append(entries, log.Entries...)
		if int64(len(entries)) != c.claimedLength {
			return nil, ErrLost // another worker has appended since
		}
	}
	c.mu.Lock()
	c.meter = newMeter(entries)
	c.asks = trackAsks(entries)
	c.mu.Unlock()
	return entries, nil
}

// Paused reports whether the run's batch had spent its budget at the last commit.
func (c *Claim) Paused() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.spent.batch
}

// stop refuses further writes, and wakes everyone who waits on the claim.
func (c *Claim) stop(err error) {
	c.mu.Lock()
	if c.err == nil {
		c.err = err
		c.pending = nil
	}
	c.mu.Unlock()
	c.cancel(ErrLost)
	c.progress.Broadcast()
}

// stopForFault is stop for a claim whose commit has failed. It keeps its place until Redis has been told.
func (c *Claim) stopForFault(err error) {
	c.mu.Lock()
	c.faulted = true
	c.mu.Unlock()
	c.stop(err)
}

// takePlace returns the claim's place the first time, and after that the zero place.
func (c *Claim) takePlace() place {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken := c.place
	c.place = place{}
	return taken
}
