package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// asideInterval is how often an item that waits for an outage looks whether others need its seat.
const asideInterval = 2 * time.Second

// stepAside is the cause with which an item leaves its worker until an outage is over. It is no failure.
type stepAside struct{ outage string } //nolint:errname // a context's cause, like context.Canceled

func (stepAside) Error() string { return "other runs need the room while this one waits" }

// outage names what the item waits for without end, or returns nothing. A wait that has a limit stays on
// its worker, since the next would count afresh. The caller holds the mutex.
func (x *execution) outage() string {
	if len(x.delays.announced) == 0 {
		return ""
	}
	d := x.delays.announced[0]
	down := d.cause == runnelv1.DelayCause_DELAY_CAUSE_MODEL_UNAVAILABLE ||
		d.cause == runnelv1.DelayCause_DELAY_CAUSE_SERVER_UNAVAILABLE
	if !down || !d.giveUp.IsZero() || d.counted {
		return ""
	}
	return fmt.Sprintf("%d %s %s %s", d.cause, d.subject, d.tool, x.caller.User)
}

// offerSeat runs beside an item from its first delay on, and has it step aside when that helps.
func (x *execution) offerSeat() {
	ticker := time.NewTicker(asideInterval)
	defer ticker.Stop()
	staying := false // other items may depend on this one, so the store must hear if its outage changes
	for {
		select {
		case <-x.soft.Done():
			return
		case <-ticker.C:
		}
		var outage string
		x.locked(func() { outage = x.outage() })
		if !staying && (outage == "" || !x.w.Queue.Crowded()) {
			continue
		}
		may, err := x.claim.MayStepAside(x.soft, outage)
		if may {
			x.interrupt(stepAside{outage})
		}
		staying = outage != "" || err != nil // the queue logs an outage of the store
	}
}

// steppingAside reports whether the item is leaving its worker, and so goes on waiting elsewhere.
func (x *execution) steppingAside() bool {
	_, yes := errors.AsType[stepAside](context.Cause(x.soft))
	return yes
}
