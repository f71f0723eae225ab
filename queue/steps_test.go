package queue_test

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	"github.com/runnel-dev/runnel/internal/storage"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// These tests put errors into the script itself.

const (
	waiting   = runnelv1.RunState_RUN_STATE_WAITING
	succeeded = runnelv1.RunState_RUN_STATE_SUCCEEDED
	failed    = runnelv1.RunState_RUN_STATE_FAILED
	cancelled = runnelv1.RunState_RUN_STATE_CANCELLED
)

func (s *fixture) patched(patches ...string) *queue.Queue {
	q, err := queue.NewPatched(redistest.Open(s.t, s.opts), s.queueOpts, patches...)
	require.NoError(s.t, err)
	return q
}

// logged holds what the processes of a store log.
type logged struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *fixture) keepLog() *logged {
	log := new(logged)
	s.opts.Logger = slog.New(slog.NewTextHandler(log, nil))
	return log
}

func (l *logged) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logged) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// breakEverywhere makes each operation that writes, and each batch's step, break at its first command,
// then at its second, and so on, before it is let through.
var breakEverywhere = []string{
	// The queue's Lua gets its own call and attempt. Commands that go through try still use the real call.
	// The block keeps the script within Lua's limit on local variables.
	"\n-- Runs.\n", `
local call, stumble, attempt = nil, nil, attempt
do
  local attempt_once = attempt
  local fuse = {left = -1}
  function call(...)
    fuse.left = fuse.left - 1
    if fuse.left == 0 then error('injected') end
    return redis.call(...)
  end
  function stumble(...)
    for n = 1, 1000 do
      fuse.left = n
      local ok, result = attempt_once(...)
      fuse.left = -1
      if ok or not string.find(result, 'injected') then return ok, result end
    end
  end
  function attempt(run, operation, first_argument, last_argument)
    local stumbling = ' create commit signal end_unclaimed create_batch add_items start_batch retry_item end_retry '
    local name = ' ' .. ARGV[first_argument - 2] .. ' '
    return (string.find(stumbling, name) and stumble or attempt_once)(run, operation, first_argument, last_argument)
  end
end
`,
	"guard(advance_batch, id)", "stumble(advance_batch, id)",
}

func TestAStepThatBreaksAtAnyCommandLeavesNothingBehind(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		s.queueOpts.Webhooks = []string{"hook"}
		log := s.keepLog()
		q := s.patched(breakEverywhere...)
		baseline := s.keys()
		worker, claims := consume(q, 10)

		first := create(t, q, &runnelv1.CreateRunRequest{SessionId: "s", RequestId: "r", User: "kim"})
		events := watch(t, s.process(), first, 0)
		receive(t, events)
		receive(t, claims).Park(waitingEntry(), time.Hour, false)
		receive(t, events)
		interrupt := runnelv1.BusyPolicy_BUSY_POLICY_INTERRUPT
		second := create(t, q, &runnelv1.CreateRunRequest{SessionId: "s", User: "kim", OnBusy: interrupt})
		claim := receive(t, claims)
		require.Equal(t, signals(runsignal.CancelKey, "interrupt"), claim.Signals())
		succeed(t, claim, exchangeOf("one"))
		requireRest(t, events, 3, 3)
		claim = receive(t, claims)
		require.Equal(t, second, claim.RunID)
		succeed(t, claim, exchangeOf("two"))
		session, err := q.Session(t.Context(), "default", "s")
		require.NoError(t, err)
		require.EqualValues(t, 2, session.GetRunCount())
		require.Empty(t, session.GetActiveRunId())

		id, items := submit(t, q, &runnelv1.BatchSpec{RequestId: "b"}, 3)
		end := func(claim *queue.Claim, state runnelv1.RunState) {
			claim.Finish(append([]*storev1.Entry{spending(&runnelv1.Usage{InputTokens: 5})}, ending(state)...), nil,
				false)
			require.NoError(t, claim.Sync())
			requireRest(t, watch(t, q, claim.RunID, 0), 1, 3)
		}
		for range items {
			end(receive(t, claims), failed)
		}
		_, err = q.RetryItem(t.Context(), items[1], -1, []*storev1.Entry{itemsOf("default", id, 1, 1)[0].Created}, 10)
		require.NoError(t, err)
		require.NoError(t, q.EndRetry(t.Context(), "default", id))
		end(receive(t, claims), succeeded)
		batch := endedBatch(t, q, id)
		require.Equal(t, []int64{3, 1, 2, 20},
			[]int64{
				batch.GetStoredCount(), batch.GetSucceededCount(), batch.GetFailedCount(),
				batch.GetUsage().GetInputTokens(),
			})

		webhooks := s.takeWebhooks("hook")
		require.Len(t, webhooks, 5, "one wait, two runs' ends and two of the batch")
		require.NoError(t, worker.Leave(t.Context()))
		require.NoError(t, q.DeleteBatch(t.Context(), "default", id))
		require.NoError(t, q.DeleteSession(t.Context(), "default", "s"))
		require.ElementsMatch(t, baseline, s.keys())
		require.Empty(t, claims)
		require.NotContains(t, log.String(), "level=ERROR")
	})
}

func TestABatchWhoseStepBreaksHarmsNoRunAndGoesOnLater(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		log := s.keepLog()
		// The step follows every call of this worker, whatever that was for.
		const steps = "if next(changed_batches()) then"
		const queueing = "      tally(id, batch)\n    end"
		id, _ := upload(t, s.process(), &runnelv1.BatchSpec{}, 2)
		q := s.patched(
			steps, "changed_batches()['"+id+"'] = true\n"+steps,
			queueing, "error('injected')\n"+queueing)
		_, claims := consume(q, 10)
		require.NoError(t, q.StartBatch(t.Context(), "default", id, 2))

		for range 6 {
			run := create(t, q, nil)
			claim := receive(t, claims)
			require.Equal(t, run, claim.RunID)
			succeed(t, claim, nil)
			require.Equal(t, succeeded, stateOf(t, q, run))
		}
		require.Contains(t, log.String(), "injected")
		require.NotContains(t, log.String(), "unavailable")

		// Only a timer tells another worker of the batch.
		require.NoError(t, q.Close())
		q = s.process()
		_, claims = consume(q, 10)
		succeed(t, receive(t, claims), nil)
		succeed(t, receive(t, claims), nil)
		require.EqualValues(t, 2, endedBatch(t, q, id).GetSucceededCount())
	})
}

func TestAnErrorOfTheWholeScriptFailsOnlyItsCause(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		const start = "-- Runs.\n"
		log := s.keepLog()
		q := s.patched(start, "for _, arg in ipairs(ARGV) do assert(arg ~= 'poison', 'injected') end\n"+start)
		errs := make([]error, 20)
		var wg sync.WaitGroup
		for i := range errs {
			request := &runnelv1.CreateRunRequest{}
			if i == 10 {
				request.User = "poison"
			}
			wg.Go(func() { _, _, errs[i] = q.Create(t.Context(), runOf("default", "a", request)) })
		}
		wg.Wait()
		require.ErrorContains(t, errs[10], "script failed")
		require.NotErrorIs(t, errs[10], queue.ErrUnavailable)
		errs[10] = nil
		require.Equal(t, make([]error, 20), errs)
		require.True(t, q.Healthy())
		require.Contains(t, log.String(), "injected")
		require.NotContains(t, log.String(), "unavailable")
	})
}

func TestAResentCommitMakesTheChangeThatTheRecordsLack(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		_, claims := consume(q, 1)
		id, _ := submit(t, q, &runnelv1.BatchSpec{}, 1)
		claim := receive(t, claims)

		// As if the first sending had got no further than the log.
		entries := append([]*storev1.Entry{spending(&runnelv1.Usage{InputTokens: 7})}, ending(succeeded)...)
		for _, entry := range entries {
			data, err := proto.Marshal(entry)
			require.NoError(t, err)
			require.NoError(t, s.client().RPush(t.Context(), s.key("log:"+claim.RunID), data).Err())
		}
		claim.Finish(entries, nil, false)
		require.NoError(t, claim.Sync())

		require.Equal(t, succeeded, stateOf(t, q, claim.RunID))
		requireRest(t, watch(t, q, claim.RunID, 0), 1, 3)
		require.EqualValues(t, 7, endedBatch(t, q, id).GetUsage().GetInputTokens())
	})
}

func TestAResentCommitChangesNothingTwice(t *testing.T) {
	t.Parallel()
	s, q, proxy := behindProxy(t)
	q.SetWebhooks([]string{"hook"})
	_, claims := consume(q, 1)
	id, _ := submit(t, q, &runnelv1.BatchSpec{}, 1)
	claim := receive(t, claims)
	for _, write := range []func(){
		func() { claim.Append(spending(&runnelv1.Usage{InputTokens: 1})) },
		func() { claim.Append(spending(&runnelv1.Usage{InputTokens: 10})) },
		func() { claim.WaitInPlace(waitingEntry()) },
		func() {
			claim.Finish(append([]*storev1.Entry{spending(&runnelv1.Usage{InputTokens: 100})}, ending(succeeded)...),
				nil, false)
		},
	} {
		dropped := proxy.DropReplyTo("\r\ncommit\r\n")
		write()
		require.NoError(t, claim.Sync())
		receive(t, dropped)
	}
	require.EqualValues(t, 111, endedBatch(t, q, id).GetUsage().GetInputTokens())
	webhooks := s.takeWebhooks("hook")
	require.Len(t, webhooks, 2, "the wait, and the batch's end")
}

func TestARunWhoseCommitsAlwaysFailEndsWithTheCause(t *testing.T) {
	for name, test := range map[string]struct {
		cause  string
		commit func(*queue.Claim)
	}{
		"an event does not encode": {"invalid UTF-8", func(c *queue.Claim) { c.Append(delta("\xff")) }},
		"an exchange does not encode": {
			"invalid UTF-8", func(c *queue.Claim) { c.Finish(ending(succeeded), exchangeOf("\xff"), false) },
		},
		"the script breaks": {
			"injected", func(c *queue.Claim) { c.Finish(ending(succeeded), exchangeOf("x"), false) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryStore(t, func(t *testing.T, s *fixture) {
				const finishing = "if ENDED[change.to or ''] then\n"
				q := s.patched(finishing, "assert(not ENDED[change.to or ''], 'injected')\n"+finishing)
				_, claims := consume(q, 1)
				id := create(t, q, &runnelv1.CreateRunRequest{SessionId: "s"})
				next := create(t, q, &runnelv1.CreateRunRequest{SessionId: "s"})
				events := watch(t, s.process(), id, 1)

				// The last claim is for failing the run, and even that fails here.
				for try := range 4 {
					claim := receive(t, claims)
					require.Equal(t, id, claim.RunID)
					require.Equal(t, try == 3, strings.Contains(claim.Failure, test.cause), claim.Failure)
					test.commit(claim)
					require.ErrorContains(t, claim.Sync(), test.cause)
					claim.Drop()
				}
				event := receive(t, events)
				require.EqualValues(t, 2, event.GetSequence())
				require.Contains(t, event.GetRunFinished().GetError(), test.cause)
				require.Equal(t, failed, stateOf(t, q, id))
				require.Equal(t, next, receive(t, claims).RunID)
				history, err := storage.New(q, nil).Conversation(t.Context(), "default", "s", next, "")
				require.NoError(t, err)
				require.Empty(t, history)
			})
		})
	}
}
