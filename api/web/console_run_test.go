//go:build interop

package web_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

// stories is the model of testdata/console/run.mjs, which picks one by the run's input.
func stories(gate <-chan struct{}) modeltest.Script {
	broken := modeltest.Sequence(modeltest.Say("Words that are voided.").Ending(modeltest.Cut),
		modeltest.Call("support__save_note", noteArguments))
	return func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		var steps []modeltest.Reply
		switch input, _, _ := strings.Cut(c.Input(), " "); input {
		case "Pass":
			return team(ctx, c)
		case "Stream":
			// The tool's error quotes this ID, so the markup reaches the page in a result too.
			const markup = `{"ticket_id":"<script>window.pwned=1</script><img src=x onerror=alert(1)>"}`
			paced := modeltest.Say("One, ", "two, ", "three.").Thinking("Counting.").Call("support__get_ticket", markup)
			paced.After = func(i int) {
				if i < 2 {
					select {
					case <-gate:
					case <-ctx.Done():
					}
				}
			}
			if len(c.Results()) == 1 {
				return broken(ctx, c)
			}
			steps = append(steps, paced, modeltest.Say("All done."))
		case "Ask":
			steps = append(steps,
				modeltest.Call("lookup", "{\"n\": 9007199254740993,  \"n\": 1.0, \"to\": \"a\u202eb\"}"),
				modeltest.Say("Thanks."))
		case "Long":
			steps = append(steps,
				modeltest.Call("support__save_note",
					`{"operation_id":"n-2","ticket_id":"T-100","note":"`+strings.Repeat("word ", 1000)+`THE END"}`))
		case "Huge":
			turn := modeltest.Say("Another hundred.")
			for i := range 100 {
				turn = turn.Call("support__get_ticket", fmt.Sprintf(`{"ticket_id":"T-%d"}`, 100+i*len(c.Results())))
			}
			if len(c.Results()) < 5000 {
				return turn
			}
			steps = append(steps, modeltest.Say("That was all of them."))
		case "Fail":
			steps = append(steps, modeltest.Fail(400, "The request was not understood."))
		case "When":
			steps = append(steps,
				modeltest.Call("support__get_ticket", `{"ticket_id":"T-100"}`).
					Thinking("The ticket should name the order."),
				modeltest.Say("The ticket is about order O-100. I will record that the customer has asked.").
					Call("support__save_note", noteArguments),
				modeltest.Say("The note is saved."))
		default:
			return support(ctx, c)
		}
		reply := modeltest.Steps(steps...)(ctx, c)
		reply.Usage = model.Usage{Input: int64(640 + 180*len(c.Results())), Output: int64(38 + 23*len(c.Results()))}
		return reply
	}
}

func TestInteropConsoleRun(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{}, 2)
	key, yaml := withKey("admin")
	const tireless = "  tireless: {model: local/scripted, tools: [support], max_steps: 60}\n"
	s := start(t, stories(gate), tireless+teamAgents+yaml)
	s.browse(t, "run", key, controls{"next-chunk": func() { gate <- struct{}{} }})
	require.Len(t, s.desk.Notes(), 2, "the approved note and the edited one were saved, and the long one was not")
	require.Equal(t, "In my own words", s.desk.Notes()[1].Note)
}
