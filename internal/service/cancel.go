package service

import (
	"context"
	"errors"
	"time"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	"github.com/runnel-dev/runnel/internal/ending"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// cancelWait is how long CancelRun waits for the run's worker, which may be dead, to end the run.
const cancelWait = 2 * time.Second

// CancelRun ends a run early, and returns it as it then is. A run that has ended is returned unchanged.
func (s *Service) CancelRun(
	ctx context.Context, principal Principal, request *runnelv1.CancelRunRequest,
) (_ *runnelv1.Run, err error) {
	defer s.translate(ctx, "CancelRun", &err)
	if err := principal.authorize(mayRun); err != nil {
		return nil, err
	}
	id := request.GetRunId()
	if err := s.checkRunUser(ctx, principal, id); err != nil {
		return nil, err
	}
	// Once the signal is stored the run will end, whatever becomes of this frontend.
	cause, err := s.queue.Signal(ctx, principal.Tenant, id, runsignal.CancelKey, runsignal.ByRequest)
	if err != nil && !errors.Is(err, queue.ErrEnded) {
		return nil, nameMissingRun(err, id)
	}
	log, err := s.readRun(ctx, principal, id)
	if err != nil {
		return nil, err
	}
	if lifecycle.RunEnded(log.State) {
		return s.showWithAttachments(ctx, log)
	}
	wait, cancel := context.WithTimeout(ctx, cancelWait)
	defer cancel()
	if log.State == runnelv1.RunState_RUN_STATE_QUEUED {
		// This fails if a worker has just claimed the run. That worker then ends it.
		if err := s.endUnclaimed(ctx, wait, log, cause); err == nil {
			return s.currentRun(ctx, principal, id)
		}
	}
	// However the wait ends, the reply shows the state that the run has reached.
	_ = s.queue.Watch(wait, principal.Tenant, id, int64(len(log.Entries)), func(*runnelv1.Event) error { return nil })
	return s.currentRun(ctx, principal, id)
}

// endUnclaimed ends a run that no worker has claimed. wait limits the wait for its descendants.
func (s *Service) endUnclaimed(ctx, wait context.Context, log *queue.Log, cause string) error {
	if err := s.loadPayloads(ctx, queue.WithoutWholeResults(withoutBatchPayload(log.Entries))); err != nil {
		return err
	}
	return ending.Ender{Storage: s.queue, Peers: s.opts.Peers, Observe: s.opts.Ended}.End(ctx, wait, log, cause)
}
