package faults

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/internal/testkit/rig"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// endlessLease is longer than any test, so a run that moves to another worker did not move because a lease ran
// out.
const endlessLease = "store: {lease: 1h}\n"

func TestDrainHandsOverAStreamAtOnceAndLetsACallFinish(t *testing.T) {
	t.Parallel()
	s := newStage(t, redistest.Start(t).URL(), endlessLease+"worker: {drain_timeout: 1h}")
	stopping := s.worker("a")
	calling, call := s.beginCall(rig.Charge)
	streaming, _ := s.beginStream(scripted.Say("Half an ", "answer."))

	stopping.Signal(syscall.SIGTERM)
	s.api.Events(t, streaming, func(event *runnelv1.Event) bool { return event.GetTurnVoided() != nil })
	unclaimed := s.begin()
	s.worker("b")
	for range 2 {
		turn := s.nextTurn()
		require.Equal(t, "b", turn.worker)
		turn.say("Done.")
	}
	s.succeeds(streaming, rig.Tally{rig.HandOver: 1, rig.Void: 1})
	s.succeeds(unclaimed, undisturbed)

	s.conclude(call)
	stopping.Wait().OK()
	s.succeeds(calling, rig.Tally{rig.HandOver: 1})
	require.Len(t, s.Ledger.Deliveries(), 1)
}

func TestDrainGivesUpOnCallsWhenItsGraceRunsOut(t *testing.T) {
	t.Parallel()
	s := newStage(t, redistest.Start(t).URL(), endlessLease+"worker: {drain_timeout: 200ms}")
	worker := s.worker("a")
	unsafe, charge := s.beginCall(rig.Charge)
	safe, look := s.beginCall(rig.Look)

	worker.Stop().OK()
	receive(t, "the call to be cancelled", charge.left)
	worker.Restart()
	told := s.nextTurn()
	require.Contains(t, told.Last().Text, "outcome is unknown")
	told.say("I cannot tell.")
	again := s.nextCall()
	require.Equal(t, look.OperationID, again.OperationID)
	s.conclude(again)

	s.succeeds(unsafe, rig.Tally{rig.HandOver: 1, rig.Unknown: 1})
	s.succeeds(safe, rig.Tally{rig.HandOver: 1, rig.Resend: 1})
}

func TestStreamOfALostFrontendEndsUnavailableAndResumesOnAnother(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			s := newStage(t, redistest.Start(t).URL(), "")
			s.worker("a")
			id, call := s.beginCall(rig.Charge)
			live := s.watch(id)

			s.api.Signal(signal)
			err := live.next()
			requireCode(t, codes.Unavailable, err)
			result := s.api.Server.Wait()
			if signal == syscall.SIGTERM {
				require.ErrorContains(t, err, "this frontend is stopping")
				result.OK()
			}
			s.conclude(call) // The run goes on while there is no frontend at all.

			s.api = s.frontend()
			live.resume(s.api, id)
			live.requireSame(s.api, s.succeeds(id, undisturbed))
		})
	}
}

// restartAll restarts every process, in such a way that for a moment none is running.
func restartAll(s *stage, redis *redistest.Server, worker *e2etest.Server) {
	worker.Kill()
	s.api.Kill()
	redis.Restart()
	s.api.Restart()
	worker.Restart()
}

func TestWaitingRunSurvivesARestartOfEverything(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := newStage(t, redis.URL(), "")
	worker := s.worker("a")
	id := s.begin()
	s.nextTurn().call(rig.Refund)
	require.Equal(t, runnelv1.RunState_RUN_STATE_WAITING, s.api.Wait(t, id).GetState())

	restartAll(s, redis, worker)
	require.Empty(t, s.Ledger.Deliveries())
	s.approve(id)
	s.conclude(s.nextCall())
	s.succeeds(id, rig.Tally{rig.Approval: 1})
}

func TestAskTimeoutSurvivesARestartOfEverything(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := newStage(t, redis.URL(), shortLease)
	worker := s.worker("a")
	id := s.api.Begin(t, &runnelv1.CreateRunRequest{Agent: rig.Impatient, Input: "Go."})
	s.nextTurn().call(rig.Refund)
	s.api.Events(t, id, func(event *runnelv1.Event) bool { return event.GetRunWaiting() != nil })

	restartAll(s, redis, worker)
	told := s.nextTurn()
	require.Contains(t, told.Last().Text, "denied")
	told.say("No one answered.")
	run := s.api.Wait(t, id)
	require.Equal(t, runnelv1.RunState_RUN_STATE_SUCCEEDED, run.GetState())
	require.Equal(t, "ask_timeout", run.GetToolCalls()[0].GetResolvedBy())
	require.Empty(t, s.Ledger.Deliveries())
}
