package queue

import (
	"context"
	"encoding/json"

	"github.com/runnel-dev/runnel/internal/ledger"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A run that finds a monthly budget spent is parked under a hold, which names the account, the month and the limit.
// An item also puts its batch under the hold, which pauses it. The script knows no budgets: workers compare the holds
// with their configuration, and lift them. See lua/ops/holds.lua.

// ParkUnder is Park for a run that waits until a hold is lifted.
func (c *Claim) ParkUnder(hold ledger.Hold, waiting *storev1.Entry, affinity bool) {
	parking := change{To: stateWaiting, Hold: string(toJSON(hold)), Affinity: c.thisWorkerIf(affinity)}
	c.appendAndFlush([]*storev1.Entry{waiting}, parking, nil)
}

// ReleaseUnder is Release for an item that has not begun. It goes back to its batch, which waits under the hold.
func (c *Claim) ReleaseUnder(hold ledger.Hold) {
	c.appendAndFlush(nil, change{To: stateQueued, Hold: string(toJSON(hold))}, nil)
}

// LiftHolds lets the runs and batches go on whose holds are picked. pick may be called concurrently.
func (q *Queue) LiftHolds(ctx context.Context, pick func(ledger.Hold) bool) error {
	const slice = 200
	return eachPartition(ctx, q.partitions, func(ctx context.Context, p *partition) error {
		for after := ""; ; {
			holds, err := p.callForList(ctx, "list_holds", after, slice)
			if err != nil {
				return err
			}
			for _, text := range holds {
				hold, ok := decodeHold(text)
				if ok && !pick(hold) {
					continue
				}
				if err := p.liftHold(ctx, text); err != nil {
					return err
				}
			}
			if len(holds) < slice {
				return nil
			}
			after = holds[slice-1]
		}
	})
}

func (p *partition) liftHold(ctx context.Context, hold string) error {
	for more := true; more; {
		reply, err := p.runner.Call(ctx, "lift_hold", hold)
		if err != nil {
			return err
		}
		reply.Scan(&more)
	}
	return nil
}

func decodeHold(text string) (hold ledger.Hold, ok bool) {
	err := json.Unmarshal([]byte(text), &hold)
	return hold, err == nil
}

// showHold returns the hold in a batch's record as clients see it, or nil if there is none.
func showHold(text string) *runnelv1.MonthlyBudget {
	hold, ok := decodeHold(text)
	if !ok {
		return nil
	}
	return hold.Show()
}
