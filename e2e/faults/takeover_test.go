package faults

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/internal/testkit/rig"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestKillInAModelStreamVoidsItsText(t *testing.T) {
	t.Parallel()
	s := newStage(t, redistest.Start(t).URL(), shortLease)
	worker := s.worker("a")
	id, _ := s.beginStream(scripted.Say("Half an ", "answer."))
	live := s.watch(id)

	worker.Restart()
	again := s.nextTurn()
	require.Len(t, again.Messages, 1, "the partial turn is no part of the history")
	again.say("A whole answer.")

	events := s.succeeds(id, rig.Tally{rig.Takeover: 1, rig.Void: 1})
	require.Equal(t, []string{"A whole answer."}, events.Turns())
	require.Equal(t, "A whole answer.", events.End().GetOutput())
	live.requireSame(s.api, events)
}

func TestKillInAnUnsafeCallLeavesItUnknown(t *testing.T) {
	t.Parallel()
	s := newStage(t, redistest.Start(t).URL(), shortLease)
	worker := s.worker("a")
	id, first := s.beginCall(rig.Charge)

	worker.Restart()
	told := s.nextTurn()
	require.Contains(t, told.Last().Text, "outcome is unknown")
	told.call(rig.Charge)
	run := s.api.Wait(t, id)
	require.Equal(t, runnelv1.RunState_RUN_STATE_WAITING, run.GetState())
	require.Equal(t, runnelv1.ToolCallState_TOOL_CALL_STATE_UNKNOWN, run.GetToolCalls()[0].GetState())
	require.Len(t, s.Ledger.Deliveries(), 1)

	s.approve(id)
	second := s.nextCall()
	require.NotEqual(t, first.OperationID, second.OperationID)
	s.conclude(second)
	s.succeeds(id, rig.Tally{rig.Takeover: 1, rig.Unknown: 1, rig.Approval: 1})
	require.Len(t, s.Ledger.Deliveries(), 2)
}

func TestKillOfASingleProcessWithItsPrivateRedisLosesNothing(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "redis-server")
	s := newStage(t, "", shortLease)
	id, _ := s.beginCall(rig.Charge)
	live := s.watch(id)

	s.api.Restart()
	told := s.nextTurn()
	require.Contains(t, told.Last().Text, "outcome is unknown")
	told.say("I cannot tell.")
	live.requireSame(s.api, s.succeeds(id, rig.Tally{rig.Takeover: 1, rig.Unknown: 1}))
	require.Len(t, s.Ledger.Deliveries(), 1)
}

func TestKillInASafeCallResendsIt(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{rig.Look, rig.Note} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, redistest.Start(t).URL(), shortLease)
			worker := s.worker("a")
			id, first := s.beginCall(tool)

			worker.Restart()
			second := s.nextCall()
			require.NotEmpty(t, first.OperationID)
			require.Equal(t, first.OperationID, second.OperationID)
			if tool == rig.Note {
				require.Equal(t, first.OperationID, first.OperationArgument)
				require.Equal(t, first.OperationID, second.OperationArgument)
			}
			s.conclude(second)
			s.succeeds(id, rig.Tally{rig.Takeover: 1, rig.Resend: 1})
		})
	}
}

func TestKillAfterAResultRepeatsOnlyTheUnfinishedSibling(t *testing.T) {
	t.Parallel()
	s := newStage(t, redistest.Start(t).URL(), shortLease)
	worker := s.worker("a")
	id := s.begin()
	s.nextTurn().replies <- scripted.Call(rig.Charge, rig.Arguments("done")).Call(rig.Look, rig.Arguments("done")).
		Call(rig.Look, rig.Arguments("slow"))
	var receipts []string
	for range 3 {
		call := s.nextCall()
		if call.Key == "done" {
			receipts = append(receipts, call.Receipt)
			call.finish()
		}
	}
	results := 0
	s.api.Events(t, id, func(event *runnelv1.Event) bool {
		if event.GetToolCallFinished() != nil {
			results++
		}
		return results == 2
	})

	worker.Restart()
	slow := s.nextCall()
	require.Equal(t, "slow", slow.Key)
	slow.finish()
	last := s.nextTurn()
	require.ElementsMatch(t, receipts, []string{last.Results()[0].Text, last.Results()[1].Text})
	last.say("Done.")
	s.succeeds(id, rig.Tally{rig.Takeover: 1, rig.Resend: 1})
	require.Len(t, s.Ledger.Deliveries(), 4)
}

const lostRun = "another worker has taken the run"

func TestThawedWorkerCommitsNothingAndCallsNoTool(t *testing.T) {
	t.Parallel()
	s := newStage(t, redistest.Start(t).URL(), steadyLease)
	frozen := s.worker("a")
	id, resume := s.beginStream(scripted.Say("Stale ", "words.").Call(rig.Charge, rig.Arguments("stale")))
	live := s.watch(id)

	frozen.Signal(syscall.SIGSTOP)
	s.worker("b")
	fresh := s.nextTurn()
	resume() // The rest of the reply waits in the frozen worker's socket.
	frozen.Signal(syscall.SIGCONT)
	frozen.Stderr.Await(lostRun)
	fresh.say("Fresh words.")

	events := s.succeeds(id, rig.Tally{rig.Takeover: 1, rig.Void: 1})
	require.Equal(t, []string{"Fresh words."}, events.Turns())
	require.Empty(t, s.Ledger.Deliveries())
	live.requireSame(s.api, events)
}

func TestThawedWorkerCannotRecordALateResultAndWorksOn(t *testing.T) {
	t.Parallel()
	s := newStage(t, redistest.Start(t).URL(), shortLease)
	frozen := s.worker("a")
	id, call := s.beginCall(rig.Charge)

	frozen.Signal(syscall.SIGSTOP)
	other := s.worker("b")
	s.nextTurn().say("I cannot tell.")
	events := s.succeeds(id, rig.Tally{rig.Takeover: 1, rig.Unknown: 1})
	other.Stop().OK()
	call.finish()
	frozen.Signal(syscall.SIGCONT)
	frozen.Stderr.Await(lostRun)
	require.EqualValues(t, len(events), s.api.Wait(t, id).GetLastSequence())

	next := s.begin()
	turn := s.nextTurn()
	// The thawed worker may have sent the late result to the model before it learned that it had lost the run.
	for len(turn.Results()) > 0 {
		turn = s.nextTurn()
	}
	turn.say("Back at work.")
	s.succeeds(next, undisturbed)
}

func TestCallThatOutlastsManyLeasesIsNotDisturbed(t *testing.T) {
	t.Parallel()
	s := newStage(t, redistest.Start(t).URL(), steadyLease)
	s.worker("a")
	s.worker("b")
	id, call := s.beginCall(rig.Charge)
	time.Sleep(4 * lease) // The length of the call is what is tested.
	s.conclude(call)
	s.succeeds(id, undisturbed)
}

func TestRunThatKillsWorkersFailsAloneAndFreesItsSession(t *testing.T) {
	t.Parallel()
	s := newStage(t, redistest.Start(t).URL(), shortLease)
	worker := s.worker("a")
	inSession := func(input string) string {
		create := request(input)
		create.SessionId = "chat"
		return s.api.Begin(t, create)
	}
	poison := inSession("poison")
	following := inSession("following")
	bystanders := []string{s.begin(), s.begin(), s.begin()}

	// For the first few crashes the queue lets these runs share a worker, so they are all lost together.
	const shared = 3
	for range shared {
		for range 1 + len(bystanders) {
			require.NotEqual(t, "following", s.nextTurn().Input())
		}
		worker.Restart()
	}
	deaths := shared
	for open := 1 + len(bystanders); open > 0; {
		turn := s.nextTurn()
		if turn.Input() == "poison" {
			deaths++
			require.Less(t, deaths, 10, "the run goes on killing workers")
			worker.Restart()
		} else {
			require.Len(t, turn.Messages, 1)
			turn.say("Done.")
			open--
		}
	}

	failed := s.api.Wait(t, poison)
	require.Equal(t, runnelv1.EndReason_END_REASON_WORKER_CRASHES, failed.GetEndReason(), "%v", failed)
	s.succeeds(following, undisturbed)
	for _, id := range bystanders {
		run := s.api.Wait(t, id)
		require.Equal(t, runnelv1.RunState_RUN_STATE_SUCCEEDED, run.GetState(), "%v", run)
	}
}

func TestCancelOfARunWhoseWorkerIsDeadEndsItAtTakeover(t *testing.T) {
	t.Parallel()
	s := newStage(t, redistest.Start(t).URL(), shortLease)
	worker := s.worker("a")
	id, _ := s.beginCall(rig.Look)
	worker.Kill()
	_, err := s.api.CancelRun(t.Context(), &runnelv1.CancelRunRequest{RunId: id})
	require.NoError(t, err)

	s.api.Restart()
	worker.Restart()
	require.Equal(t, runnelv1.RunState_RUN_STATE_CANCELLED, s.api.Wait(t, id).GetState())
	require.Len(t, s.Ledger.Deliveries(), 1)
}
