package worker_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model/modeltest"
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
