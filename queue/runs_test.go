package queue_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	"github.com/runnel-dev/runnel/internal/storage"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

func TestARequestIDGivesOneRun(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		submit := func(tenant, session, fingerprint string) (string, bool, error) {
			run := runOf(tenant, "a", &runnelv1.CreateRunRequest{RequestId: "r", SessionId: session})
			run.Fingerprint = fingerprint
			return q.Create(t.Context(), run)
		}
		id, _, err := submit("t", "", "same")
		require.NoError(t, err)
		again, created, err := submit("t", "", "same")
		require.NoError(t, err)
		require.False(t, created)
		require.Equal(t, id, again)
		_, _, err = submit("t", "", "other")
		require.ErrorIs(t, err, queue.ErrConflict)

		for _, scope := range [][2]string{{"u", ""}, {"t", "s"}} {
			_, created, err = submit(scope[0], scope[1], "other")
			require.NoError(t, err)
			require.True(t, created)
		}
		_, err = q.Read(t.Context(), "u", id, 0)
		require.ErrorIs(t, err, queue.ErrNotFound)
	})
}

func TestAWatcherGetsExactlyWhatFollowsItsSequence(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		worker, frontend := s.process(), s.process()
		_, claims := consume(worker, 1)
		id := create(t, frontend, nil)
		claim := <-claims
		const last = 1502 // more than a page, a commit and a watcher's buffer hold

		stalled, local := watch(t, frontend, id, 0), watch(t, worker, id, 1)
		require.EqualValues(t, 1, (<-stalled).GetSequence())
		for i := range last - 2 {
			claim.Append(delta(i))
		}
		require.NoError(t, claim.Sync())
		joined := watch(t, frontend, id, 700)
		require.Equal(t, "699", (<-joined).GetTextDelta().GetText())
		succeed(t, claim, nil)

		requireRest(t, stalled, 2, last)
		requireRest(t, local, 2, last)
		requireRest(t, joined, 702, last)
		requireRest(t, watch(t, frontend, id, last-1), last, last)
		never := func(*runnelv1.Event) error { return fmt.Errorf("an event was sent") }
		require.NoError(t, frontend.Watch(t.Context(), "", id, last, never))
		require.ErrorIs(t, frontend.Watch(t.Context(), "", id, last+1, never), queue.ErrPastEnd)
	})
}

func TestAWorkerClaimsOnlyWhatItHasRoomFor(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		_, claims := consume(q, 2)
		for range 7 {
			create(t, q, nil)
		}
		claimed := []*queue.Claim{<-claims, <-claims}
		for queued := 5; queued >= 0; queued-- {
			ids, _, err := q.List(t.Context(), "default", queue.Filter{State: runnelv1.RunState_RUN_STATE_QUEUED}, "",
				10)
			require.NoError(t, err)
			require.Len(t, ids, queued)
			succeed(t, claimed[0], nil)
			if queued > 0 {
				claimed = append(claimed[1:], <-claims)
			}
		}
	})
}

func TestTenantsThatComeAndGoDoNotStarveOneWithABacklog(t *testing.T) {
	t.Parallel()
	q := (&fixture{t: t, opts: store.Options{URL: redistest.Start(t).URL()}}).process()
	tenantOf := map[string]string{}
	submit := func(tenant string) {
		id, _, err := q.Create(t.Context(), runOf(tenant, "a", nil))
		require.NoError(t, err)
		tenantOf[id] = tenant
	}
	for _, tenant := range []string{"a", "b", "z", "z", "z"} {
		submit(tenant)
	}
	_, claims := consume(q, 1)
	served := ""
	for range 9 {
		claim := <-claims
		tenant := tenantOf[claim.RunID]
		served += tenant
		if tenant != "z" {
			submit(tenant)
		}
		succeed(t, claim, nil)
	}
	require.Equal(t, "abzabzabz", served)
}

func TestADeadWorkersRunIsTakenOver(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		s.queueOpts.Lease = time.Second
		dying := s.process()
		_, claims := consume(dying, 1)
		id := create(t, dying, nil)
		old := <-claims
		old.Append(delta("kept"))
		require.NoError(t, old.Sync())
		require.NoError(t, dying.Close())
		<-old.Context().Done()

		_, claims = consume(s.process(), 1)
		claim := <-claims
		require.Equal(t, id, claim.RunID)
		require.True(t, claim.Takeover)
		require.Equal(t, 1, claim.Crashes)
		log, err := claim.Log(t.Context())
		require.NoError(t, err)
		require.Equal(t, "kept", log[1].GetEvent().GetTextDelta().GetText())
	})
}

func TestLeavingHandsRunsOverWithoutBlame(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		leaving, claims := consume(q, 1)
		create(t, q, nil)
		old := <-claims
		_, claims = consume(s.process(), 1)
		require.NoError(t, leaving.Leave(t.Context()))

		claim := <-claims
		require.False(t, claim.Takeover)
		require.Zero(t, claim.Crashes)
		old.Append(delta("late"))
		require.ErrorIs(t, old.Sync(), queue.ErrLost)
	})
}

func TestSignals(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		frontend := s.process()
		_, claims := consume(s.process(), 1)
		id := create(t, frontend, nil)
		signal := func(key, value string) string {
			standing, err := frontend.Signal(t.Context(), "default", id, key, value)
			require.NoError(t, err)
			return standing
		}

		// One that the owner has not read keeps the run from waiting.
		claim := <-claims
		require.Equal(t, "first", signal("a", "first"))
		require.Equal(t, "first", signal("a", "second"))
		claim.Park(waitingEntry(), 0, false)
		claim = <-claims
		require.Equal(t, signals("a", "first"), claim.Signals())

		claim.Park(waitingEntry(), 0, false)
		require.NoError(t, claim.Sync())
		require.Equal(t, runnelv1.RunState_RUN_STATE_WAITING, stateOf(t, frontend, id))
		signal("b", "wakes")
		claim = <-claims

		claim.Signals()
		claim.Park(waitingEntry(), time.Millisecond, false)
		claim = <-claims

		claim.Signals()
		claim.WaitInPlace(waitingEntry())
		require.NoError(t, claim.Sync())
		require.Equal(t, runnelv1.RunState_RUN_STATE_WAITING, stateOf(t, frontend, id))
		signal(runsignal.CancelKey, "request")
		require.Equal(t, runnelv1.RunState_RUN_STATE_RUNNING, stateOf(t, frontend, id))
		<-claim.Context().Done()

		succeed(t, claim, nil)
		_, err := frontend.Signal(t.Context(), "default", id, "c", "late")
		require.ErrorIs(t, err, queue.ErrEnded)
	})
}

func TestOnlyAnUnownedRunCanBeEndedByAFrontend(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		cancelled := runnelv1.RunState_RUN_STATE_CANCELLED
		queued := create(t, q, nil)
		require.ErrorIs(t, q.End(t.Context(), queued, 2, ending(cancelled), nil), queue.ErrLost)
		require.NoError(t, q.End(t.Context(), queued, 1, ending(cancelled), nil))
		requireRest(t, watch(t, q, queued, 0), 1, 2)

		owned := create(t, q, nil)
		_, claims := consume(q, 1)
		require.Equal(t, owned, (<-claims).RunID)
		require.ErrorIs(t, q.End(t.Context(), owned, 1, ending(cancelled), nil), queue.ErrLost)
	})
}

func exchangeOf(text string) *storev1.Exchange {
	return &storev1.Exchange{Messages: []*storev1.Message{{Text: text}}}
}

func TestASessionRunsOneAtATimeInOrder(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		_, claims := consume(q, 10)
		in := func(policy runnelv1.BusyPolicy, user string) *runnelv1.CreateRunRequest {
			return &runnelv1.CreateRunRequest{SessionId: "s", OnBusy: policy, User: user}
		}
		ids := []string{create(t, q, in(0, "kim")), create(t, q, in(0, "kim")), create(t, q, in(0, "kim"))}
		_, _, err := q.Create(t.Context(), runOf("default", "a", in(runnelv1.BusyPolicy_BUSY_POLICY_REJECT, "kim")))
		require.ErrorIs(t, err, queue.ErrBusy)
		_, _, err = q.Create(t.Context(), runOf("default", "a", in(0, "lee")))
		require.ErrorIs(t, err, queue.ErrOtherUser)
		require.ErrorIs(t, q.DeleteSession(t.Context(), "default", "s"), queue.ErrActive)

		first := <-claims
		require.Equal(t, ids[0], first.RunID)
		require.NoError(t, q.End(t.Context(), ids[1], 1, ending(runnelv1.RunState_RUN_STATE_CANCELLED), nil))
		require.Equal(t, runnelv1.RunState_RUN_STATE_QUEUED, stateOf(t, q, ids[2]))
		succeed(t, first, exchangeOf("one"))
		third := <-claims
		require.Equal(t, ids[2], third.RunID)

		last := create(t, q, in(runnelv1.BusyPolicy_BUSY_POLICY_INTERRUPT, "kim"))
		<-third.Context().Done()
		succeed(t, third, exchangeOf("three"))
		require.NoError(t, (<-claims).Context().Err())
		history, err := storage.New(q, nil).Conversation(t.Context(), "default", "s", last, "")
		require.NoError(t, err)
		require.Len(t, history, 2)
		require.Equal(t, "three", history[1].GetMessages()[0].GetText())
	})
}

func TestHistoryStopsWhereItWasTrimmed(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		_, claims := consume(q, 1)
		for i := range 300 {
			create(t, q, &runnelv1.CreateRunRequest{SessionId: "s"})
			exchange := exchangeOf(fmt.Sprint(i))
			if i == 20 {
				exchange.KeptExchanges = new(int32(5))
			}
			succeed(t, <-claims, exchange)
		}
		next := create(t, q, &runnelv1.CreateRunRequest{SessionId: "s"})
		history, err := storage.New(q, nil).Conversation(t.Context(), "default", "s", next, "")
		require.NoError(t, err)
		require.Len(t, history, 285)
		for i, exchange := range history {
			require.Equal(t, fmt.Sprint(15+i), exchange.GetMessages()[0].GetText())
		}
		stored := 0
		for _, err := range storage.New(q, nil).SessionLogs(t.Context(), "default", "s", "", queue.Forwards) {
			require.NoError(t, err)
			stored++
		}
		require.Equal(t, 301, stored)
	})
}

func TestARunGoesBackToTheWorkerWithItsConnections(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		home, homeClaims := consume(q, 1)
		create(t, q, &runnelv1.CreateRunRequest{SessionId: "s"})
		claim := <-homeClaims
		_, otherClaims := consume(s.process(), 10)
		claim.Finish(ending(runnelv1.RunState_RUN_STATE_SUCCEEDED), nil, true)
		require.NoError(t, claim.Sync())
		create(t, q, &runnelv1.CreateRunRequest{SessionId: "s"})
		claim = <-homeClaims
		home.SetCapacity(queue.Capacity{})
		claim.Release(true)
		require.NoError(t, claim.Sync())
		unrelated := create(t, q, nil)
		require.Equal(t, unrelated, (<-otherClaims).RunID)

		home.Stop()
		require.Equal(t, claim.RunID, (<-otherClaims).RunID)
	})
}

func TestLargePayloadsAreKeptOutsideTheLog(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		_, claims := consume(q, 1)
		id := create(t, q, nil)
		payload := make([]byte, 2<<20+700<<10)
		_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
		entry := delta("x")
		entry.Payload = payload
		claim := <-claims
		claim.Append(entry)
		require.NoError(t, claim.Sync())

		log, err := q.Read(t.Context(), "", id, 1)
		require.NoError(t, err)
		require.Nil(t, log.Entries[0].GetPayload())
		piece, err := queue.ReadPayload(t.Context(), q, log.Entries[0], 262143, 300_000)
		require.NoError(t, err)
		require.True(t, bytes.Equal(payload[262143:562143], piece))
		require.NoError(t, queue.LoadPayloads(t.Context(), q, log.Entries))
		require.True(t, bytes.Equal(payload, log.Entries[0].GetPayload()))
	})
}

func TestListAgreesWithAPlainFilter(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		random := rand.New(rand.NewPCG(7, 7))
		pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		pickState := func() runnelv1.RunState {
			return []runnelv1.RunState{
				runnelv1.RunState_RUN_STATE_QUEUED, runnelv1.RunState_RUN_STATE_FAILED,
				runnelv1.RunState_RUN_STATE_SUCCEEDED,
			}[random.IntN(3)]
		}
		var ids []string
		runs := map[string]queue.Filter{}
		for range 60 {
			run := queue.Filter{
				Agent:   pick("a", "b"),
				Session: pick("", "s", "s:t"),
				State:   pickState(),
				Labels:  map[string]string{"k": pick("1", "11", "")},
			}
			if run.Session == "" {
				run.User = pick("", "kim")
			}
			id, _, err := q.Create(t.Context(),
				runOf("t", run.Agent, &runnelv1.CreateRunRequest{
					SessionId: run.Session,
					Labels:    run.Labels,
					User:      run.User,
				}))
			require.NoError(t, err)
			if run.State != runnelv1.RunState_RUN_STATE_QUEUED {
				require.NoError(t, q.End(t.Context(), id, 1, ending(run.State), nil))
			}
			ids, runs[id] = slices.Insert(ids, 0, id), run
			create(t, q, &runnelv1.CreateRunRequest{Labels: run.Labels}) // another tenant's
		}

		for range 60 {
			filter := queue.Filter{Agent: pick("", "", "a"), Session: pick("", "", "s"), User: pick("", "", "", "kim")}
			if random.IntN(2) == 0 {
				filter.State = pickState()
			}
			if random.IntN(2) == 0 {
				filter.Labels = map[string]string{"k": pick("1", "")}
			}
			var want, got []string
			for _, id := range ids {
				run := runs[id]
				if (filter.Agent == "" || filter.Agent == run.Agent) &&
					(filter.Session == "" || filter.Session == run.Session) &&
					(filter.User == "" || filter.User == run.User) &&
					(filter.State == 0 || filter.State == run.State) &&
					(filter.Labels == nil || filter.Labels["k"] == run.Labels["k"]) {
					want = append(want, id)
				}
			}
			for cursor, more := "", true; more; more = cursor != "" {
				page, next, err := q.List(t.Context(), "t", filter, cursor, 7)
				require.NoError(t, err)
				require.LessOrEqual(t, len(page), 7)
				got = append(got, page...)
				cursor = next
			}
			require.Equal(t, want, got, "%+v", filter)
		}
	})
}

// fill stores ended runs that use every kind of key, and returns one that has no session.
func fill(t *testing.T, q *queue.Queue, claims <-chan *queue.Claim) (id string) {
	for _, session := range []string{"s", "s", ""} {
		id = create(t, q, &runnelv1.CreateRunRequest{
			SessionId: session, RequestId: fmt.Sprint(rand.Int()), User: "kim", Labels: map[string]string{"k": "v"},
		})
		claim := <-claims
		entry := delta("x")
		entry.Payload = make([]byte, 100_000)
		claim.Append(entry)
		claim.Park(waitingEntry(), time.Hour, false)
		require.NoError(t, claim.Sync())
		require.ErrorIs(t, q.Delete(t.Context(), "default", id), queue.ErrActive)
		_, err := q.Signal(t.Context(), "default", id, "k", "v")
		require.NoError(t, err)
		succeed(t, <-claims, exchangeOf("x"))
	}
	return id
}

func TestDeletingLeavesNoKeyBehind(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		baseline := s.keys()
		worker, claims := consume(q, 1)
		id := fill(t, q, claims)
		require.NoError(t, worker.Leave(t.Context()))

		require.NoError(t, q.Delete(t.Context(), "default", id))
		require.NoError(t, q.DeleteSession(t.Context(), "default", "s"))
		require.ElementsMatch(t, baseline, s.keys())
	})
}

func TestRetentionDeletesOnlyWhatHasEnded(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		baseline := s.keys()
		worker, claims := consume(q, 1)
		id := fill(t, q, claims)
		require.NoError(t, worker.Leave(t.Context()))
		active := create(t, q, &runnelv1.CreateRunRequest{SessionId: "s", User: "kim"})

		s.queueOpts.Retention = time.Millisecond
		s.process()
		require.Eventually(t, func() bool {
			_, err := q.Read(t.Context(), "", id, 0)
			return err != nil
		}, time.Minute, 10*time.Millisecond)
		session, err := q.Session(t.Context(), "default", "s")
		require.NoError(t, err)
		require.EqualValues(t, 3, session.GetRunCount(), "a session in use keeps its history")

		worker, claims = consume(s.process(), 1)
		claim := <-claims
		require.Equal(t, active, claim.RunID)
		succeed(t, claim, nil)
		require.NoError(t, worker.Leave(t.Context()))
		require.Eventually(t, func() bool { return len(s.keys()) == len(baseline) }, time.Minute, 10*time.Millisecond)
	})
}
