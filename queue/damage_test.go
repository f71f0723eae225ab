package queue_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/storage"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// These tests lose or damage one key at a time, behind the queue's back.

// damaged is a store, a process of it and one way to spoil a key.
type damaged struct {
	*fixture
	q     *queue.Queue
	spoil func(suffix string)
}

// withEveryDamage runs a test with each way to spoil a key. The two Luas differ in how they fail.
func withEveryDamage(t *testing.T, test func(*testing.T, *damaged)) {
	t.Parallel()
	for name, damage := range map[string]struct {
		command   []any
		inProcess bool
	}{
		"missing":             {},
		"not JSON":            {command: []any{"set", "{"}},
		"not JSON, in memory": {command: []any{"set", "{"}, inProcess: true},
		"not a record":        {command: []any{"set", `{"tenant":7}`}, inProcess: true},
		"of another type":     {command: []any{"sadd", "member"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &fixture{t: t, opts: store.Options{InProcess: damage.inProcess}}
			s.queueOpts.Lease = time.Second
			if damage.inProcess {
				s.opts.URL = redistest.Memory(t)
			} else {
				s.opts.URL = redistest.Start(t).URL()
			}
			test(t, &damaged{s, s.process(), func(suffix string) {
				key := s.key(suffix)
				change := s.client().TxPipeline()
				change.Del(t.Context(), key)
				if damage.command != nil {
					change.Do(t.Context(), damage.command[0], key, damage.command[1])
				}
				_, err := change.Exec(t.Context())
				require.NoError(t, err)
			}})
		})
	}
}

// work ends every run as a worker would, until the test ends.
func work(q *queue.Queue) {
	q.Consume(queue.Capacity{Runs: 10, BatchRuns: 10}, endAtOnce)
}

func endAtOnce(claim *queue.Claim) {
	switch {
	case claim.Failure != "":
		claim.Finish(ending(failed), nil, false)
	case claim.Context().Err() != nil:
		claim.Finish(ending(cancelled), nil, false)
	default:
		claim.Finish(ending(succeeded), exchangeOf("x"), false)
	}
}

// awaitState goes by the index, which also finds a run without a log.
func awaitState(t *testing.T, q *queue.Queue, id string, state runnelv1.RunState) {
	t.Helper()
	eventually(t, func() bool {
		ids, _, err := q.List(t.Context(), "default", queue.Filter{State: state}, id+"0", 1)
		return err == nil && len(ids) == 1 && ids[0] == id
	}, "%s is not %v", id, state)
}

func TestALostRunFailsAndDelaysNoOther(t *testing.T) {
	// Each leaves the run that it is given somewhere, and spoils its record.
	for place, leave := range map[string]func(t *testing.T, d *damaged, id string){
		"in a lane": func(_ *testing.T, d *damaged, id string) { d.spoil("run:" + id) },
		"with a timer": func(t *testing.T, d *damaged, id string) {
			worker, claims := consume(d.process(), 1)
			claim := receive(t, claims)
			worker.Stop()
			claim.Park(waitingEntry(), time.Hour, false)
			require.NoError(t, claim.Sync())
			d.spoil("run:" + id)
			require.NoError(t, d.client().Do(t.Context(), "zadd", d.key("timers"), 0, "wake "+id).Err())
		},
		"on a live worker": func(t *testing.T, d *damaged, id string) {
			worker, claims := consume(d.process(), 1)
			claim := receive(t, claims)
			worker.Stop()
			d.spoil("run:" + id)
			claim.Append(delta("x"))
			require.ErrorIs(t, claim.Sync(), queue.ErrLost)
		},
		"on a dead worker": func(t *testing.T, d *damaged, id string) {
			dying := d.process()
			_, claims := consume(dying, 1)
			receive(t, claims)
			require.NoError(t, dying.Close())
			d.spoil("run:" + id)
		},
	} {
		t.Run(place+", in a session", func(t *testing.T) {
			withEveryDamage(t, func(t *testing.T, d *damaged) {
				lost := create(t, d.q, &runnelv1.CreateRunRequest{SessionId: "s"})
				next := create(t, d.q, &runnelv1.CreateRunRequest{SessionId: "s"})
				leave(t, d, lost)
				work(d.q)
				awaitState(t, d.q, create(t, d.q, nil), succeeded)
				awaitState(t, d.q, lost, failed)
				awaitState(t, d.q, next, succeeded)
				require.NoError(t, d.q.DeleteSession(t.Context(), "default", "s"))
				require.Empty(t, d.client().Keys(t.Context(), "*"+lost).Val())
			})
		})
		t.Run(place+", in a batch", func(t *testing.T) {
			withEveryDamage(t, func(t *testing.T, d *damaged) {
				id, items := submit(t, d.q, &runnelv1.BatchSpec{}, 3)
				leave(t, d, items[0])
				work(d.q)
				batch := endedBatch(t, d.q, id)
				require.Equal(t, []int64{2, 1}, []int64{batch.GetSucceededCount(), batch.GetFailedCount()})
			})
		})
	}
}

func TestABatchEndsWithoutAnUnstartedItem(t *testing.T) {
	withEveryDamage(t, func(t *testing.T, d *damaged) {
		baseline := d.keys()
		id, items := upload(t, d.q, &runnelv1.BatchSpec{}, 3)
		d.spoil("run:" + items[1])
		require.NoError(t, d.q.StartBatch(t.Context(), "default", id, 3))
		worker := d.q.Consume(queue.Capacity{Runs: 3, BatchRuns: 3}, endAtOnce)
		batch := endedBatch(t, d.q, id)
		require.Equal(t, []int64{2, 1}, []int64{batch.GetSucceededCount(), batch.GetFailedCount()})

		require.NoError(t, worker.Leave(t.Context()))
		d.spoil("run:" + items[2])
		require.NoError(t, d.q.DeleteBatch(t.Context(), "default", id))
		// Only indexes still name the lost runs, and lists pass over them.
		left := append(baseline, d.key("index:default:agent:a"), d.key("index:default:state:succeeded"))
		require.ElementsMatch(t, left, d.keys())
		ids, _, err := d.q.List(t.Context(), "default", queue.Filter{Agent: "a", State: succeeded}, "", 10)
		require.NoError(t, err)
		require.Empty(t, ids)
	})
}

func TestTheItemsOfALostBatchAreCancelledAndNoLongerCount(t *testing.T) {
	withEveryDamage(t, func(t *testing.T, d *damaged) {
		// A budget keeps most of the items unstarted.
		spec := &runnelv1.BatchSpec{
			RequestId: "r",
			Budget:    &runnelv1.Budget{Tokens: 100},
			Deadline:  durationpb.New(time.Millisecond),
		}
		id, items := submit(t, d.q, spec, 20)
		other, _ := upload(t, d.q, &runnelv1.BatchSpec{}, 2)
		d.spoil("batch:" + id)
		work(d.q)
		for _, item := range items {
			awaitState(t, d.q, item, cancelled)
		}
		require.NoError(t, d.q.Delete(t.Context(), "default", items[0]))

		spec.ItemCount = 3
		_, err := d.q.CreateBatch(t.Context(), "default", spec, "", 4, queue.Asked{})
		require.ErrorIs(t, err, queue.ErrQueueFull)
		_, err = d.q.CreateBatch(t.Context(), "default", spec, "", 5, queue.Asked{})
		require.NoError(t, err)
		require.NoError(t, d.q.StartBatch(t.Context(), "default", other, 2))
		require.EqualValues(t, 2, endedBatch(t, d.q, other).GetSucceededCount())
	})
}

func TestALostSessionStaysWithItsUser(t *testing.T) {
	withEveryDamage(t, func(t *testing.T, d *damaged) {
		kim := &runnelv1.CreateRunRequest{SessionId: "s", User: "kim", Labels: map[string]string{"k": "=lee"}}
		ids := []string{create(t, d.q, kim), create(t, d.q, kim)}
		d.spoil("session:default:s")
		_, _, err := d.q.Create(t.Context(),
			runOf("default", "a", &runnelv1.CreateRunRequest{SessionId: "s", User: "lee"}))
		require.ErrorIs(t, err, queue.ErrOtherUser)

		d.spoil("session:default:s")
		_, claims := consume(d.q, 1)
		claim := receive(t, claims)
		d.spoil("session:default:s")
		succeed(t, claim, exchangeOf("one"))
		succeed(t, receive(t, claims), exchangeOf("two"))
		d.spoil("session:default:s")
		require.NoError(t, d.q.Delete(t.Context(), "default", ids[1]))
		history, err := storage.New(d.q, nil).Conversation(t.Context(), "default", "s", create(t, d.q, kim), "")
		require.NoError(t, err)
		require.Len(t, history, 1)
	})
}

func TestRetentionGoesPastWhatIsLost(t *testing.T) {
	withEveryDamage(t, func(t *testing.T, d *damaged) {
		work(d.q)
		var ids []string
		for _, session := range []string{"", "", "s", "s", "t"} {
			ids = append(ids, create(t, d.q, &runnelv1.CreateRunRequest{SessionId: session}))
			awaitState(t, d.q, ids[len(ids)-1], succeeded)
		}
		d.spoil("run:" + ids[0])
		d.spoil("run:" + ids[3])
		d.spoil("session:default:t")
		d.queueOpts.Retention = time.Millisecond
		d.process()
		client := d.client()
		eventually(t, func() bool {
			return len(client.Keys(t.Context(), "*run_*").Val())+len(client.Keys(t.Context(), "*}:session*").Val()) == 0
		})
	})
}

func TestARunWithAnUnusableKeyFailsAlone(t *testing.T) {
	for _, kind := range []string{"log", "signals"} {
		t.Run(kind, func(t *testing.T) {
			onEveryStore(t, func(t *testing.T, s *fixture) {
				q := s.process()
				id := create(t, q, &runnelv1.CreateRunRequest{SessionId: "s"})
				next := create(t, q, &runnelv1.CreateRunRequest{SessionId: "s"})
				_, err := q.Signal(t.Context(), "default", id, "key", "value")
				require.NoError(t, err)
				require.NoError(t, s.client().Set(t.Context(), s.key(kind+":"+id), "damage", 0).Err())
				work(q)
				awaitState(t, q, id, failed)
				awaitState(t, q, next, succeeded)
			})
		})
	}
}

func TestRunsGoOnWhenAListOfThemIsLost(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		lose := func(suffix string) { require.NoError(t, s.client().Del(t.Context(), s.key(suffix)).Err()) }
		queued := create(t, q, nil)
		lose("lane:interactive:default")
		_, claims := consume(q, 10)
		claim := receive(t, claims)
		require.Equal(t, queued, claim.RunID)

		// No operation comes across this loss.
		lose("owned:" + q.Node())
		receive(t, claim.Context().Done())
		q.StartRoutineSweep()
		succeed(t, receive(t, claims), nil)

		id, _ := upload(t, q, &runnelv1.BatchSpec{}, 2)
		lose("held:" + id)
		require.NoError(t, q.StartBatch(t.Context(), "default", id, 2))
		succeed(t, receive(t, claims), nil)
		succeed(t, receive(t, claims), nil)
		require.EqualValues(t, 2, endedBatch(t, q, id).GetSucceededCount())
	})
}

// 0.1.0 could store all of a create but its records.
func TestARequestThatLeftNoRecordCanBeMadeAgain(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		request := &runnelv1.CreateRunRequest{
			SessionId: "s",
			RequestId: "r",
			OnBusy:    runnelv1.BusyPolicy_BUSY_POLICY_REJECT,
		}
		lost := []string{"run:" + create(t, q, request), "session:default:s", "index:default:state:queued"}
		for _, suffix := range lost {
			require.NoError(t, s.client().Del(t.Context(), s.key(suffix)).Err())
		}
		work(q)
		awaitState(t, q, create(t, q, request), succeeded)
	})
}
