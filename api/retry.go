package api

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

func (s *runService) RetryRun(ctx context.Context, request *runnelv1.RetryRunRequest) (*runnelv1.Run, error) {
	log, err := s.read(ctx, request.GetRunId())
	if err != nil {
		return nil, err
	}
	if log.State != runnelv1.RunState_RUN_STATE_FAILED {
		return nil, refuse(codes.FailedPrecondition, "NOT_FAILED",
			"only a failed run can be retried, and this one is %s", log.State).about("run_id")
	}
	id := log.RetriedBy
	if id == "" {
		id, err = s.retryRun(ctx, log)
		if err != nil {
			return nil, missingRun(err, request.GetRunId())
		}
	}
	retry, err := s.queue.Read(ctx, caller(ctx).Tenant, id, 0)
	if errors.Is(err, queue.ErrNotFound) {
		// A second retry would repeat the calls that the first one made.
		return nil, refuse(codes.FailedPrecondition, "ALREADY_RETRIED",
			"it was continued by %s, which has been deleted", id).about("run_id")
	} else if err != nil {
		return nil, err
	}
	return view(retry)
}

// retryRun stores the run that continues a failed one, and returns its ID.
func (s *Server) retryRun(ctx context.Context, failed *queue.Log) (string, error) {
	cfg, who, first := s.config.Load(), caller(ctx), failed.Entries[0]
	if _, err := findAgent(cfg, who, first.GetEvent().GetRunCreated().GetAgent()); err != nil {
		return "", err
	}
	if batch := first.GetOrigin().GetBatchId(); batch != "" {
		// If this is lost, a timer does the same.
		defer func() { _ = s.queue.EndRetry(context.WithoutCancel(ctx), who.Tenant, batch) }()
		return s.retryItem(ctx, failed, -1)
	}
	entries, err := s.continuation(ctx, failed)
	if err != nil {
		return "", err
	}
	if s.opts.Traceparent != nil {
		entries[0].Origin.Traceparent = s.opts.Traceparent(ctx)
	}
	grants, _ := cfg.Tenant(who.Tenant)
	id, _, err := s.queue.Create(ctx, queue.NewRun{Created: entries[0], Rest: entries[1:], MaxQueued: grants.MaxQueued})
	return id, err
}

// retryItem replaces a batch's failed item. A negative index has the store search for it.
func (s *Server) retryItem(ctx context.Context, failed *queue.Log, index int64) (string, error) {
	failedID := failed.Entries[0].GetEvent().GetRunId()
	entries, err := s.continuation(ctx, failed)
	if err != nil {
		return "", err
	}
	limit := s.itemLimit(ctx)
	id, err := s.queue.RetryItem(ctx, failedID, index, entries, limit)
	return id, overLimit(err, limit)
}

// continuation returns the start of the log that continues a failed one.
func (s *Server) continuation(ctx context.Context, failed *queue.Log) ([]*agent.Entry, error) {
	if err := s.queue.LoadPayloads(ctx, failed.Entries); err != nil {
		return nil, err
	}
	return agent.Retried(failed.Entries, time.Now()), nil
}
