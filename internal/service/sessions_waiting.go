package service

import (
	"context"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/storage"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// SessionWaits reports whether a session's run in progress needs someone to act, since a later run stays queued for as
// long as that takes. The run with the request ID does not count. The run is not named, because the scope run does not
// allow listing. It may be called while the same call watches a run.
func (s *Service) SessionWaits(
	ctx context.Context, principal Principal, sessionID, requestID string,
) (_ bool, err error) {
	defer s.translate(ctx, "SessionWaits", &err)
	if err := principal.authorize(mayRun); err != nil {
		return false, err
	}
	if err := checkRequired("session_id", sessionID); err != nil {
		return false, err
	}
	share := allowance.ShareOf(ctx).Another()
	defer share.Release()
	ctx = allowance.WithShare(ctx, share)
	filter := queue.Filter{Session: sessionID, User: principal.User, OnlyRoots: true, Awaiting: true}
	ids, _, err := s.queue.List(ctx, principal.Tenant, storage.Filter{Filter: filter}, "", 1)
	if err != nil || len(ids) == 0 {
		return false, err
	}
	log, err := s.readRunLog(ctx, principal, ids[0])
	if isNotFound(err) {
		return false, nil // it has just been deleted
	}
	if err != nil || log.Request.GetRequestId() == requestID {
		return false, err
	}
	return needsSomeone(log.Run), nil
}

func awaitsAnswer(call *runnelv1.ToolCall) bool { return lifecycle.CallPending(call.GetState()) }
