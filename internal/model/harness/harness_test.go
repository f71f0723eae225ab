package harness_test

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/harness"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const supported = "2.1.358"

func fakeCLI(t *testing.T, version string) string {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	link := filepath.Join(t.TempDir(), "claude-"+version)
	require.NoError(t, os.Symlink(self, link))
	return link
}

// options has room for two processes, and providers of each kind at url.
func options(url, command string) harness.Options {
	return harness.Options{
		MaxProcesses: 2,
		BatchShare:   0.5,
		Commands:     map[string]string{"claude": command, "codex": command},
		Providers: map[string]providers.Config{
			"local": {
				Name: "local", Type: "anthropic", BaseURL: url, APIKey: "dummy-provider-key",
				Headers: map[string]string{"anthropic-beta": "of-the-operator"},
			},
			"openai": {Name: "openai", Type: "openai-responses", BaseURL: url},
			"chat":   {Name: "chat", Type: "openai-chat", BaseURL: url},
			"azure": {
				Name: "azure", Type: "azure", BaseURL: url,
				Models: map[string]providers.Model{"prod": {Like: "claude-opus-5"}},
			},
			"bedrock": {Name: "bedrock", Type: "bedrock", BaseURL: url},
			"vertex":  {Name: "vertex", Type: "vertex", BaseURL: url},
		},
	}
}

// desk is a list of one agent, whose default model is the first of models.
func desk(h agent.Harness, models ...string) []harness.Agent {
	return []harness.Agent{{Name: "desk", Harness: h, Model: models[0], Models: models}}
}

func TestCheck(t *testing.T) {
	t.Parallel()
	const install = "install it with `npm install -g @anthropic-ai/claude-code@" + supported
	claude := agent.Harness{Kind: "claude"}
	plain := desk(claude, "local/m")
	for name, c := range map[string]struct {
		version string
		agents  []harness.Agent
		want    []string
	}{
		"the tested version": {
			supported, desk(agent.Harness{Kind: "claude", BuiltinTools: []string{"Bash(git log *)"}}, "local/m"), nil,
		},
		"a later version": {"2.10.0", plain, nil},
		"a later one that fails": {
			"2.10.0", desk(claude, "local/crash"), []string{"version 2.10.0 does not start", "out of memory", install},
		},
		"missing but unused": {"", nil, nil},
		"missing":            {"", plain, []string{"agent desk needs Claude Code", "was not found", install}},
		"missing codex": {
			"", desk(agent.Harness{Kind: "codex"}, "openai/m"), []string{"npm install -g @openai/codex@"},
		},
		"too old":        {"2.1.99", plain, []string{"version 2.1.99 is not supported", install}},
		"the next major": {"3.0.0", plain, []string{"version 3.0.0 is not supported", install}},
		"no version":     {"unknown", plain, []string{"printed no version", install}},
		"broken":         {"broken", plain, []string{"exit status 3", "out of memory", install}},
		"another protocol": {
			supported, desk(claude, "local/m", "chat/m"),
			[]string{"needs a provider of type anthropic, and chat is of type openai-chat"},
		},
		"a deployment of Claude": {supported, desk(claude, "azure/prod"), nil},
		"any other deployment": {
			supported, desk(claude, "azure/other"), []string{"azure/other is reached by openai-responses"},
		},
		"bedrock": {supported, desk(claude, "bedrock/anthropic.claude-opus-5"), []string{"cannot run on bedrock"}},
		"vertex":  {supported, desk(claude, "local/m", "vertex/claude-opus-5"), []string{"cannot run on vertex"}},
		"an unknown tool": {
			supported, desk(agent.Harness{Kind: "claude", BuiltinTools: []string{"shell"}}, "local/m"),
			[]string{`no built-in tool "shell": choose among Bash, Edit, Read`},
		},
		"no such folder": {
			supported, desk(agent.Harness{Kind: "claude", Dir: "nowhere"}, "local/m"),
			[]string{"nowhere is not a folder"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			command := filepath.Join(t.TempDir(), "absent")
			if c.version != "" {
				command = fakeCLI(t, c.version)
			}
			opts := options("http://127.0.0.1:1", command)
			opts.Agents = c.agents
			err := harness.Check(t.Context(), opts)
			if c.want == nil {
				require.NoError(t, err)
			}
			for _, want := range c.want {
				require.ErrorContains(t, err, want)
			}
		})
	}
}

type fixture struct {
	*testing.T
	pool    *harness.Pool
	opts    harness.Options
	model   *modeltest.Server
	request *model.Request
}

// start prepares a request for the fake CLI, which takes the model's name as the fault to have.
func start(t *testing.T, fault string, script modeltest.Script) *fixture {
	t.Helper()
	f := &fixture{T: t, model: modeltest.Start(t, script), request: &model.Request{
		Model: fault, Messages: []model.Message{{Role: model.User, Text: "Where is it?"}},
		Tools: model.NewToolset([]model.Tool{{Name: "desk__look.up", Schema: []byte(`{"type":"object"}`)}}),
	}}
	f.opts = options(f.model.URL, fakeCLI(t, supported))
	var err error
	f.pool, err = harness.New(t.Context(), f.opts)
	require.NoError(t, err)
	return f
}

func (f *fixture) tryOpen(ctx context.Context, batch bool) (model.Engine, error) {
	engine, err := f.pool.Open(ctx, &agent.Harness{Kind: "claude"}, f.opts.Providers["local"], batch)
	if err == nil {
		f.Cleanup(engine.Close)
	}
	return engine, err
}

func (f *fixture) open() model.Engine {
	engine, err := f.tryOpen(f.Context(), false)
	require.NoError(f, err)
	return engine
}

// turn gets a turn and adds it to the request, with a result for each call.
func (f *fixture) turn(engine model.Engine) (*model.Response, error) {
	var text string
	response, err := engine.Stream(f.Context(), f.request, func(d model.Delta) { text += d.Text })
	if err != nil {
		return nil, err
	}
	require.Equal(f, text, response.Text)
	f.request.Messages = append(f.request.Messages, model.Message{
		Role:  model.Assistant,
		Text:  text,
		Calls: response.Calls,
	})
	for _, call := range response.Calls {
		f.request.Messages = append(f.request.Messages, model.Message{
			Role: model.ToolResult, CallID: call.ID, Name: call.Name, Text: "result of " + call.Arguments,
		})
	}
	return response, nil
}

// homes lists the homes of the processes that have reached the model.
func (f *fixture) homes() (homes []string) {
	for _, request := range f.model.Requests() {
		if home := request.Header.Get("X-Home"); len(homes) == 0 || home != homes[len(homes)-1] {
			homes = append(homes, home)
		}
	}
	return homes
}

func TestModelAlwaysGetsTheLoggedResults(t *testing.T) {
	t.Parallel()
	const exact = `{"n": 9007199254740993}`
	for name, c := range map[string]struct {
		fault, tool string
		between     func(*fixture, *model.Engine)
		processes   int
	}{
		"one process":       {processes: 1},
		"a refused call":    {tool: "desk__excluded", processes: 2},
		"an abandoned call": {fault: "impatient", processes: 2},
		"a new engine": {
			between:   func(f *fixture, e *model.Engine) { (*e).Close(); *e = f.open() },
			processes: 2,
		},
		"new instructions": {
			between:   func(f *fixture, _ *model.Engine) { f.request.System = "Be brief." },
			processes: 2,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tool := cmp.Or(c.tool, "desk__look.up")
			f := start(t, cmp.Or(c.fault, "none"), modeltest.Steps(
				modeltest.Say("Let me ", "see.").Call("desk__look.up", exact).Call(tool, `{}`),
				modeltest.Say("Found.")))
			engine := f.open()
			first, err := f.turn(engine)
			require.NoError(t, err)
			require.Equal(t, "Let me see.", first.Text)
			require.Equal(t, []model.Call{
				{ID: first.Calls[0].ID, Name: "desk__look.up", Arguments: exact},
				{ID: first.Calls[1].ID, Name: tool, Arguments: "{}"},
			}, first.Calls)
			if c.between != nil {
				c.between(f, &engine)
			}
			second, err := f.turn(engine)
			require.NoError(t, err)
			require.Equal(t, &model.Response{Text: "Found.", Usage: model.Usage{Input: 10, Output: 5}}, second)

			requests := f.model.Requests()
			require.Len(t, requests, 2)
			results := requests[1].Results()
			require.Equal(t, []string{"result of " + exact, "result of {}"}, []string{results[0].Text, results[1].Text})
			require.Len(t, f.homes(), c.processes)
			engine.Close()
			for _, home := range f.homes() {
				require.NoDirExists(t, home)
			}
		})
	}
}

func TestKeyIsAddedOutsideTheCLI(t *testing.T) {
	t.Parallel()
	f := start(t, "none", modeltest.Steps(modeltest.Say("Hello.")))
	_, err := f.turn(f.open())
	require.NoError(t, err)
	header := f.model.Requests()[0].Header
	require.Equal(t, []string{"dummy-provider-key"}, header.Values("X-Api-Key"))
	require.Equal(t, "of-the-cli,of-the-operator", header.Get("Anthropic-Beta"))
	require.Contains(t, header.Get("X-Environment"), "ANTHROPIC_API_KEY=")
	require.NotContains(t, header.Get("X-Environment"), "dummy-provider-key")

	_, err = harness.New(t.Context(), f.opts)
	require.NoError(t, err)
	require.DirExists(t, f.homes()[0], "a starting worker leaves a home that is in use")
}

func TestProviderFailureKeepsTheProcess(t *testing.T) {
	t.Parallel()
	f := start(t, "none", modeltest.Sequence(
		modeltest.Fail(http.StatusTooManyRequests, "slow down", "Retry-After", "7"),
		modeltest.Call("desk__look.up", "{}").Ending(modeltest.Cut), modeltest.Say("Found.")))
	engine := f.open()
	var failed *model.Error
	_, err := f.turn(engine)
	require.ErrorAs(t, err, &failed)
	require.Equal(t, model.RateLimited, failed.Failure)
	require.Equal(t, 7*time.Second, failed.RetryAfter)
	_, err = f.turn(engine)
	require.ErrorAs(t, err, &failed)
	require.Equal(t, model.Transient, failed.Failure)
	response, err := f.turn(engine)
	require.NoError(t, err)
	require.Equal(t, "Found.", response.Text)
	require.Len(t, f.homes(), 1)
}

func TestMisbehavingCLIFailsItsRun(t *testing.T) {
	t.Parallel()
	for fault, want := range map[string]string{
		"crash": `^Claude Code exited before it had finished \(exit status 3\); its last lines on ` +
			`stderr:\ntrace 21\n(?s:.*)out of memory$`,
		"crash-later": `exit status 3(?s:.*)out of memory$`,
		"hang":        `hung: .* idle_timeout of 200ms`,
		"garbage":     `printed something unexpected: "Please log in first"(?s:.*)starting up$`,
		"failure":     `failed: the disk is full`,
		"silent":      `finished before the model had answered`,
		"unlocked":    `offers the tool Bash, which builtin_tools does not allow`,
		"toolless":    `did not load the agent's tools`,
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			f := start(t, fault, modeltest.Steps(modeltest.Call("desk__look.up", "{}")))
			if provider := f.opts.Providers["local"]; fault == "hang" {
				provider.IdleTimeout = 200 * time.Millisecond
				f.opts.Providers["local"] = provider
			}
			engine := f.open()
			_, err := f.turn(engine)
			if fault == "crash-later" {
				require.NoError(t, err)
				_, err = f.turn(engine)
			}
			var failure *agent.Failure
			require.ErrorAs(t, err, &failure)
			require.Equal(t, runnelv1.EndReason_END_REASON_HARNESS_ERROR, failure.Reason)
			require.Regexp(t, want, failure.Message)
		})
	}
}

func TestEachTurnOfAStepHasAReceipt(t *testing.T) {
	t.Parallel()
	f := start(t, "restless", modeltest.Sequence(
		modeltest.Say("One."), modeltest.Say("And two.").Ending(modeltest.Cut),
		modeltest.Fail(http.StatusServiceUnavailable, "busy")))
	engine := f.open()
	_, err := f.turn(engine)
	require.Error(t, err)
	receipts := engine.Receipts()
	require.Len(t, receipts, 2)
	require.Equal(t, model.Receipt{Reported: model.Usage{Input: 10, Output: 5}, Written: 4, Whole: true}, receipts[0])
	require.True(t, receipts[1].CutOff)
	require.Equal(t, len("And two."), receipts[1].Written)

	_, err = f.turn(engine)
	require.Error(t, err)
	require.Equal(t, []model.Receipt{{}}, engine.Receipts(), "a refusal, and nothing of the step before")
}

func TestCLICannotLoopForEver(t *testing.T) {
	t.Parallel()
	f := start(t, "restless", modeltest.Steps(modeltest.Say("Again.")))
	_, err := f.turn(f.open())
	var failed *model.Error
	require.ErrorAs(t, err, &failed)
	require.Equal(t, model.Rejected, failed.Failure)
	require.Len(t, f.model.Requests(), 100)
	require.Equal(t, model.Usage{Input: 1000, Output: 500}, failed.Usage)
}

func TestOpenWaitsForRoom(t *testing.T) {
	t.Parallel()
	f := start(t, "none", nil)
	full := func(batch bool) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := f.tryOpen(ctx, batch)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
	item := func() model.Engine {
		engine, err := f.tryOpen(t.Context(), true)
		require.NoError(t, err)
		return engine
	}
	first := item()
	full(true) // batches have their share, and the other place is left for callers
	second := f.open()
	full(false)
	first.Close()
	first.Close()
	third := f.open()
	full(true)

	second.Close()
	third.Close()
	f.opts.MaxProcesses = 3
	require.NoError(t, f.pool.Reload(t.Context(), f.opts))
	item()
	item()
	f.open()
	full(false)
}

func TestUnusableToolsAreReported(t *testing.T) {
	t.Parallel()
	f := start(t, "none", nil)
	engine, err := f.pool.Open(t.Context(), &agent.Harness{Kind: "codex"}, f.opts.Providers["openai"], false)
	require.NoError(t, err)
	defer engine.Close()
	plain := []byte(`{"type":"object"}`)
	omitted := engine.Omitted(model.NewToolset([]model.Tool{
		{Name: "a__b-c", Schema: plain},
		{Name: "a__b_c", Schema: plain},
		{Name: "a__d", Schema: []byte(`[`)},
	}))
	require.Len(t, omitted, 2)
	require.Equal(t, model.Omission{Tool: "a__b_c", Reason: "an earlier tool is offered under the name a__b_c"},
		omitted[0])
	require.Equal(t, "a__d", omitted[1].Tool)
}
