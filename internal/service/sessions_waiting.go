package service

import (
	"context"
	"errors"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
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
	// A run goes on running while an older MCP server asks a question, or while its other calls are in flight.
	states := []runnelv1.RunState{runnelv1.RunState_RUN_STATE_RUNNING, runnelv1.RunState_RUN_STATE_WAITING}
	active, err := s.listCandidates(ctx, principal, ChangesRequest{SessionID: sessionID, States: states}, "", 1)
	if err != nil || len(active.IDs) == 0 {
		return false, err
	}
	log, err := s.readRunLog(ctx, principal, active.IDs[0])
	if failure, ok := errors.AsType[*Error](err); ok && failure.Kind == NotFound {
		return false, nil // it has just been deleted
	}
	if err != nil || log.Request.GetRequestId() == requestID {
		return false, err
	}
	return needsSomeone(log.Run), nil
}

func awaitsAnswer(call *runnelv1.ToolCall) bool { return lifecycle.CallPending(call.GetState()) }
