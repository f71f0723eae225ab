package service

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/runnel-dev/runnel/internal/agent"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// How long a claim on a call lasts unless it is renewed.
const (
	defaultLease = 30 * time.Second
	leastLease   = time.Second
	longestLease = time.Hour
)

// ClaimToolCall reserves a call of a caller tool for one client, or renews that client's claim.
func (s *Service) ClaimToolCall(
	ctx context.Context, principal Principal, request *runnelv1.ClaimToolCallRequest,
) (_ *emptypb.Empty, err error) {
	defer s.translate(ctx, "ClaimToolCall", &err)
	if err := principal.authorize(mayRun); err != nil {
		return nil, err
	}
	if err := checkRequired("claim_id", request.GetClaimId()); err != nil {
		return nil, err
	}
	lease := defaultLease
	if request.GetLease() != nil {
		lease = request.GetLease().AsDuration()
	}
	if lease < leastLease || lease > longestLease {
		return nil, invalid("lease", "must be from 1 second to 1 hour")
	}

	found, err := s.readCall(ctx, principal, request.GetRunId(), request.GetCallId())
	if err != nil {
		return nil, err
	}
	key, err := found.call.ClaimKey()
	if errors.Is(err, agent.ErrAnswered) {
		err = queue.ErrAnswered // which has the words for a claim
	}
	if err != nil {
		return nil, err
	}
	claim, err := s.encodeSignal(principal, &storev1.Signal{Kind: &storev1.Signal_Claim{Claim: request.GetClaimId()}})
	if err != nil {
		return nil, err
	}
	if err := s.queue.ClaimCall(ctx, principal.Tenant, found.record.ID, key, claim, lease); err != nil {
		return nil, nameMissingRun(err, request.GetRunId())
	}
	return new(emptypb.Empty), nil
}
