package service

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/base/sleep"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// scannedAtOnce is the most IDs of items that are read at a time to find those in a state.
const scannedAtOnce = 10_000

// errLimitReached ends a stream that has sent as many results as were asked for.
var errLimitReached = errors.New("the limit of results has been reached")

// StreamBatchResults yields one result for each item of a batch, or each that is in a state, in the order of the input.
// If the request says to wait, each item is yielded once it has ended, unless the batch pauses.
func (s *Service) StreamBatchResults(
	ctx context.Context, principal Principal, request *runnelv1.StreamBatchResultsRequest,
) iter.Seq2[*runnelv1.BatchResult, error] {
	produce := func(ctx context.Context, send func(*runnelv1.BatchResult) error) (err error) {
		if err := checkResultsRequest(request); err != nil {
			return err
		}
		results := &resultStream{
			service:   s,
			principal: principal,
			batchID:   request.GetBatchId(),
			state:     request.GetState(),
			send:      send,
			left:      int(min(cmp.Or(request.GetLimit(), maxItems), maxItems)),
		}
		if results.state == anyState {
			err = results.sendAll(ctx, request.GetFirstIndex(), request.GetWait())
		} else {
			err = results.sendInState(ctx, request.GetFirstIndex())
		}
		if errors.Is(err, errLimitReached) {
			return nil
		}
		return err
	}
	return stream(ctx, s, "StreamBatchResults", principal, mayFollow, produce)
}

const anyState = runnelv1.RunState_RUN_STATE_UNSPECIFIED

// resultStream sends the results of one batch in order.
type resultStream struct {
	service   *Service
	principal Principal
	batchID   string
	state     runnelv1.RunState // only the results in this state are sent, unless it is anyState
	send      func(*runnelv1.BatchResult) error
	left      int // how many more results may be sent
}

// itemRun is an item's index and its latest run.
type itemRun struct {
	index int64
	runID string
}

func runIDsOf(items []itemRun) []string {
	ids := make([]string, len(items))
	for i, item := range items {
		ids[i] = item.runID
	}
	return ids
}

// readItems returns the batch, and up to count of its items from the index first on.
func (r *resultStream) readItems(ctx context.Context, first int64, count int) (*runnelv1.Batch, []itemRun, error) {
	batch, runIDs, err := r.service.readBatchItems(ctx, r.principal, r.batchID, first, count)
	if err != nil {
		return nil, nil, err
	}
	if first > batch.GetStoredCount() {
		return nil, nil, queue.ErrGap
	}
	items := make([]itemRun, len(runIDs))
	for i, runID := range runIDs {
		items[i] = itemRun{index: first + int64(i), runID: runID}
	}
	return batch, items, nil
}

// sendAll sends the result of every item from the index next on.
func (r *resultStream) sendAll(ctx context.Context, next int64, wait bool) error {
	count := itemPage
	for {
		batch, items, err := r.readItems(ctx, next, min(count, r.left))
		if err != nil {
			return err
		}
		onlyEnded := wait && !BatchAtRest(batch)
		moreToCome := onlyEnded && batch.GetState() == runnelv1.BatchState_BATCH_STATE_UPLOADING
		if len(items) == 0 && !moreToCome {
			return nil
		}
		sent, firstIsLost, err := r.sendPage(ctx, items, onlyEnded)
		if err != nil {
			return err
		}
		if firstIsLost {
			if err := r.sendLost(ctx, items[0]); err != nil {
				return err
			}
			next++
			continue
		}
		next += int64(sent)
		// While one slow item keeps the stream waiting, reading a whole page behind it would be wasted.
		count = min(2*sent+1, itemPage)
		if len(items) == 0 || sent < len(items) {
			if err := sleep.For(ctx, batchPoll/2); err != nil {
				return err
			}
		}
	}
}

// sendInState is sendAll for the items in the stream's state. Of the others it reads only the IDs.
func (r *resultStream) sendInState(ctx context.Context, next int64) error {
	var found int64
	for count := itemPage; ; count = min(4*count, scannedAtOnce) {
		batch, items, err := r.readItems(ctx, next, count)
		if err != nil || len(items) == 0 || hasNoMore(batch, r.state, found) {
			return err
		}
		next += int64(len(items))
		inState, err := r.service.queue.InState(ctx, r.principal.Tenant, runIDsOf(items), r.state)
		if err != nil {
			return err
		}
		items = slices.DeleteFunc(items, func(item itemRun) bool { return !inState[item.runID] })
		found += int64(len(items))
		for len(items) > 0 {
			sent, _, err := r.sendPage(ctx, items[:min(len(items), itemPage, r.left)], false)
			if err != nil {
				return err
			}
			items = items[max(sent, 1):] // if none was sent, the first has just been deleted
		}
	}
}

// hasNoMore reports whether a search for a batch's items in a state can stop, having found so many. While the batch
// runs, those may have left the state since.
func hasNoMore(batch *runnelv1.Batch, state runnelv1.RunState, found int64) bool {
	most := mostInState(batch, state)
	return most == 0 || batch.GetEndTime() != nil && found >= most
}

// mostInState returns how many of a batch's items can be in a state.
func mostInState(batch *runnelv1.Batch, state runnelv1.RunState) int64 {
	switch state {
	case runnelv1.RunState_RUN_STATE_SUCCEEDED:
		return batch.GetSucceededCount()
	case runnelv1.RunState_RUN_STATE_FAILED:
		return batch.GetFailedCount()
	case runnelv1.RunState_RUN_STATE_CANCELLED:
		return batch.GetCancelledCount()
	case runnelv1.RunState_RUN_STATE_WAITING:
		return batch.GetWaitingCount()
	default:
		return batch.GetStoredCount() - batch.GetSucceededCount() - batch.GetFailedCount() - batch.GetCancelledCount()
	}
}

// sendPage sends the results of the items in order. It stops at a run that the store no longer has and,
// with onlyEnded, at one that has not ended.
func (r *resultStream) sendPage(
	ctx context.Context, items []itemRun, onlyEnded bool,
) (sent int, firstIsLost bool, err error) {
	if len(items) == 0 {
		return 0, false, nil
	}
	share := allowance.ShareOf(ctx)
	defer share.Release()
	page, err := allowance.Load(ctx, share, func(ctx context.Context) (resultPage, error) {
		return r.service.readResults(ctx, runIDsOf(items), onlyEnded)
	})
	if err != nil {
		return 0, false, err
	}
	for i, result := range page.results {
		if err := r.sendResult(items[i].index, result); err != nil {
			return 0, false, err
		}
	}
	if !page.isFull {
		return len(page.results), page.firstIsLost, nil
	}
	sent = len(page.results)
	more, _, err := r.sendPage(ctx, items[sent:], onlyEnded)
	return sent + more, false, err
}

// sendLost sends a failure for an item whose run the store no longer has, so that the stream can go on.
func (r *resultStream) sendLost(ctx context.Context, item itemRun) error {
	// The run is also missing if the whole batch has just been deleted.
	if _, err := r.service.readBatch(ctx, r.principal, r.batchID); err != nil {
		return err
	}
	return r.sendResult(item.index, &runnelv1.BatchResult{
		RunId:     item.runID,
		State:     runnelv1.RunState_RUN_STATE_FAILED,
		EndReason: runnelv1.EndReason_END_REASON_INTERNAL,
		Error:     "the item's run is missing from the store, or damaged",
	})
}

// sendResult passes over an item that has left the stream's state since it was found.
func (r *resultStream) sendResult(index int64, result *runnelv1.BatchResult) error {
	if r.state != anyState && result.GetState() != r.state {
		return nil
	}
	result.Index = index
	if err := r.send(result); err != nil {
		return err
	}
	r.left--
	if r.left == 0 {
		return errLimitReached
	}
	return nil
}
