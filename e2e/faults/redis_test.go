package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/internal/testkit/rig"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// requireUnavailable requires that the frontend itself gives up on calls, and does not wait for Redis.
func (s *stage) requireUnavailable(id string) {
	s.t.Helper()
	ctx := s.t.Context()
	requireCode(s.t, codes.Unavailable, s.get(id))
	_, err := s.api.WaitRun(ctx, &runnelv1.WaitRunRequest{RunId: id})
	requireCode(s.t, codes.Unavailable, err)
	_, err = s.api.ListRuns(ctx, &runnelv1.ListRunsRequest{})
	requireCode(s.t, codes.Unavailable, err)
	stream, err := s.api.WatchRun(ctx, &runnelv1.WatchRunRequest{RunId: id})
	require.NoError(s.t, err)
	_, err = stream.Recv()
	requireCode(s.t, codes.Unavailable, err)
}

// Each of two workers has an unsafe call in flight, so it would show if either wrongly took the other for dead.
// The test is about leases running out, so its waits are real time.
func TestRedisOutageLongerThanTheLeaseDisturbsNoRun(t *testing.T) {
	t.Parallel()
	for name, outage := range map[string]struct{ begin, end func(*redistest.Server) }{
		"restart": {(*redistest.Server).Kill, (*redistest.Server).Restart},
		"freeze":  {(*redistest.Server).Pause, (*redistest.Server).Resume},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := redistest.Start(t)
			s := newStage(t, redis.URL(), steadyLease+"worker: {max_runs: 1}")
			s.worker("a")
			s.worker("b")
			first, during := s.beginCall(rig.Charge)
			second, after := s.beginCall(rig.Charge)
			live := s.watch(first)
			time.Sleep(lease + time.Second) // During its first lease, a worker declares no other dead.

			outage.begin(redis)
			over := time.After(lease + time.Second)
			s.requireUnavailable(first)
			s.conclude(during)
			<-over
			outage.end(redis)

			s.awaitStore(first)
			live.requireSame(s.api, s.succeeds(first, undisturbed))
			// After an outage, the workers wait for a lease before they do so again.
			time.Sleep(lease + time.Second)
			s.conclude(after)
			s.succeeds(second, undisturbed)
		})
	}
}

func TestNothingIsAcceptedOrCalledWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := newStage(t, redis.URL(), "")
	worker := s.worker("a")
	id := s.begin()
	turn := s.nextTurn()
	s.api.Events(t, id, func(event *runnelv1.Event) bool { return event.GetRunStarted() != nil })

	redis.Kill()
	turn.call(rig.Charge)
	_, err := s.api.CreateRun(t.Context(), request("Refused."))
	requireCode(t, codes.Unavailable, err)
	_, err = s.api.CancelRun(t.Context(), &runnelv1.CancelRunRequest{RunId: id})
	requireCode(t, codes.Unavailable, err)
	worker.Stderr.Await("the store is unavailable")
	// The outage goes on for long enough that a worker which did not wait for Redis would make the call.
	time.Sleep(time.Second)
	require.Empty(t, s.Ledger.Deliveries())

	redis.Restart()
	s.conclude(s.nextCall())
	s.awaitStore(id)
	s.succeeds(id, undisturbed)
}

func TestRunsGoOnWhenRedisForgets(t *testing.T) {
	t.Parallel()
	for name, command := range map[string][]any{
		"scripts":       {"script", "flush"},
		"subscriptions": {"client", "kill", "type", "pubsub"},
		"connections":   {"client", "kill", "type", "normal"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := redistest.Start(t)
			s := newStage(t, redis.URL(), "")
			admin := redis.Client()
			forget := func() { require.NoError(t, admin.Do(t.Context(), command...).Err()) }
			s.worker("a")

			forget()
			id := s.begin()
			turn := s.nextTurn()
			live := s.watch(id)
			forget()
			turn.call(rig.Charge)
			call := s.nextCall()
			forget()
			s.conclude(call)
			live.requireSame(s.api, s.succeeds(id, undisturbed))

			cancelled, call := s.beginCall(rig.Charge)
			forget()
			_, err := s.api.CancelRun(t.Context(), &runnelv1.CancelRunRequest{RunId: cancelled})
			require.NoError(t, err)
			receive(t, "the cancel to reach the tool", call.left)
		})
	}
}

func TestWritesWhoseRepliesAreLostTakeEffectOnce(t *testing.T) {
	t.Parallel()
	link := testkit.Proxy(t, redistest.Start(t).Addr)
	s := newStage(t, "redis://"+link.Addr, "")
	lose := func(operation string, act func()) {
		t.Helper()
		lost := link.DropReplyTo(rig.Operation(operation))
		act()
		receive(t, "the reply to "+operation, lost)
	}

	var id string
	lose("create", func() { id = s.begin() })
	live := s.watch(id)
	lose("claim", func() { s.worker("a") })
	turn := s.nextTurn()
	lose("commit", func() { turn.call(rig.Refund) })
	s.api.Wait(t, id)
	lose("signal", func() { s.approve(id) })
	call := s.nextCall()
	lose("commit", call.finish)
	turn = s.nextTurn()
	lose("commit", func() { turn.say("Done.") })

	live.requireSame(s.api, s.succeeds(id, rig.Tally{rig.Approval: 1}))
	require.Len(t, s.Ledger.Deliveries(), 1)
	list, err := s.api.ListRuns(t.Context(), &runnelv1.ListRunsRequest{})
	require.NoError(t, err)
	require.Len(t, list.GetRuns(), 1)
}

func TestStartRefusesARedisThatWouldLoseRuns(t *testing.T) {
	t.Parallel()
	for _, unfit := range []struct {
		command []any
		refusal string
	}{
		{[]any{"config", "set", "maxmemory-policy", "allkeys-lru"}, "allkeys-lru"},
		{[]any{"config", "set", "maxmemory-policy", "allkeys-random"}, "allkeys-random"},
		{[]any{"config", "set", "appendonly", "no"}, "store.allow_volatile"},
		{[]any{"hset", "runnel:{0}:meta", "format", 999}, "upgrade Runnel"},
	} {
		t.Run(unfit.refusal, func(t *testing.T) {
			t.Parallel()
			redis := redistest.Start(t)
			s := newStage(t, redis.URL(), "")
			require.NoError(t, redis.Client().Do(t.Context(), unfit.command...).Err())
			for _, role := range []string{"api", "worker"} {
				result := s.With("WORKER=a").Run("serve", "--role", role, "--redis", redis.URL(),
					"--listen", s.FreeAddr(), "--http", "off")
				require.NotZero(t, result.Code)
				require.Contains(t, result.Stderr, unfit.refusal)
			}
		})
	}
}

func TestVolatileRedisIsAcceptedWhenMeant(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--appendonly", "no")
	s := newStage(t, redis.URL(), "store: {allow_volatile: true}")
	s.worker("a")
	lost, call := s.beginCall(rig.Charge)

	// Redis comes back empty. The run is gone, which must stop its call and nothing else.
	redis.Restart()
	receive(t, "the lost run's call to be cancelled", call.left)
	testkit.Eventually(t, "the run is missing", func() bool { return status.Code(s.get(lost)) == codes.NotFound })
	id, call := s.beginCall(rig.Charge)
	s.conclude(call)
	s.succeeds(id, undisturbed)
}

func TestNearlyFullRedisRefusesNewRunsAndFinishesOldOnes(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--maxmemory", "12mb")
	s := newStage(t, redis.URL(), "worker: {max_runs: 1}")
	admin := redis.Client()
	s.worker("a")
	running, call := s.beginCall(rig.Charge)

	var queued []string
	for {
		run, err := s.api.CreateRun(t.Context(), request(testkit.Noise(300_000)))
		if err != nil {
			requireCode(t, codes.ResourceExhausted, err)
			break
		}
		queued = append(queued, run.GetId())
		require.Less(t, len(queued), 40, "that is more than Redis may hold")
	}
	require.NotEmpty(t, queued)

	// Old runs finish even past the limit, where Redis refuses ordinary writes.
	require.NoError(t, admin.ConfigSet(t.Context(), "maxmemory", "1mb").Err())
	require.ErrorContains(t, admin.Set(t.Context(), "other", "x", 0).Err(), "OOM")
	s.conclude(call)
	for range queued {
		s.nextTurn().say("Done.")
	}
	for _, id := range append(queued, running) {
		s.succeeds(id, undisturbed)
		_, err := s.api.DeleteRun(t.Context(), &runnelv1.DeleteRunRequest{RunId: id})
		require.NoError(t, err)
	}

	require.NoError(t, admin.ConfigSet(t.Context(), "maxmemory", "12mb").Err())
	testkit.Eventually(t, "deleting has made room", func() bool {
		_, err := s.api.CreateRun(t.Context(), request(testkit.Noise(300_000)))
		return err == nil
	})
}
