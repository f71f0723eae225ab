package service

import (
	"context"

	"google.golang.org/protobuf/proto"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// CheckAnswer returns the error with which [Service.ResolveToolCall] would refuse an answer just now, and stores
// nothing. It is for a caller that has several answers, since none can be taken back.
func (s *Service) CheckAnswer(
	ctx context.Context, principal Principal, request *runnelv1.ResolveToolCallRequest,
) (err error) {
	defer s.translate(ctx, "CheckAnswer", &err)
	if err := principal.authorize(mayAnswer); err != nil {
		return err
	}
	if err := checkAnswer(request); err != nil {
		return err
	}
	request = proto.CloneOf(request)
	s.redact(request.ProtoReflect())
	found, err := s.readCall(ctx, principal, request.GetRunId(), request.GetCallId())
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
	for _, signal := range found.signals {
		if signal.Key == target.Key {
			return call.CheckAnswer(target, request, signal.Value)
		}
	}
	return s.checkApproval(ctx, principal, found, request.GetApprove())
}
