package queue_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

func TestStatsCountWhatAWorkerCouldTake(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]func(*testing.T) store.Options{
		"redis": func(t *testing.T) store.Options {
			return store.Options{URL: redistest.Start(t).URL(), Partitions: 4}
		},
		"memory": func(t *testing.T) store.Options { return store.Options{URL: redistest.Memory(t), InProcess: true} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q := queue.New(redistest.Open(t, options(t)), queue.Options{})
			stats, err := q.Stats(t.Context())
			require.NoError(t, err)
			require.Zero(t, stats)

			// Of a session's two runs only the first is runnable.
			for _, run := range [][2]string{
				{"acme", ""}, {"acme", ""}, {"globex", ""}, {"globex", "s"}, {"globex", "s"},
			} {
				_, _, err := q.Create(t.Context(), queue.NewRun{Created: &storev1.Entry{
					Event: &runnelv1.Event{Kind: &runnelv1.Event_RunCreated{
						RunCreated: &runnelv1.RunCreated{Agent: "a"},
					}},
					Origin: &storev1.Origin{Tenant: run[0], Request: &runnelv1.CreateRunRequest{SessionId: run[1]}},
				}})
				require.NoError(t, err)
			}
			require.Eventually(t, func() bool {
				stats, err = q.Stats(t.Context())
				return err != nil || stats.Interactive.OldestWait > 0
			}, time.Minute, time.Millisecond)
			require.NoError(t, err)
			require.EqualValues(t, 4, stats.Interactive.Runs)
			require.Less(t, stats.Interactive.OldestWait, time.Hour)
			require.Zero(t, stats.Batch)
		})
	}
}
