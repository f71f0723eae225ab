package service

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/fleet/peers"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

const (
	// erasureWait is how long EraseUser waits for the work that it has cancelled to end.
	erasureWait = 30 * time.Second
	// erasurePoll is how often it looks whether that has.
	erasurePoll = 100 * time.Millisecond
	// concurrentCancels is how many runs are cancelled at once, since each may wait for its worker.
	concurrentCancels = 32
)

// EraseUser cancels an end user's open work, and deletes everything of theirs but anonymous totals of usage.
func (s *Service) EraseUser(
	ctx context.Context, principal Principal, request *runnelv1.EraseUserRequest,
) (_ *emptypb.Empty, err error) {
	defer s.translate(ctx, "EraseUser", &err)
	if err := principal.authorize(mayAdmin); err != nil {
		return nil, err
	}
	if err := checkRequired("user", request.GetUser()); err != nil {
		return nil, err
	}
	user, err := principal.actingUser(request.GetUser())
	if err != nil {
		return nil, err
	}
	if err := s.eraseUser(ctx, principal, user); err != nil {
		return nil, err
	}
	// If the announcement is lost, the user's MCP connections are closed when they have been idle for long enough.
	_ = peers.UserErased.Announce(ctx, s.opts.Peers, peers.Owner{Tenant: principal.Tenant, User: user})
	return new(emptypb.Empty), nil
}

func (s *Service) eraseUser(ctx context.Context, principal Principal, user string) error {
	var giveUp time.Time
	var cancelErr error // between rounds, it is nil or says that there was no room
	for {
		open, err := s.queue.EraseUser(ctx, principal.Tenant, user)
		if !errors.Is(err, queue.ErrActive) {
			return err
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(erasureWait)
		}
		if time.Now().After(giveUp) {
			if cancelErr != nil {
				return cancelErr
			}
			return Errorf(FailedPrecondition, "NOT_ENDED",
				"%d runs and %d batches of the user have not ended; check that a worker is running and "+
					"that nothing starts more for the user, and erase again", len(open.Runs), len(open.Batches))
		}
		cancelErr = s.cancelAll(ctx, principal, open)
		if cancelErr != nil && !errors.Is(cancelErr, allowance.ErrNoRoom) {
			return cancelErr
		}
		if err := sleep.For(ctx, erasurePoll); err != nil {
			return err
		}
	}
}

func (s *Service) cancelAll(ctx context.Context, principal Principal, open queue.OpenWork) error {
	var cancels errgroup.Group
	cancels.SetLimit(concurrentCancels)
	unlessGone := func(err error) error {
		if known := lookUp(err); known != nil && known.Kind == NotFound {
			return nil
		}
		return err
	}
	for _, id := range open.Batches {
		cancels.Go(func() error { return unlessGone(s.queue.CancelBatch(ctx, principal.Tenant, id)) })
	}
	for _, id := range open.Runs {
		cancels.Go(func() error {
			share := allowance.ShareOf(ctx).Another()
			defer share.Release()
			_, err := s.CancelRun(allowance.WithShare(ctx, share), principal, &runnelv1.CancelRunRequest{RunId: id})
			return unlessGone(err)
		})
	}
	return cancels.Wait()
}
