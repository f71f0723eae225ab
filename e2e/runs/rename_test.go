package runs_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// renameUnseen renames the desk so that the worker cannot tell, like one that was restarted with the new name.
func (s *scene) renameUnseen() { s.reload("desk: {", "table: {headers: {Other: place}, ") }

func TestASessionsGuardOutlivesTheNameOfItsServer(t *testing.T) {
	t.Parallel()
	s := start(t, writeAnywhere, settings{})
	s.desk.cutReplies(1)
	require.Equal(t, []string{"UNKNOWN"}, callStates(s.Do(t, inSession("first"))))
	s.renameUnseen()

	guarded := s.Do(t, inSession("second"))
	require.Equal(t, []string{"AWAITING_APPROVAL"}, callStates(guarded))
	s.approve(guarded.GetId(), "call_1")
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Do(t, inSession("third"))), "the approval lifts it")
}

func TestASessionsGuardGoesToANamesakeAndStaysOnItsTool(t *testing.T) {
	t.Parallel()
	s := start(t, writeAnywhere, settings{servers: "desk: {url: DESK}, table: {url: DESK}"})
	s.reload("['*']", "[desk]")
	s.desk.cutReplies(1)
	require.Equal(t, []string{"UNKNOWN"}, callStates(s.Do(t, inSession("first"))))

	s.reload("[desk]", "[table]")
	guarded := s.Do(t, inSession("second"))
	require.Equal(t, []string{"AWAITING_APPROVAL"}, callStates(guarded), "the old server is still defined")
	s.approve(guarded.GetId(), "call_1")
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Do(t, inSession("third"))))

	s.reload("[table]", "[desk]")
	require.Equal(t, []string{"AWAITING_APPROVAL"}, callStates(s.Do(t, inSession("fourth"))))
}

func TestARunsGuardHoldsInARetryAfterARename(t *testing.T) {
	t.Parallel()
	writeAgain := func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		c.Messages = c.Messages[:1]
		return writeAnywhere(ctx, c)
	}
	s := start(t, writeAgain, settings{})
	s.desk.cutReplies(1)
	failed := s.Do(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "question", MaxSteps: 1})
	s.reload("desk", "table")

	require.Equal(t, []string{"UNKNOWN", "AWAITING_APPROVAL"}, callStates(s.retry(failed.GetId())))
	require.Len(t, s.desk.calls("write"), 1)
}

// failUnsent returns the ID of a run that has failed with its call unsent. The server needs a short wait_timeout.
func (s *scene) failUnsent(request *runnelv1.CreateRunRequest) string {
	s.desk.behind(failCalls(429, 1))
	run := s.Do(s.t, request)
	require.Equal(s.t, runnelv1.EndReason_END_REASON_SERVER_UNAVAILABLE, run.GetEndReason())
	return run.GetId()
}

func TestARetryGoesToAWorkerThatSawTheRename(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t).URL()
	s := start(t, writeAnywhere, settings{redis: store, server: "wait_timeout: 300ms"})
	id := s.failUnsent(question())
	s.reload("desk:", "table:", "300ms", "1m")

	// Its own worker claims what a frontend creates.
	s.Service = apptest.Start(t, s.yaml, app.Options{Redis: store})
	retry := s.retry(id)
	require.Equal(t, []string{"SUCCEEDED"}, callStates(retry), retry.GetError())
}

func TestARetrysOpenCallKeepsItsToolThroughRenames(t *testing.T) {
	t.Parallel()
	s := start(t, writeAnywhere, settings{server: "wait_timeout: 300ms"})
	id := s.failUnsent(inSession("first"))
	s.reload("desk:", "table:", "300ms", "1m")
	s.desk.cutReplies(1)
	require.Equal(t, []string{"UNKNOWN"}, callStates(s.Do(t, inSession("second"))))

	retry := s.retry(id)
	require.Equal(t, []string{"AWAITING_APPROVAL"}, callStates(retry), "the guard is under the new name")
	s.reload("table:", "bench:")
	retry = s.approve(retry.GetId(), "call_1")
	require.Equal(t, []string{"SUCCEEDED"}, callStates(retry), retry.GetError())
}
