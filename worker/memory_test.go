package worker_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/mcppool"
	"github.com/runnel-dev/runnel/queue"
)

// growingInput makes a run larger than the least share, so that any further entry needs room.
var growingInput = "shop__pay" + strings.Repeat(" ", 2*queue.LeastRunBytes)

// payWithoutRoom fills the worker's memory while the run's call is in flight, and then lets that return more
// than the run's share has to spare.
func (f *fixture) payWithoutRoom() {
	f.receipt = strings.Repeat("paid", 2000)
	<-f.paying
	for range 2 {
		f.runMemory.NewShare().Force(f.runMemory.Total())
	}
	close(f.release)
}

func TestARunThatOutgrowsItsWorkerLeavesEvenBeforeItsFirstTurnThere(t *testing.T) {
	f := newFixture(t)
	f.runMemory = allowance.New(1 << 20)
	settings := f.settings(func(definition *agent.Definition) { definition.Ask = agent.Selector{"shop__pay"} })
	first := f.start(settings, nil)
	id := f.create(growingInput, nil)
	f.await(id, "run_waiting")
	f.answer(id, "call_1", approval)
	f.payWithoutRoom()
	testkit.Eventually(t, "the run has left", func() bool { return first.Running() == 0 })

	f.runMemory = nil
	second := f.start(settings, nil)
	require.Equal(t, "done: "+f.receipt, f.end(id).GetOutput())
	require.Equal(t, []string{first.node, first.node, second.node}, workersOf(f.await(id, "run_finished")))
	require.EqualValues(t, 1, f.payments.Load())
}

func TestARunThatOutgrowsItsWorkerKeepsItsOwnConnection(t *testing.T) {
	f := newFixture(t)
	f.runMemory = allowance.New(1 << 20)
	f.shop.Scope = mcppool.ScopeRun
	only := f.start(f.settings(), nil)
	id := f.create(growingInput, nil)
	f.payWithoutRoom()

	require.Equal(t, "done: "+f.receipt, f.end(id).GetOutput())
	require.Equal(t, []string{only.node}, workersOf(f.await(id, "run_finished")))
}
