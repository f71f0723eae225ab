package queue_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/base/allowance"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

func TestABatchLeavesRoomOnAWorkerThatMemoryLimits(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		const places = 28 // of 32, since an eighth is left for growth
		q := s.process()
		submit(t, q, new(runnelv1.BatchSpec), 2*places)
		memory := allowance.New(32 * queue.LeastRunBytes)
		claims := make(chan *queue.Claim, 4*places)
		q.Consume(queue.Capacity{Runs: 1000, BatchRuns: 500, Memory: memory}, func(c *queue.Claim) {
			memory.NewShare().Force(queue.LeastRunBytes)
			claims <- c
		})
		for range places / 2 {
			receive(t, claims)
		}
		for range places / 2 {
			id := create(t, q, nil)
			require.Equal(t, id, receive(t, claims).RunID)
		}
		require.Zero(t, memory.Free())
	})
}
