package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// This file holds the methods that answer a waiting run, and the one that reads a call's result.

// readCall returns one of a run's calls, with the text of its answers.
func (s *Server) readCall(ctx context.Context, runID, callID string) (*agent.Call, error) {
	if err := cmp.Or(require("run_id", runID), require("call_id", callID)); err != nil {
		return nil, err
	}
	log, err := s.read(ctx, runID)
	if err != nil {
		return nil, err
	}
	answers := slices.DeleteFunc(slices.Clone(log.Entries), func(entry *agent.Entry) bool {
		return entry.GetEvent().GetToolCallResolved().GetCallId() != callID
	})
	if err := s.queue.LoadPayloads(ctx, answers); err != nil {
		return nil, err
	}
	record, err := agent.NewRecord(log.Entries)
	if err != nil {
		return nil, err
	}
	if call := record.Call(callID); call != nil {
		return call, nil
	}
	return nil, missing(queue.ErrNotFound, "call_id", "call", callID)
}

func (s *runService) ResolveToolCall(
	ctx context.Context, request *runnelv1.ResolveToolCallRequest,
) (*runnelv1.Run, error) {
	if request.GetAnswer() == nil {
		return nil, invalid("answer", "one of approve, deny and result is required")
	}
	if len(request.GetDeny().GetReason()) > 8<<10 {
		return nil, tooLarge("deny.reason", "is longer than 8 KiB")
	}
	if err := checkText("result.text", request.GetResult().GetText()); err != nil {
		return nil, err
	}
	s.redact(request.ProtoReflect())
	err := s.resolve(ctx, request)
	if errors.Is(err, queue.ErrEnded) { // it ended just now, perhaps thanks to the same answer
		err = s.resolve(ctx, request)
	}
	if err != nil {
		return nil, err
	}
	run, err := s.get(ctx, request.GetRunId())
	if err != nil {
		return nil, err
	}
	if !caller(ctx).has(follow...) {
		return receipt(run, request.GetCallId()), nil
	}
	return run, nil
}

// receipt is the reply to a caller who may answer a call but not read its run. It copies the fields
// that may be shown, so that one added to Run later stays hidden.
func receipt(run *runnelv1.Run, callID string) *runnelv1.Run {
	answered := &runnelv1.ToolCall{Id: callID}
	for _, call := range run.GetToolCalls() {
		if call.GetId() == callID {
			answered.State = call.GetState()
		}
	}
	return &runnelv1.Run{Id: run.GetId(), State: run.GetState(), ToolCalls: []*runnelv1.ToolCall{answered}}
}

func (s *runService) resolve(ctx context.Context, request *runnelv1.ResolveToolCallRequest) error {
	who := caller(ctx)
	call, err := s.readCall(ctx, request.GetRunId(), request.GetCallId())
	if err != nil {
		return err
	}
	slot, err := call.AnswerTarget(request)
	switch {
	case slot.Approval && !who.has(config.ScopeApprove):
		return lacksScope(config.ScopeApprove)
	case !slot.Approval && !who.has(config.ScopeRun):
		return lacksScope(config.ScopeRun)
	case err != nil:
		return err
	case slot.Input && request.GetResult() != nil:
		if err := checkJSON("result.text", request.GetResult().GetText(), true); err != nil {
			return err
		}
	}
	var standing string
	if !slot.Recorded {
		signal := &storev1.Signal{Kind: &storev1.Signal_Resolve{Resolve: request}}
		standing, err = s.signal(ctx, request.GetRunId(), slot.Key, signal)
		if err != nil {
			return err
		}
	}
	return call.CheckAnswer(slot, request, standing)
}

func (s *Server) signal(ctx context.Context, runID, key string, signal *storev1.Signal) (string, error) {
	value, err := s.encodeSignal(ctx, signal)
	if err != nil {
		return "", err
	}
	standing, err := s.queue.Signal(ctx, caller(ctx).Tenant, runID, key, value)
	return standing, missingRun(err, runID)
}

func (s *Server) encodeSignal(ctx context.Context, signal *storev1.Signal) (string, error) {
	signal.By = s.opts.Redactor.String(caller(ctx).Name)
	data, err := proto.Marshal(signal)
	return string(data), err
}

func (s *runService) UpdateRunBudget(
	ctx context.Context, request *runnelv1.UpdateRunBudgetRequest,
) (*runnelv1.Run, error) {
	if request.GetBudget() == nil {
		return nil, invalid("budget", "is required")
	}
	run, err := s.get(ctx, request.GetRunId())
	if err != nil {
		return nil, err
	}
	cfg := s.config.Load()
	definition, err := findAgent(cfg, caller(ctx), run.GetAgent())
	if err != nil {
		return nil, err
	}
	if err := checkBudget("budget", cfg, definition, request.GetBudget()); err != nil {
		return nil, err
	}
	// Past the agent's own budget it is the operator's money, and so the operator's call.
	signal := &storev1.Signal{Kind: &storev1.Signal_Budget{Budget: request.GetBudget()}}
	if err := checkWithinAgent(definition, request.GetBudget()); err != nil && !caller(ctx).has(config.ScopeAdmin) {
		return nil, refuse(codes.PermissionDenied, "SCOPE_MISSING",
			"only the scope admin can raise it above the agent's own").about("budget")
	}
	value, err := s.encodeSignal(ctx, signal)
	if err != nil {
		return nil, err
	}
	if err := s.queue.SignalNext(ctx, caller(ctx).Tenant, run.GetId(), agent.BudgetKeyPrefix, value); err != nil {
		return nil, missingRun(err, run.GetId())
	}
	return s.get(ctx, run.GetId())
}

const resultPiece = 1 << 20

func (s *runService) ReadToolResult(
	ctx context.Context, request *runnelv1.ReadToolResultRequest,
) (*runnelv1.ReadToolResultResponse, error) {
	call, err := s.readCall(ctx, request.GetRunId(), request.GetCallId())
	if err != nil {
		return nil, err
	}
	entry := call.Outcome()
	if entry == nil {
		return nil, refuse(codes.FailedPrecondition, "NOT_ENDED", "the call has not ended").about("call_id")
	}
	if queue.PayloadSize(entry) == 0 {
		result := entry.GetEvent().GetToolCallFinished().GetResult()
		entry.Payload, _ = json.Marshal(map[string]any{ // text always encodes
			"content": []map[string]string{{"type": "text", "text": result.GetText()}}, "isError": result.GetIsError(),
		})
	}
	offset, size := request.GetOffset(), queue.PayloadSize(entry)
	if offset < 0 || offset >= size {
		return nil, refuse(codes.OutOfRange, "PAST_END", "the result has %d bytes", size).about("offset")
	}
	data, err := s.queue.ReadPayload(ctx, entry, offset, resultPiece+1)
	if err != nil {
		return nil, missingRun(err, request.GetRunId())
	}
	if !utf8.RuneStart(data[0]) {
		return nil, invalid("offset", "is inside a character; pass the last reply's next_offset")
	}
	reply := &runnelv1.ReadToolResultResponse{ResultJson: agent.Cut(string(data), resultPiece), SizeBytes: size}
	if end := offset + int64(len(reply.GetResultJson())); end < size {
		reply.NextOffset = end
	}
	return reply, nil
}
