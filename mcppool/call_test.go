package mcppool_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/mcppool"
)

// startBlocked returns once the block tool is running. wait returns the call's error.
func startBlocked(ctx context.Context, t *testing.T, lease *mcppool.Lease) (wait func() error) {
	t.Helper()
	running := make(chan struct{}, 3)
	ended := make(chan error, 1)
	go func() {
		_, err := lease.Call(ctx, mcppool.Call{
			Tool:       "block",
			OnProgress: func(mcppool.Progress) { running <- struct{}{} },
		})
		ended <- err
	}()
	select {
	case <-running:
	case err := <-ended:
		t.Fatalf("the call did not block: %v", err)
	}
	return func() error { return <-ended }
}

func TestConcurrentCallsKeepTheirOwnBytes(t *testing.T) {
	t.Parallel()
	onEveryTransport(t, func(t *testing.T, s mcppool.Server) {
		lease := connect(t, s)
		var group errgroup.Group
		for i := range 20 {
			group.Go(func() error {
				arguments := fmt.Sprintf(`{"z":9007199254740993,"a":%d.50}`, i)
				result, err := try(t, lease, "s__echo", strings.ReplaceAll(arguments, ",", ",\n"))
				if err == nil && result.Text != arguments {
					err = fmt.Errorf("sent %s, got %s", arguments, result.Text)
				}
				return err
			})
		}
		require.NoError(t, group.Wait())
	})
}

func TestMetaCarriesTheOwner(t *testing.T) {
	t.Parallel()
	onEveryTransport(t, func(t *testing.T, s mcppool.Server) {
		lease := acquire(t, newPool(t, s), mcppool.Caller{User: `ann "a"`})
		result, err := lease.Call(t.Context(), mcppool.Call{
			Tool: "meta", OperationID: "op-1",
			Meta: map[string]string{"traceparent": "00-abc", mcppool.MetaTenant: "forged"},
		})
		require.NoError(t, err)
		require.Subset(t, gjson.Parse(result.Text).Value(), map[string]any{
			"dev.runnel/tenant": "default", "dev.runnel/user": `ann "a"`, "dev.runnel/operation_id": "op-1",
			"traceparent": "00-abc",
		})
	})
}

func TestProgressArrivesInOrderAndDelaysNoOtherCall(t *testing.T) {
	t.Parallel()
	onEveryTransport(t, func(t *testing.T, s mcppool.Server) {
		lease := connect(t, s)
		var reports []mcppool.Progress
		var nested error
		_, err := lease.Call(t.Context(), mcppool.Call{Tool: "block", OnProgress: func(p mcppool.Progress) {
			// This would deadlock if the callback ran on the connection's reader.
			reports = append(reports, p)
			if len(reports) == 3 {
				_, nested = try(t, lease, "unblock", "")
			}
		}})
		require.NoError(t, err)
		require.NoError(t, nested)
		require.Equal(t, []mcppool.Progress{
			{Progress: 1, Total: 3, Message: "working"}, {Progress: 2, Total: 3, Message: "working"},
			{Progress: 3, Total: 3, Message: "working"},
		}, reports)
	})
}

func TestCancellationReachesTheServer(t *testing.T) {
	t.Parallel()
	onEveryTransport(t, func(t *testing.T, s mcppool.Server) {
		lease := connect(t, s)
		instance := lease.Instance()
		ctx, cancel := context.WithCancel(t.Context())
		wait := startBlocked(ctx, t, lease)
		cancel()
		err := wait()
		require.ErrorIs(t, err, context.Canceled)
		requireUnknownOutcome(t, err)
		require.Equal(t, "cancelled", text(t, lease, "await_cancellation", ""))
		require.Equal(t, instance, lease.Instance())

		_, err = lease.Call(ctx, mcppool.Call{Tool: "echo"})
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, mcppool.ErrNotSent)
	})
}

func TestToolTimeoutCostsOnlyThatCall(t *testing.T) {
	t.Parallel()
	onEveryTransport(t, func(t *testing.T, s mcppool.Server) {
		s.Tools = map[string]mcppool.ToolSettings{"block": {Timeout: 50 * time.Millisecond}}
		lease := connect(t, s)
		_, err := try(t, lease, "block", "")
		require.ErrorIs(t, err, mcppool.ErrTimeout)
		require.EqualError(t, err, `tool "block" of MCP server "s": timed out after 50ms`)
		require.Equal(t, "{}", text(t, lease, "echo", ""))
	})
}

func TestProtocolErrorIsAKnownOutcome(t *testing.T) {
	t.Parallel()
	onEveryTransport(t, func(t *testing.T, s mcppool.Server) {
		_, err := try(t, connect(t, s), "fail", "")
		var failure *mcppool.RPCError
		require.ErrorAs(t, err, &failure)
		require.Equal(t, &mcppool.RPCError{Code: -32603, Message: "out of order"}, failure)
	})
}

func TestCatalogFollowsAnnouncedChanges(t *testing.T) {
	t.Parallel()
	onEveryTransport(t, func(t *testing.T, s mcppool.Server) {
		s.HealthInterval = time.Hour
		lease := connect(t, s)
		before := lease.Catalog()
		require.Len(t, before.Tools, 15, "all pages")
		testkit.Eventually(t, "the catalog changes", func() bool {
			text(t, lease, "grow", "") // The call is repeated in case the stream of announcements was not open yet.
			return lease.Catalog() != before
		})
		require.NotEqual(t, before.Hash, lease.Catalog().Hash)
		require.Len(t, before.Tools, 15)
		require.Equal(t, "new", text(t, lease, "grown", ""))
	})
}

func TestBadCallsAreNotSent(t *testing.T) {
	t.Parallel()
	lease := connect(t, child("server"))
	for want, call := range map[string]mcppool.Call{
		"unknown tool":      {Tool: "nope"},
		"not a JSON object": {Tool: "echo", Arguments: json.RawMessage(`[1]`)},
		"are not a JSON":    {Tool: "echo", Arguments: json.RawMessage(`{"a":1},"name":"set","arguments":{}`)},
		"over the limit":    {Tool: "echo", Arguments: json.RawMessage(`{"a":"` + strings.Repeat("x", 11<<20) + `"}`)},
		"resume with": {
			Tool:   "ask",
			Resume: &mcppool.Resume{Responses: map[string]json.RawMessage{"who": []byte("{")}},
		},
	} {
		_, err := lease.Call(t.Context(), call)
		require.ErrorIs(t, err, mcppool.ErrNotSent)
		require.ErrorContains(t, err, want)
	}
	lease.Release()
	_, err := try(t, lease, "echo", "")
	require.ErrorIs(t, err, mcppool.ErrClosed)
}

func TestInputRequiredResumesInAnotherPool(t *testing.T) {
	t.Parallel()
	for _, s := range []mcppool.Server{child("server"), remote(t, "", newHTTPHandler())} {
		first, err := try(t, connect(t, s), "ask", "")
		require.NoError(t, err)
		stored, err := mcppool.ParseResult(first.Raw)
		require.NoError(t, err)
		require.Len(t, stored.InputRequired.Requests, 1)
		request := stored.InputRequired.Requests[0]
		require.Equal(t, "Who are you?", request.Message)

		result, err := connect(t, s).Call(t.Context(), mcppool.Call{Tool: "ask", Resume: &mcppool.Resume{
			State:     stored.InputRequired.State,
			Responses: map[string]json.RawMessage{request.ID: []byte(`{"action":"accept","content":{"name":"Ann"}}`)},
		}})
		require.NoError(t, err)
		require.Equal(t, `step-1 accept {"name":"Ann"}`, result.Text)
	}
}

func answerAnn(_ context.Context, request mcppool.InputRequest) (json.RawMessage, error) {
	if request.Message != "Who are you?" {
		return nil, fmt.Errorf("unexpected input request %s", request.Params)
	}
	return json.RawMessage(`{"action":"accept","content":{"name":"Ann"}}`), nil
}

func TestLiveElicitation(t *testing.T) {
	t.Parallel()
	stdio := child("server")
	stdio.Protocol = legacy
	for name, s := range map[string]mcppool.Server{"stdio": stdio, "http": remote(t, legacy, newHTTPHandler())} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			lease := connect(t, s)
			result, err := lease.Call(t.Context(), mcppool.Call{Tool: "ask", OnInput: answerAnn})
			require.NoError(t, err)
			require.Equal(t, `step-1 accept {"age":30,"name":"Ann"}`, result.Text)
			require.Equal(t, "step-1 cancel null", text(t, lease, "ask", ""), "with nobody to ask")
		})
	}
}

func TestAnInputRequestNeverGoesToAnotherOwner(t *testing.T) {
	t.Parallel()
	s := child("server")
	s.Protocol = legacy
	pool := newPool(t, s)
	ann := acquire(t, pool, mcppool.Caller{User: "ann"})
	bob := acquire(t, pool, mcppool.Caller{User: "bob"})
	wait := startBlocked(t.Context(), t, bob)

	_, err := ann.Call(t.Context(), mcppool.Call{Tool: "ask", OnInput: answerAnn})
	require.ErrorContains(t, err, "does not say whose it is")
	result, err := bob.Call(t.Context(), mcppool.Call{Tool: "ask", OnInput: answerAnn})
	require.NoError(t, err)
	require.Contains(t, result.Text, "accept")
	text(t, bob, "unblock", "")
	require.NoError(t, wait())
}
