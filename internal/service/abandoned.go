package service

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/base/sleep"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// AbandonableLabel is "true" on a run whose client may never answer the calls of its caller tools.
// Neither history nor retention takes a run that waits, so such a run is cancelled after a while. Its log is kept.
const AbandonableLabel = "runnel.abandonable"

const (
	abandonedAfter   = 7 * 24 * time.Hour
	abandonedPerPage = 100
)

// Abandoned ends the runs that their clients have left. It acts on all tenants, so no front door may serve it.
type Abandoned struct{ Service *Service }

// Tend cancels abandoned runs until ctx ends. Any number of processes can do so at once.
func (a Abandoned) Tend(ctx context.Context) {
	for pause := time.Minute; sleep.For(ctx, pause) == nil; pause = time.Hour {
		if err := a.Cancel(ctx, time.Now()); err != nil && ctx.Err() == nil {
			a.Service.opts.Logger.Warn("abandoned runs could not be cancelled", "error", err)
		}
	}
}

// Cancel cancels the runs that count as abandoned at a time.
func (a Abandoned) Cancel(ctx context.Context, now time.Time) error {
	tenants, err := a.Service.queue.Tenants()
	for _, tenant := range tenants {
		err = errors.Join(err, a.cancelOf(ctx, tenant, now))
	}
	return err
}

func (a Abandoned) cancelOf(ctx context.Context, tenant string, now time.Time) error {
	live := a.Service.queue.Queue // history has no run that waits
	filter := queue.Filter{
		State:     runnelv1.RunState_RUN_STATE_WAITING,
		Labels:    map[string]string{AbandonableLabel: "true"},
		OnlyRoots: true,
		Until:     now.Add(-abandonedAfter),
	}
	for cursor := ""; ; {
		ids, next, err := live.List(ctx, tenant, filter, cursor, abandonedPerPage)
		if err != nil {
			return err
		}
		var abandoned []string
		err = live.Summarize(allowance.Uncounted(ctx), ids, func(i int, run queue.Summary) error {
			if at := abandonTime(run); !at.IsZero() && at.Before(now) {
				abandoned = append(abandoned, ids[i])
			}
			return nil
		})
		for _, id := range abandoned {
			_, signalErr := live.Signal(ctx, tenant, id, runsignal.CancelKey, runsignal.ByRequest)
			if signalErr == nil {
				a.Service.opts.Logger.Info("cancelling a run whose caller tool has had no result for 7 days",
					"tenant", tenant, "run_id", id, "label", AbandonableLabel)
			} else if !errors.Is(signalErr, queue.ErrEnded) {
				err = errors.Join(err, signalErr)
			}
		}
		if err != nil || next == "" {
			return err
		}
		cursor = next
	}
}

// abandonTime returns when a run counts as abandoned, or the zero time. It never does in a wait that needs only a
// person. The agent's ask_timeout is the limit of that.
func abandonTime(run queue.Summary) time.Time {
	last := run.Last.GetEvent()
	isAbandonable := run.First.GetOrigin().GetRequest().GetLabels()[AbandonableLabel] == "true"
	if !isAbandonable || !slices.ContainsFunc(last.GetRunWaiting().GetPendingCalls(), awaitsResult) {
		return time.Time{}
	}
	return last.GetTime().AsTime().Add(abandonedAfter)
}
