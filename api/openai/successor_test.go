package openai_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestSuccessors(t *testing.T) {
	runOnTwoFrontends(t, map[string]func(*testing.T, client, client){
		"answered":  aSuccessorsAnswerEndsItsTurn,
		"stopped":   aSuccessorThatNothingNamesIsTakenOver,
		"tries":     everyTryGetsTheSameSuccessor,
		"user":      aSuccessorIsForItsPredecessorsUser,
		"only":      aRunHasOneSuccessor,
		"in flight": aSuccessorsApprovedCallIsAwaited,
	})
}

func aSuccessorsAnswerEndsItsTurn(t *testing.T, c, other client) {
	const input = "call support__get_ticket transfer #answered by a successor"
	for _, key := range []string{"run", "ann"} {
		first := c.as(key).complete(fields{"messages": asks(input), "tools": functions("transfer")})
		messages := list(says("user", input), messageOf(first), resultFor(first, "done"))
		c.as(key).complete(fields{"messages": slices.Concat(list(says("system", "Answer.")), messages)})
		messages = append(messages, says("assistant", "Here."), says("user", "thanks"))
		require.Equal(t, input+"|<transfer>|done|Here.|thanks",
			content(other.as(key).complete(fields{"messages": messages})))
	}
}

func aSuccessorThatNothingNamesIsTakenOver(t *testing.T, c, other client) {
	const input = "call transfer #stopped successor"
	for _, kept := range [][]any{nil, list(says("assistant", "Before "))} {
		first := c.as("ann").complete(fields{"messages": asks(input), "tools": functions("transfer")})
		messages := list(says("user", input), messageOf(first), resultFor(first, "done"))
		handoff := fields{"messages": slices.Concat(list(says("system", "Linger.")), messages), "stream": true}
		c.as("ann").stream("POST chat/completions", handoff).until("Before ")
		successors := &runnelv1.ListRunsRequest{Labels: map[string]string{"openai.predecessor": runOf(first)}}
		page, err := c.service.ListRuns(c.adminContext(), successors)
		require.NoError(t, err)
		require.Len(t, page.GetRuns(), 1)
		successor := page.GetRuns()[0].GetId()

		next := fields{"messages": slices.Concat(messages, kept, asks("stop"))}
		for _, stranger := range []string{"bob", "rival"} {
			require.NotContains(t, content(other.as(stranger).complete(next)), "O-100")
		}
		c.as("ann").stream("POST chat/completions", handoff).until("Before ") // a repeat ends nothing either
		require.Nil(t, c.getRun(successor).GetEndTime())

		require.Regexp(t, `<support__get_ticket>\|.*O-100.*stop$`, content(other.as("ann").complete(next)))
		require.Equal(t, cancelled, c.getRun(successor).GetState())
	}
}

func everyTryGetsTheSameSuccessor(t *testing.T, c, other client) {
	const input = "call support__get_ticket transfer #tries"
	first := c.complete(fields{"messages": asks(input), "tools": functions("transfer")})
	messages := list(says("system", "Answer."), says("user", input), messageOf(first), resultFor(first, "done"))
	successor := idOf(c.try(1).complete(fields{"messages": messages}))
	for _, sender := range []client{other.try(0), other.try(1), other.try(2), other} {
		require.Equal(t, successor, idOf(sender.complete(fields{"messages": messages})))
	}
}

func aSuccessorIsForItsPredecessorsUser(t *testing.T, c, other client) {
	const input = "call transfer #user left out"
	first := c.complete(fields{"messages": asks(input), "tools": functions("transfer"), "user": "ann"})
	messages := list(says("user", input), messageOf(first), resultFor(first, "done"))
	handoff := fields{"messages": slices.Concat(list(says("system", "Linger.")), messages), "stream": true}
	successor := runOf(c.stream("POST chat/completions", handoff).until("Before ")[0])
	next := other.complete(fields{"messages": append(messages, says("user", "stop")), "user": "ann"})
	require.Contains(t, content(next), "<support__get_ticket>")
	require.Equal(t, cancelled, c.getRun(successor).GetState())
	require.Equal(t, "ann", c.getRun(successor).GetUser())
}

func aRunHasOneSuccessor(t *testing.T, c, other client) {
	items := list(says("user", "call weather transfer #only one"))
	for range 2 {
		call := c.respond(fields{"input": items, "tools": functions("weather", "transfer")}).Get("output.0")
		items = append(items, call.Value(), outputFor(call, "done"))
	}
	c.respond(fields{"input": items, "instructions": "Answer."})
	for _, body := range []fields{
		{"input": items, "instructions": "Answer.", "store": false},
		{"input": items[:3], "instructions": "Answer."}, // from the run's earlier wait
	} {
		require.Equal(t, "already_continued", other.refused(409, "input", "POST responses", body).Get("code").Str)
	}
}

func aSuccessorsApprovedCallIsAwaited(t *testing.T, c, other client) {
	const input, payment = "call transfer #pays later", "Continue from the results above."
	first := c.complete(fields{"messages": asks(input), "tools": functions("transfer")})
	messages := list(says("user", input), messageOf(first), resultFor(first, "done"))
	successor := c.complete(fields{"model": "dated", "messages": messages})
	c.approve(c.run(successor))
	<-c.model.gate("paying " + payment)
	// Nothing shows that the request has begun to wait. One that does not wait cancels the run within this time.
	time.AfterFunc(500*time.Millisecond, func() { close(c.model.gate(payment)) })
	// The conversation goes back to its first agent.
	next := other.complete(fields{"messages": append(messages, messageOf(successor), says("user", "done yet?"))})
	require.Contains(t, content(next), "paid|")
	require.Equal(t, runnelv1.RunState_RUN_STATE_SUCCEEDED, c.run(successor).GetState())
}
