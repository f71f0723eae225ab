package openai

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/api/segment"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file continues a run that waits. The same answers again succeed and lead to the same segment, so a request that
// is sent twice needs no further care.

// resumeByCallIDs is for a client that names no response, and so has sent its whole transcript. If it also has other
// settings than the run began with, as after a handoff, a new run takes over. That cannot be done with an approval,
// which is for a call of this run.
func (x *exchange) resumeByCallIDs(ctx context.Context, r *request, wait place, answers []entry) (*source, error) {
	log, err := x.readLog(ctx, wait.runID, r.user)
	if err != nil && !hasReason(err, "NOT_FOUND") {
		return nil, err
	}
	var waited *segment.Segment
	if log != nil {
		waited, _ = log.find(func(s *segment.Segment) bool { return s.Last == wait.wait && s.Waiting != nil })
	}
	if waited == nil {
		return nil, refuse(service.NotFound, "NOT_FOUND", answers[0].path, "there is no call %q", answers[0].callID)
	}
	if r.checkUnchanged(log) == nil || slices.ContainsFunc(answers, entry.isDecision) {
		return x.resume(ctx, r, log, waited, answers, nil)
	}
	if _, err := x.matchAnswers(log, waited, answers); err != nil {
		return nil, err
	}
	return x.openSuccessor(ctx, r, log.Run)
}

// resume answers the calls that a segment has handed out, and returns the next segment. messages follow the answers.
func (x *exchange) resume(
	ctx context.Context, r *request, log *runLog, waited *segment.Segment, answers, messages []entry,
) (*source, error) {
	if err := r.checkUnchanged(log); err != nil {
		return nil, err
	}
	if r.note.Background && !log.note.Stored {
		return nil, unsupported("background", "cannot be true for a run that began with store: false")
	}
	resolutions, err := x.matchAnswers(log, waited, answers)
	if err != nil {
		return nil, err
	}
	if len(messages) > 0 {
		if err := x.steer(ctx, r, log, waited, answers, messages); err != nil {
			return nil, err
		}
	}
	for _, resolution := range resolutions {
		if _, err := x.Service.ResolveToolCall(ctx, x.principal, resolution); err != nil {
			return nil, err
		}
	}
	return x.follow(ctx, log, waited), nil
}

// matchAnswers refuses an answer to a call that was not handed out, and a call that still lacks its answer.
func (x *exchange) matchAnswers(
	log *runLog, waited *segment.Segment, answers []entry,
) (resolutions []*runnelv1.ResolveToolCallRequest, _ error) {
	calls, _ := pendingCalls(waited, log.note)
	unanswered := map[string]pendingCall{}
	for _, call := range calls {
		unanswered[call.publicID()] = call
	}
	for _, answer := range answers {
		call, ok := unanswered[answer.callID]
		if !ok || call.isFunction() != (answer.kind == toolResult) {
			return nil, httpcall.Invalid(answer.path, "no call %q of the response needs this", answer.callID)
		}
		delete(unanswered, answer.callID)
		resolutions = append(resolutions, resolutionOf(call, answer))
	}
	open := segment.QuestionsOf(log.Run.GetToolCalls())
	for _, call := range calls {
		_, isMissing := unanswered[call.publicID()]
		if isMissing && open.Has(call.ToolCall) && (call.isFunction() || x.principal.HasScope(service.ScopeApprove)) {
			return nil, httpcall.Invalid("input", "has no answer to the call %q", call.publicID())
		}
	}
	return resolutions, nil
}

func (c pendingCall) publicID() string {
	if c.isFunction() {
		return c.place.id(callKind)
	}
	return c.place.id(approvalKind)
}

func resolutionOf(call pendingCall, answer entry) *runnelv1.ResolveToolCallRequest {
	request := &runnelv1.ResolveToolCallRequest{
		RunId: call.place.runID, CallId: call.GetId(), InputRound: call.GetInputRound(),
	}
	switch answer.kind {
	case toolApproval:
		approve := new(runnelv1.ResolveToolCallRequest_Approve)
		request.Answer = &runnelv1.ResolveToolCallRequest_Approve_{Approve: approve}
	case toolDenial:
		deny := &runnelv1.ResolveToolCallRequest_Deny{Reason: answer.text}
		request.Answer = &runnelv1.ResolveToolCallRequest_Deny_{Deny: deny}
	default:
		result := &runnelv1.ResolveToolCallRequest_Result{Text: answer.text}
		request.Answer = &runnelv1.ResolveToolCallRequest_Result_{Result: result}
	}
	return request
}

// steer adds the user's messages to a run before its functions' results, so that the model gets them together.
func (x *exchange) steer(
	ctx context.Context, r *request, log *runLog, waited *segment.Segment, answers, messages []entry,
) error {
	text, files := joinMessages(messages)
	requestID := "at_" + waited.RunID + "_" + strconv.FormatInt(waited.Last, 10)
	isRepeat := slices.ContainsFunc(log.Events, func(event *runnelv1.Event) bool {
		return event.GetMessageAdded().GetRequestId() == requestID
	})
	calls, _ := pendingCalls(waited, note{})
	open := segment.QuestionsOf(log.Run.GetToolCalls())
	stillWaits := slices.ContainsFunc(calls, func(call pendingCall) bool { return open.Has(call.ToolCall) })
	awaitsApproval := func(call *runnelv1.ToolCall) bool { return call.GetState() == segment.AwaitingApproval }
	// A message would deny the calls that await approval. In the other cases it would become a run of its own.
	hasApproval := slices.ContainsFunc(answers, entry.isDecision) ||
		!isRepeat && slices.ContainsFunc(log.Run.GetToolCalls(), awaitsApproval)
	cannotJoin := unsupported(messages[0].path,
		"cannot join this run; send it in a request of its own, after the answers")
	if hasApproval || len(files) > 0 || !r.traits.TakesMessages || !stillWaits && !isRepeat {
		return cannotJoin
	}
	joined, err := x.Service.CreateRun(ctx, x.principal, &runnelv1.CreateRunRequest{
		Agent:     r.agent,
		User:      cmp.Or(r.user, log.Run.GetUser()),
		SessionId: log.Run.GetSessionId(),
		RequestId: requestID,
		Input:     text,
		Variables: log.Request.GetVariables(),
		OnBusy:    runnelv1.BusyPolicy_BUSY_POLICY_STEER,
	})
	if hasReason(err, "REQUEST_ID_REUSED") {
		return httpcall.Invalid(messages[0].path, "the calls have been answered together with another message")
	}
	if err != nil || joined.GetId() == waited.RunID {
		return err
	}
	// The run has ended meanwhile, or takes no more messages. Nobody would see the run that this one has become.
	if _, err := x.Service.CancelRun(ctx, x.principal, &runnelv1.CancelRunRequest{RunId: joined.GetId()}); err != nil {
		return err
	}
	return cannotJoin
}
