package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	mcpserver "github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

func TestTerminalAsksForApproval(t *testing.T) {
	t.Parallel()
	gate := newGate()
	calls := saveNote.Call("desk__save_note", `{"ticket_id":"T-100","note":"Second."}`)
	calls.Chunks = []string{"Noting", "."}
	d := newDesk(t, gate.pausing(reporting(calls)))
	terminal := d.Terminal("run", "--operation-id", "desk__save_note=mine", "Note it")
	terminal.Screen.Await("Noting")
	terminal.Type("n typed ahead\n")
	terminal.Screen.Await("typed ahead")
	gate.open()

	terminal.Screen.Await(`(?s)desk__save_note.*"note": "Called back.".*Allow it\?`)
	require.Empty(t, d.Notes())
	terminal.Type("yes but later\n")
	terminal.Screen.Await(`Allow it\?`)
	terminal.Type("y\n")
	terminal.Screen.Await(`(?s)"note": "Second.".*Allow it\?`)
	terminal.Type("n one is enough\n")
	terminal.Screen.Await("Results:.*Called back.*one is enough")
	terminal.Wait().OK()
	require.Len(t, d.Notes(), 1)
	require.Equal(t, "mine", d.Notes()[0].OperationID)
}

func TestAPromptIsWithdrawnAndNeverReplayed(t *testing.T) {
	t.Parallel()
	d := newDesk(t, reporting(saveNote))
	server := d.serve()
	first := server.Client().Terminal("run", "Note it")
	first.Screen.Await(`Allow it\?`)
	first.Type("\x03")
	id := first.Screen.Await(`runnel runs watch (\w+)`)[1]
	first.Wait().Fails(130)

	second := server.Client().Terminal("runs", "watch", id)
	second.Screen.Await(`Allow it\?`)
	server.Run("runs", "approve", id).OK()
	require.Contains(t, second.Wait().OK(), "no longer waits")
	require.NotContains(t, server.Client().Terminal("runs", "watch", id).Wait().OK(), "Allow it")
	require.Len(t, d.Notes(), 1)
}

// requestSeat is a tool that makes an input request, and returns the answer.
func requestSeat(_ context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	if answer := mcpserver.ElicitationResponse(r.Params.InputResponses, "seat"); answer != nil {
		content, err := json.Marshal(answer.Content)
		return mcp.NewToolResultText(fmt.Sprintf("%s %s", answer.Action, content)), err
	}
	return mcpserver.NewInputRequestBuilder("state").Elicit("seat", mcp.ElicitationParams{
		Message: "Where will you sit?",
		RequestedSchema: json.RawMessage(
			`{"type":"object","required":["row","side"],"properties":{"row":{"type":"integer"},
			"side":{"type":"string","enum":["aisle","window"]},
			"meal":{"type":"boolean","default":true},"wish":{"type":"string"}}}`),
	}).ToolResult(), nil
}

func TestTerminalFillsInAServersForm(t *testing.T) {
	t.Parallel()
	d := newDesk(t, reporting(modeltest.Call("extra__tool", "{}")))
	d.addServer(serveTool(t, requestSeat))
	terminal := d.Terminal("run", "Book")
	for _, step := range [][2]string{
		{`(?s)Where will you sit.*Answer it`, "y"}, {`row \(integer`, "front"}, {`row \(integer`, "12"},
		{`side \(aisle, window`, "roof"}, {`side \(`, "window"}, {`meal \(boolean; default true`, ""},
		{`wish \(string; optional`, ""},
	} {
		terminal.Screen.Await(step[0])
		terminal.Type(step[1] + "\n")
	}
	require.Contains(t, terminal.Wait().OK(), `accept {"meal":true,"row":12,"side":"window"}`)
}

func TestTerminalTakesBackVoidedText(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		strings.Repeat("界", 41) + "\nWrong.":    "Wrong.\x1b[2A\r\x1b[J[the model's turn broke off",
		strings.Repeat("line\n", 30) + "Wrong.": "Wrong.\r\n[disregard the text above",
	} {
		gate := newGate()
		terminal := newDesk(t, brokenOnce(gate, text)).With("NO_COLOR=1").Terminal("run", "Hi")
		terminal.Screen.Await("Wrong.")
		gate.open()
		screen := terminal.Wait().OK()
		require.Contains(t, screen, want)
		require.True(t, strings.HasSuffix(screen, "]\r\nRight.\r\n"), screen)
	}
}

func TestNobodyElseDrivesTheTerminal(t *testing.T) {
	t.Parallel()
	const hostile = "a\x1b]52;c;b3du\x07b\u009b2Jc\u202ed\be"
	d := newDesk(t, func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
		if len(c.Results()) == 0 {
			arguments, _ := json.Marshal(map[string]string{"ticket_id": hostile})
			return modeltest.Call("desk__get_ticket", string(arguments))
		}
		return modeltest.Say(hostile)
	})
	server := d.serve()
	id := detach(server, "--session", "s", hostile)
	for _, args := range [][]string{
		{"runs", "watch", id, "--trace"}, {"runs", "get", id}, {"runs", "get", id, "--json"}, {"runs", "list"},
		{"sessions", "messages", "s"},
	} {
		screen := server.Client().With("NO_COLOR=1").Terminal(args...).Wait().OK()
		require.Contains(t, screen, `a\u001b]52`, args)
		require.False(t, strings.ContainsAny(screen, "\x1b\x07\u009b\u202e\b"), "%v printed %q", args, screen)
	}
	require.Contains(t, server.Client().Terminal("runs", "get", id).Wait().OK(), "\x1b[1m")
	require.Equal(t, hostile+"\n", server.Run("runs", "watch", id).OK())
}

func TestAPromptIsWithdrawnAfterAnOutage(t *testing.T) {
	t.Parallel()
	server := newDesk(t, reporting(saveNote)).Serve("--redis", redistest.Start(t).URL())
	id := detach(server, "Note it")
	terminal := server.Client().Terminal("runs", "watch", id)
	terminal.Screen.Await(`Allow it\?`)
	hasty := server.Client().Start("runs", "watch", id, "--retry-for", "500ms")
	hasty.Stderr.Await("runnel runs approve")
	server.Kill()
	hasty.Wait().Fails(3) // By now the outage has outlasted several retries.
	server.Restart()
	server.Run("runs", "approve", id).OK()
	require.Contains(t, terminal.Wait().OK(), "no longer waits")
}
