package peers_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/fleet/peers"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func twoProcesses(t *testing.T, test func(t *testing.T, frontend, worker *peers.Peers)) {
	t.Parallel()
	redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
		test(t, peers.New(redistest.Open(t, opts)), peers.New(redistest.Open(t, opts)))
	})
}

func TestARequestAndItsReplyKeepTheirFields(t *testing.T) {
	twoProcesses(t, func(t *testing.T, frontend, worker *peers.Peers) {
		type list = runnelv1.ListToolsResponse
		received := make(chan peers.ToolsRequest, 1)
		peers.Tools.Handle(worker, func(_ context.Context, request peers.ToolsRequest) (*list, error) {
			received <- request
			return &list{NextPageToken: request.User}, nil
		})
		sent := peers.ToolsRequest{Tenant: "acme", User: "two\nlines 1 2", Servers: []string{"a", ""}}
		reply, err := peers.Tools.Send(t.Context(), frontend, worker.Node(), sent)
		require.NoError(t, err)
		require.Equal(t, sent, <-received)
		require.Equal(t, sent.User, reply.GetNextPageToken())
	})
}

func TestASenderLearnsWhyItGetsNoReply(t *testing.T) {
	twoProcesses(t, func(t *testing.T, frontend, worker *peers.Peers) {
		_, err := peers.CanRun.Send(t.Context(), frontend, "nobody", peers.Need{})
		require.ErrorIs(t, err, peers.ErrGone)

		peers.CanRun.Handle(worker, func(context.Context, peers.Need) (bool, error) { return true, errors.New("no") })
		_, err = peers.CanRun.Send(t.Context(), frontend, worker.Node(), peers.Need{})
		require.Equal(t, peers.HandlerError("no"), err)

		ctx, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		peers.CanRun.Handle(worker, func(handling context.Context, _ peers.Need) (bool, error) {
			giveUp()
			<-handling.Done()
			return true, nil
		})
		_, err = peers.CanRun.Send(ctx, frontend, worker.Node(), peers.Need{})
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestAnAnnouncementReachesEveryProcess(t *testing.T) {
	twoProcesses(t, func(t *testing.T, frontend, worker *peers.Peers) {
		heard := make(chan peers.Owner, 2)
		for _, p := range []*peers.Peers{frontend, worker} {
			peers.RunEnded.Listen(p, func(owner peers.Owner) { heard <- owner })
		}
		owner := peers.Owner{Tenant: "acme", Session: "a b", Run: "run_1"}
		require.NoError(t, peers.RunEnded.Announce(t.Context(), frontend, owner))
		require.Equal(t, owner, <-heard)
		require.Equal(t, owner, <-heard)
	})
}
