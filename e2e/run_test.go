package e2e_test

import (
	"context"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestOneShotNeedsNoFileAndNoRedis(t *testing.T) {
	t.Parallel()
	model := modeltest.Start(t, echo)
	p := e2etest.New(t, "").With("PATH=", "OPENAI_BASE_URL="+model.URL, "OPENAI_API_KEY=test-key")
	require.Equal(t, "two words\n", p.Run("run", "--model", "openai/x", "two", "words").OK())
	require.Equal(t, "piped\n", p.Pipe("\ufeffpiped\n", "run", "--provider", "openai", "--model", "x").OK())
	require.Equal(t, "Review\n\n\x1b[1m{{diff}}\n", p.Pipe("\x1b[1m{{diff}}", "run", "-m", "openai/x", "Review").OK())
	require.Equal(t, "é\n", p.Pipe("\xff\xfe\xe9\x00", "run", "-m", "openai/x").OK())
	left, err := os.ReadDir(p.Dir)
	require.NoError(t, err)
	require.Empty(t, left)

	p.Run("run", "Hi").Fails(1, "--model")
	p.Run("run", "-m", "openai/x").Fails(2, "no prompt")
	p.Run("run", "-m", "opnai/x", "Hi").Fails(1, `did you mean "openai"`)
	p.Run("run", "-m", "openai/x", "--var", "novalue", "Hi").Fails(2, "KEY=VALUE")
	p.Run("run", "-m", "openai/x", "--attach", "absent.png", "Hi").Fails(1, "--attach", "absent.png")
	p.Pipe("\x89PNG", "run", "-m", "openai/x").Fails(2, "not UTF-8", "--attach")
	p.Pipe(strings.Repeat("x", 1<<20+1), "run", "-m", "openai/x").Fails(1, "limit of 1 MiB")
	require.Len(t, model.Requests(), 4)
}

func TestOneShotTracesAndConnectsOnlyWhatItUses(t *testing.T) {
	t.Parallel()
	remark := getTicket
	remark.Chunks = []string{"Let me look."}
	d := newDesk(t, modeltest.Steps(remark, modeltest.Say("It ships.")))
	d.addServer("unused: {command: touch, args: [started], env: {KEY: '${NOT_SET}'}}")
	d.addServer("flaky: {command: 'false', optional: true}")
	d.edit(`["*"]`, "[desk, flaky]")

	result := d.Run("run", "--trace", "When?")
	require.Equal(t, "It ships.\n", result.OK())
	require.Contains(t, result.Stderr, `desk__get_ticket {"ticket_id":"T-100"}`)
	require.Regexp(t, `succeeded in [\d.]+.?s: .*My parcel has not arrived`, result.Stderr)
	require.Contains(t, result.Stderr, "server omitted (flaky)")
	require.NoFileExists(t, d.Dir+"/started")

	require.Equal(t, "Let me look.\nIt ships.\n", d.Run("run", "--stream", "When?").OK())
	run := runsIn(t, d.Run("run", "--json", "--label", "a=b,c", "--user", "ann", "When?"))[0]
	require.Equal(t, []string{"It ships.", "b,c", "ann"}, []string{
		run.GetOutput(), run.GetLabels()["a"], run.GetUser(),
	})
	require.Len(t, run.GetToolCalls(), 1)
	events := e2etest.Decode[runnelv1.Event](t, d.Run("run", "--json", "--stream", "When?").OK())
	require.Equal(t, "It ships.", events[len(events)-1].GetRunFinished().GetOutput())

	d.Run("run", "--max-steps", "1", "When?").Fails(1, "the run failed")
	d.Run("run", "--max-steps", "5000", "--timeout", "200h", "When?").OK()
	d.Run("run", "--budget-tokens", "1", "When?").Fails(1, "spent its budget")
	d.Run("run", "--tools", "!desk__get_order", "When?").OK()
	requests := d.model.Requests()
	require.Equal(t, []string{"desk__get_ticket", "desk__save_note"}, requests[len(requests)-1].ToolNames())
}

func TestAttachmentsAndOutputSchema(t *testing.T) {
	t.Parallel()
	d := newDesk(t, modeltest.Sequence(modeltest.Say(`{"n":"wrong"}`), modeltest.Say(`{"n":9007199254740993}`)))
	d.Write("schema.json", `{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}`)
	d.Write("picture", "\x89PNG\r\n\x1a\n\x00\x00")
	d.Write("notes.ts", "BMW: const answer = 42")
	d.Write("archive", "PK\x03\x04\x00\xff")
	result := d.Run("run", "--output-schema", "schema.json", "--attach", "picture", "--attach", "notes.ts", "Count")
	require.Equal(t, `{"n":9007199254740993}`+"\n", result.OK())
	require.Contains(t, result.Stderr, "output repair")
	sent := string(d.model.Requests()[0].Body)
	require.Contains(t, sent, "data:image/png;base64,")
	require.Contains(t, sent, "const answer = 42")
	d.Run("run", "--output-schema", "archive", "Count").Fails(2, "--output-schema: archive is not UTF-8")
	d.Run("run", "--attach", "archive", "Count").Fails(1, "archive is not an image, a PDF or UTF-8 text")
}

func TestFailedRunPrintsNoAnswer(t *testing.T) {
	t.Parallel()
	d := newDesk(t, modeltest.Steps(modeltest.Say("Half an ans").Ending(modeltest.Truncated)))
	result := d.Run("run", "Hi")
	result.Fails(1, "the run failed")
	require.Empty(t, result.Stdout)
	result = d.Run("run", "--json", "Hi")
	result.Fails(1)
	require.Equal(t, runnelv1.RunState_RUN_STATE_FAILED, e2etest.Decode[runnelv1.Run](t, result.Stdout)[0].GetState())
}

func TestOneShotWithoutTerminalDenies(t *testing.T) {
	t.Parallel()
	d := newDesk(t, reporting(saveNote))
	result := d.Pipe("y\n", "run", "Note it")
	require.Contains(t, result.OK(), "nobody is there")
	require.Contains(t, result.Stderr, "desk__save_note was denied")
	require.Empty(t, d.Notes())
}

func TestInterruptedOneShotLeavesNoChild(t *testing.T) {
	t.Parallel()
	gate := newGate()
	d := newDesk(t, gate.pausing(modeltest.Steps(modeltest.Say("Never ", "finished"))))
	d.addServer("child: " + stdioDesk())
	process := d.Start("run", "Hi")
	<-gate.reached
	family := process.Descendants()
	require.NotEmpty(t, family)
	process.Signal(syscall.SIGINT)
	result := process.Wait()
	result.Fails(130)
	require.Empty(t, result.Stdout+result.Stderr)
	require.Empty(t, e2etest.Survivors(t, family))
}

func TestInterruptOnlyDetaches(t *testing.T) {
	t.Parallel()
	gate := newGate()
	d := newDesk(t, gate.pausing(modeltest.Steps(modeltest.Say("It ", "went on."))))
	server := d.serve()
	process := d.Start("run", "--server", server.Addr, "--stream", "Hi")
	process.Stdout.Await("It ")
	process.Signal(syscall.SIGINT)
	comeBack := process.Stderr.Await(`runnel (runs watch .*)\n`)[1]
	process.Wait().Fails(130)
	gate.open()
	require.Equal(t, "It went on.\n", d.Run(strings.Fields(comeBack)...).OK())
}

func TestRunResumesAcrossFrontendRestarts(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t).URL()
	gate := newGate()
	d := newDesk(t, gate.pausing(modeltest.Steps(modeltest.Say("Before, ", "during ", "and after."))))
	api := d.Serve("--role", "api", "--redis", redis)
	d.Serve("--role", "worker", "--redis", redis)
	patient := api.Client().Start("run", "--stream", "Hi")
	patient.Stdout.Await("Before, ")
	hasty := api.Client().Start("run", "--stream", "--retry-for", "1ms", "Hi")
	hasty.Stdout.Await("Before, ")

	api.Stop().OK()
	hasty.Wait().Fails(3, "The run goes on", "runnel runs watch run_")
	api.Restart()
	api.Kill()
	gate.open()
	api.Restart()
	require.Equal(t, "Before, during and after.\n", patient.Wait().OK())
	require.Len(t, d.model.Requests(), 2)
}

func TestLostAcknowledgementMakesOneRun(t *testing.T) {
	t.Parallel()
	d := newDesk(t, echo)
	server := d.serve()
	proxy := testkit.Proxy(t, server.Addr)
	for i, mode := range []string{"--detach", "--trace"} {
		dropped := proxy.DropReplyTo("the prompt")
		result := d.Run("run", "--server", proxy.Addr, "--agent", "support", mode, "the prompt")
		result.OK()
		<-dropped
		require.Len(t, runsIn(t, server.Run("runs", "list", "--json")), i+1)
	}
}

// brokenOnce is a model whose first turn is cut after its text has gone out.
func brokenOnce(gate *gate, text string) modeltest.Script {
	return gate.pausing(modeltest.Sequence(modeltest.Say(text, "").Ending(modeltest.Cut), modeltest.Say("Right.")))
}

func TestVoidedTextNeverReachesAPipe(t *testing.T) {
	t.Parallel()
	gate := newGate()
	server := newDesk(t, brokenOnce(gate, "Wrong.")).serve()
	process := server.Client().Start("run", "--request-id", "r", "Hi")
	streaming := server.Client().Start("run", "--request-id", "r", "--stream", "Hi")
	streaming.Stdout.Await("Wrong.")
	gate.open()
	require.Equal(t, "Right.\n", process.Wait().OK())
	require.Equal(t, "Wrong.\nRight.\n", streaming.Wait().OK())
	require.Contains(t, streaming.Stderr.String(), "Disregard")
}

const routingChain = `{"id": "router", "tasks": [
  {"id": "sort", "handler": "route", "system_instruction": "Pick a label.",
   "transition": {"branches": [{"operator": "equals", "when": "billing", "goto": "reply"},
                               {"operator": "default", "goto": "reply"}]}},
  {"id": "reply", "handler": "chat_completion", "system_instruction": "Sign as {{var:name}}."}]}`

func routing(_ context.Context, c modeltest.Conversation) modeltest.Reply {
	if strings.Contains(c.System, "Pick a label") {
		return modeltest.Say("billing")
	}
	return modeltest.Say(c.System)
}

func TestChainPrintsOnlyItsOutput(t *testing.T) {
	t.Parallel()
	d := newDesk(t, routing)
	d.Write("router.json", routingChain)
	args := []string{
		"run", "--chain", "router.json", "--model", "local/test", "--var", `name=Kim, "the boss"`, "Refund?",
	}
	require.Equal(t, "Sign as Kim, \"the boss\".\n", d.Run(args...).OK())
	require.Equal(t, "billing\r\x1b[JSign as Kim, \"the boss\".\r\n", d.Terminal(args...).Wait().OK())
	d.Run(append(args, "--server", d.FreeAddr())...).Fails(2, "--chain is for runs without a server")
}
