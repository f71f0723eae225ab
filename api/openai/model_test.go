package openai_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

// obedientModel does what the first word of its input says. A test makes its inputs unique with a last word that
// begins with "#".
type obedientModel struct {
	asked    sync.Map // the inputs that it has had
	releases sync.Map // by input, a channel that is closed to let the answer go on
}

func (m *obedientModel) gate(input string) chan struct{} {
	gate, _ := m.releases.LoadOrStore(input, make(chan struct{}))
	return gate.(chan struct{})
}

func (m *obedientModel) reply(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
	input := c.Input()
	_, isRepeat := m.asked.LoadOrStore(input, true)
	command, _, _ := strings.Cut(input, " #")
	verb, rest, _ := strings.Cut(command, " ")
	held := func(reply modeltest.Reply) modeltest.Reply {
		reply.After = func(int) {
			select {
			case <-m.gate(input):
			case <-ctx.Done():
			}
		}
		return reply
	}
	switch {
	case verb == "call" || verb == "together":
		return callTools(c, strings.Fields(rest), verb == "together")
	case verb == "linger" && len(c.Results()) == len(strings.Fields(rest)):
		return held(modeltest.Say("Before ", "after."))
	case verb == "linger":
		return callTools(c, strings.Fields(rest), false)
	case strings.Contains(input, "#tools"):
		return modeltest.Say(fmt.Sprint(len(c.Tools), " tools"))
	case strings.HasPrefix(input, "Continue") && c.System == "Hand over.":
		return modeltest.Call("transfer", "{}")
	case strings.HasPrefix(input, "Continue") && c.System == "Linger." && len(c.Results()) == 0:
		return callTools(c, []string{"support__get_ticket"}, false)
	case strings.HasPrefix(input, "Continue") && strings.Contains(recite(c), "#pays later"):
		return callTools(c, []string{"old__pay"}, false)
	case verb == "hold", strings.HasPrefix(input, "Continue") && c.System == "Linger.":
		return held(modeltest.Say("Before ", "after."))
	case verb == "void" && !isRepeat:
		return held(modeltest.Say("Never ").Ending(modeltest.Cut))
	case verb == "void":
		return modeltest.Say("Second ", "try.").Thinking("Once more.")
	case verb == "fail":
		return modeltest.Fail(http.StatusBadRequest, "not today")
	case verb == "ramble":
		return modeltest.Say("On and ").Ending(modeltest.Truncated)
	case verb == "json":
		return modeltest.Say("Not JSON.")
	case strings.Contains(input, "JSON Schema"):
		return modeltest.Say("```json\n", `{"days":2}`, "\n```")
	}
	return modeltest.Say(recite(c))
}

// callTools calls the tools one by one or all at once, and then says their results.
func callTools(c modeltest.Conversation, tools []string, together bool) (reply modeltest.Reply) {
	var results []string
	for _, result := range c.Results() {
		results = append(results, result.Text)
	}
	if len(results) == len(tools) {
		return modeltest.Say("Got ", strings.Join(results, " and "))
	}
	for _, tool := range tools[len(results):] {
		arguments := map[string]any{
			"support__get_ticket": fields{"ticket_id": "T-100"},
			"support__save_note":  fields{"ticket_id": "T-100", "note": c.Input(), "operation_id": c.Input()},
			"old__pay":            fields{"input": c.Input()},
			"agent__dated":        fields{"input": "call old__pay #child of " + c.Input()},
			"agent__desk":         fields{"input": "call support__save_note #child of " + c.Input()},
		}[tool]
		reply = reply.Call(tool, toJSON(cmp.Or(arguments, any(&fields{"city": "Oslo"}))))
		if !together {
			break
		}
	}
	return reply
}

// recite returns all that the model has been told.
func recite(c modeltest.Conversation) string {
	var parts []string
	if c.System != "" {
		parts = append(parts, "system: "+c.System)
	}
	for _, message := range c.Messages {
		text := message.Text
		for _, call := range message.Calls {
			text += "<" + call.Name + ">"
		}
		for _, media := range message.Media {
			text += "<" + media.Type + ">"
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, "|")
}
