package service

import (
	"cmp"
	"context"
	"errors"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

const (
	maxDenyReason = 8 << 10
	// resultPiece is how much of a tool's result one reply carries.
	resultPiece = 1 << 20

	editField = "approve.arguments_json"
)

// BudgetTool is the call with which a child asks for more budget. It is for an admin, so no door asks in band.
const BudgetTool = agent.BudgetTool

// ResolveToolCall answers a pending call. The first answer stands: the same one again succeeds, and a
// different one is refused.
func (s *Service) ResolveToolCall(
	ctx context.Context, principal Principal, request *runnelv1.ResolveToolCallRequest,
) (_ *runnelv1.Run, err error) {
	defer s.translate(ctx, "ResolveToolCall", &err)
	if err := principal.authorize(mayAnswer); err != nil {
		return nil, err
	}
	if err := checkAnswer(request); err != nil {
		return nil, err
	}
	s.redact(request.ProtoReflect())
	err = s.storeAnswer(ctx, principal, request)
	if errors.Is(err, queue.ErrEnded) {
		// The run ended after it was read, perhaps because the same answer had been sent before.
		// Its final log tells whether that is so.
		err = s.storeAnswer(ctx, principal, request)
	}
	if err != nil {
		return nil, err
	}
	run, err := s.currentRun(ctx, principal, request.GetRunId())
	if err != nil {
		return nil, err
	}
	if !principal.has(mayFollow) {
		return receipt(run, request.GetCallId()), nil
	}
	return run, nil
}

func checkAnswer(request *runnelv1.ResolveToolCallRequest) error {
	if request.GetAnswer() == nil {
		return invalid("answer", "one of approve, deny and result is required")
	}
	if len(request.GetDeny().GetReason()) > maxDenyReason {
		return tooLarge("deny.reason", "is longer than 8 KiB")
	}
	if edited := request.GetApprove().GetArgumentsJson(); edited != "" {
		return cmp.Or(checkText(editField, edited), checkJSONObject(editField, edited))
	}
	return checkText("result.text", request.GetResult().GetText())
}

// storeAnswer signals an answer to its run, and returns an error unless it is the answer that stands.
func (s *Service) storeAnswer(
	ctx context.Context, principal Principal, request *runnelv1.ResolveToolCallRequest,
) error {
	runID := request.GetRunId()
	found, err := s.readCall(ctx, principal, runID, request.GetCallId())
	if err != nil {
		return err
	}
	call := found.call
	target, err := findTarget(principal, call, request)
	if err != nil {
		return err
	}
	if target.Recorded {
		return call.CheckAnswer(target, request, "")
	}
	if err := s.checkApproval(ctx, principal, found, request.GetApprove()); err != nil {
		return err
	}
	signal, err := s.encodeSignal(principal, &storev1.Signal{Kind: &storev1.Signal_Resolve{Resolve: request}})
	if err != nil {
		return err
	}
	// An ancestor needs to know of a result, but not its text.
	brief := proto.CloneOf(request)
	if result := brief.GetResult(); result != nil {
		result.Text = ""
	}
	copied, err := s.encodeSignal(principal, &storev1.Signal{Kind: &storev1.Signal_Resolve{Resolve: brief}})
	if err != nil {
		return err
	}
	standing, err := s.queue.Answer(ctx, principal.Tenant, found.record.ID, target.Key, signal, copied)
	if err != nil {
		return nameMissingRun(err, runID)
	}
	return call.CheckAnswer(target, request, standing.Answer)
}

// findTarget returns what an answer is for, if the principal may give it and it is of the right kind.
func findTarget(
	principal Principal, call *agent.Call, request *runnelv1.ResolveToolCallRequest,
) (agent.AnswerTarget, error) {
	// The scope is checked before the answer's fit, so that the error tells a stranger nothing of the call.
	target, err := call.AnswerTarget(request)
	needed := mayRun
	if target.Approval {
		needed = mayApprove
	}
	if !principal.has(needed) {
		return target, lacksScope(needed)
	}
	if call.AsksForBudget() && request.GetApprove() != nil && !principal.has(mayAdmin) {
		return target, aboveAgentBudget("approve")
	}
	if err == nil && target.Input && request.GetResult() != nil {
		err = checkJSONObject("result.text", request.GetResult().GetText())
	}
	return target, err
}

// checkApproval checks an approval, unless it is nil, of a call whose log has no answer.
func (s *Service) checkApproval(
	ctx context.Context, principal Principal, found foundCall, approval *runnelv1.ResolveToolCallRequest_Approve,
) error {
	if approval == nil {
		return nil
	}
	if err := s.refuseSuperseded(ctx, principal, found); err != nil {
		return err
	}
	return s.checkEdit(ctx, found.record, found.call, approval.GetArgumentsJson())
}

// checkEdit checks an approver's arguments, if there are any, against the schema in the run's plan.
func (s *Service) checkEdit(ctx context.Context, record *agent.Record, call *agent.Call, arguments string) error {
	if arguments == "" {
		return nil
	}
	if record.PlanHash == nil {
		return Errorf(Unavailable, "NO_WORKER", "no worker has started the retry yet; edit the call then")
	}
	plan, err := s.loadPlan(ctx, record.ID, record.PlanHash)
	if err != nil {
		return err
	}
	if err := plan.CheckEdit(call, arguments); err != nil {
		return invalid(editField, "%v", err)
	}
	return nil
}

// encodeSignal records who sends a signal, and returns it as the queue stores it.
func (s *Service) encodeSignal(principal Principal, signal *storev1.Signal) (string, error) {
	signal.By = s.opts.Redactor.String(principal.Name)
	data, err := proto.Marshal(signal)
	return string(data), err
}

// receipt is the reply to a principal who may answer a call but not read its run. It copies the fields
// that may be shown, so that a field that is added to Run later stays hidden.
func receipt(run *runnelv1.Run, callID string) *runnelv1.Run {
	answered := &runnelv1.ToolCall{Id: callID}
	for _, call := range run.GetToolCalls() {
		if call.GetId() == callID {
			answered.State = call.GetState()
		}
	}
	return &runnelv1.Run{Id: run.GetId(), State: run.GetState(), ToolCalls: []*runnelv1.ToolCall{answered}}
}

// ReadToolResult returns a piece of the whole result of a call that has ended.
func (s *Service) ReadToolResult(
	ctx context.Context, principal Principal, request *runnelv1.ReadToolResultRequest,
) (_ *runnelv1.ReadToolResultResponse, err error) {
	defer s.translate(ctx, "ReadToolResult", &err)
	if err := principal.authorize(mayFollow); err != nil {
		return nil, err
	}
	found, err := s.readCall(ctx, principal, request.GetRunId(), request.GetCallId())
	if err != nil {
		return nil, err
	}
	entry := found.call.Outcome()
	if entry == nil {
		return nil, Errorf(FailedPrecondition, "NOT_ENDED", "the call has not ended").about("call_id")
	}
	if queue.PayloadSize(entry) == 0 {
		// A result that is plain text is stored only in the event.
		result := entry.GetEvent().GetToolCallFinished().GetResult()
		entry.Payload = agent.MCPResult(result.GetText(), result.GetIsError())
	}
	offset := request.GetOffset()
	size := queue.PayloadSize(entry)
	if offset < 0 || offset >= size {
		return nil, Errorf(OutOfRange, "PAST_END", "the result has %d bytes", size).about("offset")
	}
	// The byte after the piece shows whether the piece would end inside a character.
	data, err := load(ctx, func(ctx context.Context) ([]byte, error) {
		if err := allowance.Count(ctx, int64(len(entry.GetPayload()))); err != nil {
			return nil, err
		}
		return s.queue.ReadPayload(ctx, entry, offset, resultPiece+1)
	})
	if err != nil {
		return nil, nameMissingRun(err, request.GetRunId())
	}
	if !utf8.RuneStart(data[0]) {
		return nil, invalid("offset", "is inside a character; pass the last reply's next_offset")
	}
	piece := agent.Cut(string(data), resultPiece)
	reply := &runnelv1.ReadToolResultResponse{ResultJson: piece, SizeBytes: size}
	if end := offset + int64(len(piece)); end < size {
		reply.NextOffset = end
	}
	return reply, nil
}
