//go:build interop

package web_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

const richAnswer = "## Order O-100\n\nIt is **on its way** &amp; costs 5 \\* 3 &euro;. " +
	"See [the tracker](https://x.test/t), or [this](javascript:alert(1)).\n\n" +
	"| Item | Price |\n|---|--:|\n| Kettle | 12.00 |\n| `Lid` | 3.00 |\n\n" +
	"- [x] Packed\n- [ ] Delivered\n\n> Leave it at the door.\n\n" +
	"```sh\ncurl -s https://x.test/orders/O-100 | jq '.items[] | select(.price > 10) | .name' # <b>\n```\n\n" +
	"![A map](https://x.test/map.png) <img src=x onerror=alert(1)>"

// chatter is the model of testdata/console/chat.mjs, which picks an answer by the first word of the last message.
func chatter(gate <-chan struct{}, isMended *atomic.Bool) modeltest.Script {
	paced := func(ctx context.Context, reply modeltest.Reply, pauses int) modeltest.Reply {
		reply.After = func(i int) {
			if i < pauses {
				select {
				case <-gate:
				case <-ctx.Done():
				}
			}
		}
		return reply
	}
	var hasBroken atomic.Bool
	return func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		switch word, _, _ := strings.Cut(c.Input(), " "); word {
		case "Describe":
			return modeltest.Steps(modeltest.Call("support__get_order", `{"order_id":"O-100"}`),
				modeltest.Say(richAnswer))(ctx, c)
		case "Stream":
			if !hasBroken.Swap(true) {
				return paced(ctx, modeltest.Say("Voided words", ".").Ending(modeltest.Cut), 1)
			}
			return paced(ctx, modeltest.Say("First **bold**.\n\nOne, ", "two, *th", "ree*, ", "four."), 3)
		case "Grow":
			return paced(ctx, modeltest.Say("Start.", strings.Repeat("\n\nMore.", 30)+" Middle.",
				strings.Repeat("\n\nMore.", 30)+" End."), 2)
		case "Think":
			return paced(ctx, modeltest.Say("Let me see", "."), 1)
		case "Split":
			const task = `{"input":"Save a note"}`
			calls := modeltest.Call("agent__careful", task).Call("agent__careful", task).Call("agent__careful", task)
			return modeltest.Steps(calls, modeltest.Say("All three are done."))(ctx, c)
		case "Fail":
			if !isMended.Load() {
				return modeltest.Fail(400, "The request was not understood.")
			}
		case "Save", "Pass":
			return team(ctx, c)
		}
		return modeltest.Say("You said: " + c.Input())
	}
}

func TestInteropConsoleChat(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{}, 8)
	key, yaml := withKey("admin")
	const agents = `  choosy: {model: local/scripted, models: [local/other], tools: [support]}
  splitter: {model: local/scripted, delegates: [careful]}
  greeter: {model: local/scripted, instructions: "Greet {{var:guest-name}} as {{var:model}} in {{var:tone|var:mood|}}."}
  host: {model: local/scripted, delegates: [greeter]}
`
	var isMended atomic.Bool
	s := start(t, chatter(gate, &isMended), agents+teamAgents+yaml)
	s.browse(t, "chat", key, controls{
		"next-chunk": func() { gate <- struct{}{} },
		"mend":       func() { isMended.Store(true) },
	})
	require.Len(t, s.desk.Notes(), 1)
	require.Equal(t, "In my own words", s.desk.Notes()[0].Note)
}
