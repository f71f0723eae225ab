package queue

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/base/wake"
	"github.com/runnel-dev/runnel/internal/store"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// An item is small until it runs, and thousands can start between two measurements of the store. So each active batch
// has an allowance: the bytes that its items may add to the store in all. The script starts an item only if the
// allowance covers what the ended items have added, and what this one and all that have started are expected to add:
// see room_for_items in lua/lib/batches.lua.
//
// An allotment renews the allowances of all batches together, since partitions share a master's memory. It reads the
// batches first and measures the store afterwards, so whatever is written in between counts twice and never goes
// uncounted. An allowance is a total and not an addition, so any process may make an allotment at any time, and a batch
// that gets none merely stops when it has used its last.
const (
	// firstItemSize is what an item is expected to add while nothing is known of its batch.
	firstItemSize = 4 << 20
	// leastItemSize is that of an ordinary run with a few tool calls. A file may have such items after many tiny ones.
	leastItemSize = 96 << 10
	// allotmentPause is a little under beatInterval, so that a lone worker makes an allotment at each heartbeat.
	allotmentPause = 200 * time.Millisecond
	// allotmentPatience bounds each step of an allotment, so that a frozen master holds nobody up for long.
	allotmentPatience = 2 * time.Second
	// mostRoom stands for a store without a limit. It leaves an allowance within the 14 digits that a record keeps.
	mostRoom = 1 << 44
)

// allotter keeps a process to one allotment at a time.
type allotter struct {
	due   wake.Chan
	mu    sync.Mutex // held during an allotment
	begun atomic.Int64
}

// allotmentCheck returns the job with which a worker asks, at each heartbeat, whether an allotment is due.
func (p *partition) allotmentCheck() job {
	return job{op: store.Op{Name: "check_allotment"}, done: func(reply store.Reply, _ error) {
		var isDue bool
		reply.Scan(&isDue)
		if isDue {
			p.allotter.due.Notify()
		}
	}}
}

// allotWhenDue runs until the store is closed.
func (q *Queue) allotWhenDue() {
	for {
		select {
		case <-q.allotter.due:
			q.allotNow()
		case <-q.life.Done():
			return
		}
	}
}

// allotNow returns after an allotment that began after the call. Callers that wait together share one.
// A failure needs no handling: the writers report an outage, and the workers' next heartbeats bring another try.
func (q *Queue) allotNow() {
	before := q.allotter.begun.Load()
	q.allotter.mu.Lock()
	defer q.allotter.mu.Unlock()
	if !q.allotter.begun.CompareAndSwap(before, before+1) {
		return
	}
	needs := make([][]*roomNeed, len(q.partitions))
	q.inEachPartition(func(ctx context.Context, p *partition) { needs[p.index] = p.readRoomNeeds(ctx) })
	all := slices.Concat(needs...)
	if len(all) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(q.life, allotmentPatience)
	defer cancel()
	room, err := q.store.RoomForItems(ctx)
	if err != nil {
		return
	}
	// If the room does not reach to every batch, no batch is always the last.
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	divideRoom(min(room, mostRoom), all)
	q.inEachPartition(func(ctx context.Context, p *partition) { p.setAllowances(ctx, needs[p.index]) })
}

// inEachPartition does a step of an allotment. A partition that fails does not keep the others from it.
func (q *Queue) inEachPartition(step func(context.Context, *partition)) {
	ctx, cancel := context.WithTimeout(q.life, allotmentPatience)
	defer cancel()
	var steps sync.WaitGroup
	for _, p := range q.partitions {
		steps.Go(func() { step(ctx, p) })
	}
	steps.Wait()
}

func (p *partition) readRoomNeeds(ctx context.Context) []*roomNeed {
	reply, _ := p.runner.Call(ctx, "read_room_needs")
	var rows store.Reply
	reply.Scan(&rows)
	needs := make([]*roomNeed, len(rows))
	for i := range rows {
		n := new(roomNeed)
		rows.Row(i).Scan(&n.batchID, &n.wantsRoom, &n.inProgress, &n.reserved, &n.itemSize, &n.isGuess,
			&n.grown, &n.oldAllowance, &n.isUsedUp, &n.wasShort)
		needs[i] = n
	}
	return needs
}

func (p *partition) setAllowances(ctx context.Context, needs []*roomNeed) {
	if len(needs) == 0 {
		return
	}
	var changed store.List
	for _, n := range needs {
		if n.hasNews() {
			changed = append(changed, store.List{n.batchID, n.allowance(), n.isShort})
		}
	}
	_, _ = p.runner.Call(ctx, "set_allowances", allotmentPause.Milliseconds(), changed)
}

// showWaitForRoom gives a batch its delay if it is short of room. An item's own delay comes first, because delayed
// items may be what holds the room.
func (q *Queue) showWaitForRoom(batch *runnelv1.Batch, progress batchProgress) {
	waits := progress.ShortSince != 0 && progress.Unstarted > 0
	if !waits || batch.GetState() != runnelv1.BatchState_BATCH_STATE_RUNNING || batch.GetDelayedCount() > 0 {
		return
	}
	batch.DelayedCount = progress.Unstarted
	batch.Delay = &runnelv1.Delay{
		Cause:     runnelv1.DelayCause_DELAY_CAUSE_STORE_FULL,
		Subject:   "the store",
		Message:   "it has no room for more items to start; " + q.store.Remedy(),
		StartTime: timestamp(progress.ShortSince),
	}
}

// growth is how many bytes an item has added to the store under one claim.
type growth struct{ total, reported int }

// add counts a commit, and has it report the total if it changes the batch's record anyway, or if much is unreported.
func (g *growth) add(next *commit) {
	const entryOverhead, mostUnreported = 16, 64 << 10
	g.total += next.size + next.size/4 + entryOverhead*len(next.writes) // Redis's allocator rounds up by as much
	if next.change != (change{}) || g.total-g.reported > mostUnreported {
		next.change.Grown = g.total
		g.reported = g.total
	}
}
