package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A batch's items wait out an outage for as long as it lasts. So that they do not fill the workers
// meanwhile, all but one of them are suspended when other runs need the room. The one that stays
// notices the end of the outage, and the queue then brings the others back.

// suspendInterval is how often a delayed item looks whether other runs need its place.
const suspendInterval = 2 * time.Second

// suspension is the cause with which an item leaves its worker until an outage is over. It is not a failure.
type suspension struct{ outage string }

func (suspension) Error() string { return "other runs need the room while this one waits" }

// suspendWhenUseful runs beside an item from its first delay until it leaves the worker.
func suspendWhenUseful(r *run) {
	ticker := time.NewTicker(suspendInterval)
	defer ticker.Stop()
	// If this is the item that stays, others depend on it, so the queue must hear when its outage changes.
	othersMayDepend := false
	for {
		select {
		case <-r.life.work.Done():
			return
		case <-ticker.C:
		}
		outage := r.delays.endlessOutage()
		if !othersMayDepend && (outage == "" || !r.worker.opts.Storage.HasRunsWaiting()) {
			continue
		}
		// An error means that the store is unavailable, which the queue logs.
		may, err := r.claim.MaySuspend(r.life.work, outage)
		if may {
			r.life.interrupt(suspension{outage})
		}
		othersMayDepend = outage != "" || err != nil
	}
}

func isSuspending(r *run) bool {
	_, ok := errors.AsType[suspension](context.Cause(r.life.work))
	return ok
}

// endlessOutage identifies the outage that the run waits for without a limit, or returns "". A run
// whose wait has a limit is never suspended, since the next worker would start counting afresh.
func (ds *delays) endlessOutage() string {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if len(ds.announced) == 0 {
		return ""
	}
	d := ds.announced[0]
	isOutage := d.cause == runnelv1.DelayCause_DELAY_CAUSE_MODEL_UNAVAILABLE ||
		d.cause == runnelv1.DelayCause_DELAY_CAUSE_SERVER_UNAVAILABLE
	if !isOutage || !d.giveUp.IsZero() || d.countsAttempts {
		return ""
	}
	return fmt.Sprintf("%d %s %s %s", d.cause, d.subject, d.call, ds.run.owner.User)
}
