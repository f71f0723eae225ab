package service_test

import (
	"bytes"
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/service"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestErrorsHaveAKindAReasonAndAField(t *testing.T) {
	t.Parallel()
	f := start(t)
	_, err := f.CreateRun(t.Context(), service.Local, &runnelv1.CreateRunRequest{
		Agent: "desk", Input: "hi", SessionId: "s", RequestId: "r", User: "ann",
	})
	require.NoError(t, err)
	for _, c := range []struct {
		request *runnelv1.CreateRunRequest
		want    service.Error
	}{
		{
			&runnelv1.CreateRunRequest{Agent: "desk"},
			service.Error{Kind: service.InvalidArgument, Reason: "INVALID_FIELD", Field: "input"},
		},
		{
			&runnelv1.CreateRunRequest{Agent: "chat", Input: "hi", Budget: &runnelv1.Budget{CostUsd: 1}},
			service.Error{Kind: service.FailedPrecondition, Reason: "MODEL_HAS_NO_PRICE", Field: "budget.cost_usd"},
		},
		{
			&runnelv1.CreateRunRequest{Agent: "desk", Input: "other", SessionId: "s", RequestId: "r", User: "ann"},
			service.Error{Kind: service.AlreadyExists, Reason: "REQUEST_ID_REUSED", Field: "request_id"},
		},
		{
			&runnelv1.CreateRunRequest{Agent: "desk", Input: "hi", SessionId: "s", User: "bob"},
			service.Error{Kind: service.PermissionDenied, Reason: "SESSION_OF_OTHER_USER", Field: "session_id"},
		},
	} {
		_, err := first(f.StreamRun(t.Context(), service.Local, c.request))
		failure := requireError(t, err, c.want.Kind, c.want.Reason)
		require.Equal(t, c.want.Field, failure.Field)
		require.Regexp(t, "^"+c.want.Field+": ", failure.Message)
	}
}

func TestAnEndedContextCanBeRecognized(t *testing.T) {
	t.Parallel()
	f := start(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := f.WaitRun(ctx, service.Local, &runnelv1.WaitRunRequest{RunId: f.openRun(t)})
	requireError(t, err, service.Cancelled, "CANCELLED")
	require.ErrorIs(t, err, context.Canceled)
}

func TestSecretsAreNeitherStoredNorRepeated(t *testing.T) {
	t.Parallel()
	const password = "correct-horse-battery"
	f := startOn(t, store.Options{URL: redistest.Start(t).URL()}, service.Options{Redactor: secret.New(password)})
	_, err := f.CreateRun(t.Context(), service.Local, &runnelv1.CreateRunRequest{Agent: password, Input: "hi"})
	require.NotContains(t, requireError(t, err, service.NotFound, "AGENT_NOT_FOUND").Message, password)

	created, err := f.CreateRun(t.Context(), service.Local, &runnelv1.CreateRunRequest{
		Agent: "desk", Input: "use " + password, Labels: map[string]string{"note": password},
	})
	require.NoError(t, err)
	run, err := f.GetRun(t.Context(), service.Local, &runnelv1.GetRunRequest{RunId: created.GetId()})
	require.NoError(t, err)
	require.Equal(t, "use "+secret.Mask, run.GetInput())
	require.Equal(t, secret.Mask, run.GetLabels()["note"])
}

func TestAFaultIsLoggedAndNotShown(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	var log bytes.Buffer
	f := startOn(t, store.Options{URL: redis.URL()}, service.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	id := f.openRun(t)
	keys := redis.Client().Keys(t.Context(), "*:log:"+id).Val()
	require.Len(t, keys, 1)
	require.NoError(t, redis.Client().LSet(t.Context(), keys[0], 0, "damage").Err())

	_, err := f.GetRun(t.Context(), service.Local, &runnelv1.GetRunRequest{RunId: id})
	require.NotContains(t, requireError(t, err, service.Internal, "INTERNAL").Message, id)
	require.Contains(t, log.String(), id)
	require.Contains(t, log.String(), "method=GetRun")
}
