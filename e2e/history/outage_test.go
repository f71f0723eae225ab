package history_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestRunsGoOnWhilePostgresIsDown(t *testing.T) {
	t.Parallel()
	postgres := historytest.StartPostgres(t)
	s := newScene(t, postgres.URL(), 1)
	moved := s.leaveWork("old")
	// This session stays in Redis, with a turn in line that will need its first one.
	moved.Runs = append(moved.Runs, s.run(succeeded, turn("busy", "hello")))
	active := s.run(waiting, turn("busy", "call pay {}"))
	queued := s.Begin(t, turn("busy", "bye"))
	s.moveUnnoticed(moved)
	before := s.askAbout(moved)

	postgres.Kill()
	during := s.askForLists(s.askAbout(moved))
	during["the next turn"] = one(s.CreateRun(t.Context(), turn("chat", "more")))
	during["RetryRun"] = one(s.retry(moved.Runs[0]))
	for question, got := range during {
		assert.Equal(t, answer{Refusal: "Unavailable HISTORY_UNAVAILABLE"}, got, question)
	}
	err := s.deleteRun(moved.Runs[0])
	requireReason(t, "HISTORY_UNAVAILABLE", err)
	require.NotContains(t, err.Error(), historytest.Password)

	backlog := []string{
		s.run(succeeded, ask("call write {}")),
		s.run(succeeded, &request{Agent: "a", Input: "hello", RequestId: "new"}),
		s.run(succeeded, turn("new-chat", "one")),
		s.run(succeeded, turn("new-chat", "two")),
		s.runBatch(batchOf("one", "two")),
	}
	require.Equal(t, []string{active}, s.runIDs(&filter{State: waiting}), "history has no run that waits")

	require.NoError(t, errorOf(s.cancel(active)))
	events := s.Events(t, queued, func(e *runnelv1.Event) bool { return e.GetRunDelayed() != nil })
	delay := events[len(events)-1].GetRunDelayed()
	require.Equal(t, runnelv1.DelayCause_DELAY_CAUSE_HISTORY_UNAVAILABLE, delay.GetCause())
	require.NotContains(t, delay.GetMessage(), historytest.Password)
	delayed, err := s.getRun(queued)
	require.NoError(t, err)
	require.Equal(t, delay.GetCause(), delayed.GetDelay().GetCause())

	postgres.Restart()
	s.await(succeeded, queued)
	require.Equal(t, []string{"hello", "re: HELLO", "call pay {}"}, s.lastTexts()[:3])
	s.move(append(backlog, active, queued, "busy", "new-chat")...)
	requireSameAnswers(t, before, s.askAbout(moved))
	require.Equal(t, []string{"one", "re: ONE", "two", "re: TWO"}, s.messageTexts("new-chat"))
}
