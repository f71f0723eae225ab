package chainfile

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/testkit"
)

var scope = Scope{
	Servers:   []string{"files", "files.v2", "pager"},
	Providers: []string{"gemini", "ollama", "openai"},
	Tools:     agent.Selector{"*"},
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// oneTask parses a chain whose only task, "t", has the given fields.
func oneTask(fields string, scope Scope) (*agent.Definition, error) {
	return Parse([]byte(`{"tasks": [{"id": "t", `+fields+`}]}`), "c.json", scope)
}

func TestBothSpellings(t *testing.T) {
	t.Parallel()
	want := &agent.Definition{ChainID: "triage", TokenLimit: 8192, Tools: agent.Selector{"*"}, Tasks: []agent.Task{{
		ID: "rate", Handler: agent.PromptToInt, Prompt: "Rate the urgency of: {{.input}}",
		Provider: "ollama", Model: "small", Temperature: new(0.0), Timeout: 30 * time.Second, Retries: 1,
		OnFailure: "chat",
		Branches: []agent.Branch{
			{Operator: agent.Default, Goto: "chat"},
			{Operator: agent.Greater, When: "7", Goto: "page"},
			{Operator: agent.InRange, When: "-5--1", Compose: &agent.Compose{With: "input"}},
		},
	}, {
		ID: "page", Handler: agent.DirectTool, Tool: "pager__send", Args: map[string]string{"to": "on-call"},
		Print:    "Paged at {{.rate}}",
		Branches: []agent.Branch{{Operator: agent.Equals, When: agent.OnToolsExecuted, Goto: "chat"}},
	}, {
		ID: "chat", Handler: agent.Chat, System: "Help the café's staff.", InputVar: "input", Model: "{{var:model}}",
		Tools: agent.Selector{"*", "!pager", "!files__write"}, CallerTools: true, Reasoning: "low", Shift: true,
		MaxTokens: "900",
		Branches: []agent.Branch{
			{Operator: agent.EdgeAtLeast, Edge: "chat->run", When: "5"},
			{Operator: agent.Equals, When: agent.OnToolCall, Goto: "run"},
			{Operator: agent.Default},
		},
	}, {
		ID: "run", Handler: agent.RunTools,
		Branches: []agent.Branch{{Operator: agent.Equals, When: agent.OnNoop}, {Operator: agent.Default, Goto: "chat"}},
	}}}
	old := read(t, "testdata/old.json")
	renamed := strings.NewReplacer(`"hooks"`, `"tools"`, `"hook"`, `"tools"`, "hook_policies", "tools_policies",
		"tool-call", "tool_call", `"ok"`, `"tools_executed"`, "no_op", "noop", `">"`, `"gt"`).Replace(old)
	for _, text := range []string{old, renamed, "\ufeff" + strings.ReplaceAll(old, "\n", "\r\n")} {
		def, err := Parse([]byte(text), "c.json", scope)
		require.NoError(t, err)
		require.Equal(t, want, def)
	}
}

func TestToolsOfATask(t *testing.T) {
	t.Parallel()
	all := []string{"files__read", "files__write", "files.v2__write", "pager__a.b"}
	for config, want := range map[string][]string{
		`{}`:                                  nil,
		`{"hooks": []}`:                       nil,
		`{"hooks": ["!pager"]}`:               nil,
		`{"tools": ["*", "!not_configured"]}`: all,
		`{"tools": ["files.v2", "mcp__files__read"]}`:           {"files__read", "files.v2__write"},
		`{"tools": ["*"], "hide_tools": ["write", "a.b"]}`:      {"files__read"},
		`{"tools": ["*"], "hide_tools": ["files.v2.write"]}`:    {"files__read", "files__write", "pager__a.b"},
		`{"tools": ["files"], "hide_tools": ["files__write"]}`:  {"files__read"},
		`{"tools": ["files"], "hide_tools": ["files", "read"]}`: {"files__write"},
	} {
		def, err := oneTask(`"handler": "chat_completion", "execute_config": `+config, scope)
		require.NoError(t, err, config)
		got := slices.DeleteFunc(slices.Clone(all), func(tool string) bool { return !def.Tasks[0].Tools.Has(tool) })
		require.ElementsMatch(t, want, got, config)
	}
	for config, want := range map[string]agent.Selector{
		`{}`: nil, `{"tools": []}`: {"!*"}, `{"tools": ["files"]}`: {"files"},
		`{"hide_tools": ["files.write"]}`: {"*", "!files__write"},
	} {
		def, err := oneTask(`"handler": "execute_tool_calls", "execute_config": `+config, scope)
		require.NoError(t, err)
		require.Equal(t, want, def.Tasks[0].Tools, config)
	}
}

func TestPoolsAndRetries(t *testing.T) {
	t.Parallel()
	def, err := oneTask(`"handler": "chat_completion", "execute_config": {
		"model": "a", "models": ["a", "b"], "providers": ["openai", "ollama"], "think": true,
		"retry_policy": {"max_attempts": 4, "initial_backoff": 250000000, "max_backoff": "8s", "jitter": 0.2,
			"rate_limit_min_wait": "10s", "fallback_model_id": "c", "fallback_after": 2}}`, scope)
	require.NoError(t, err)
	require.Equal(t, agent.Task{
		ID: "t", Handler: agent.Chat, Provider: "openai", Model: "a",
		Fallbacks: []string{"/b", "ollama/a", "ollama/b", "/c"}, Reasoning: "true",
		Retry: agent.Retry{
			Attempts:      2,
			Backoff:       250 * time.Millisecond,
			MaxBackoff:    8 * time.Second,
			RateLimitWait: 10 * time.Second,
		},
	}, def.Tasks[0])
	require.Equal(t, "c", def.ChainID)
	require.False(t, NeedsModel(def))
	require.Equal(t, []string{"openai/a", "openai/b", "ollama/a", "ollama/b", "openai/c"}, Models(def, "gemini/run"))
}

func TestModelsThatComeFromTheRun(t *testing.T) {
	t.Parallel()
	for config, want := range map[string][]string{
		``:                                  {"gemini/run"},
		`"model": "a"`:                      {"gemini/a"},
		`"provider": "openai"`:              {"openai/run"},
		`"providers": ["gemini", "ollama"]`: {"gemini/run", "ollama/run"},
		`"provider": "openai", "model": "{{ var:model }}"`:  {"openai/run"},
		`"provider": "{{var:alt_provider}}", "model": "a"`:  {"ollama/a"},
		`"model": "{{var:mine|var:alt-model}}"`:             {"gemini/spare"},
		`"provider": "openai", "model": "{{var:mine|big}}"`: {"openai/big"},
		`"model": "{{var:mine}}"`:                           nil,
		`"provider": "{{var:mine|}}", "model": "a"`:         {"gemini/a"},
		`"provider": "openai", "model": "{{var:mine|}}"`:    {"openai/run"},
	} {
		def, err := oneTask(`"handler": "chat_completion", "execute_config": {`+config+`}`, scope)
		require.NoError(t, err)
		def.Fallbacks = []string{"ollama/spare"}
		require.Equal(t, want, Models(def, "gemini/run"), config)
	}
}

func TestComposedVariableFollowsItsOutcome(t *testing.T) {
	t.Parallel()
	def, err := oneTask(`"handler": "chat_completion", "transition": {"branches": [
		{"operator": "equals", "when": "tool-call", "goto": "u", "compose": {"with_var": "input"}}]}},
		{"id": "u", "handler": "noop", "input_var": "t_tool-call_composed"`, scope)
	require.NoError(t, err)
	require.Equal(t, "t_tool_call_composed", def.Tasks[1].InputVar)
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	const chat = `"handler": "chat_completion", `
	config := func(fields string) string { return chat + `"execute_config": {` + fields + `}` }
	branch := func(fields string) string { return chat + `"transition": {"branches": [{` + fields + `}]}` }
	refuses := func(fields, want string) {
		t.Helper()
		_, err := oneTask(fields, scope)
		require.ErrorContains(t, err, want, fields)
		require.Regexp(t, `^c\.json:1: task "t": [^\n]+$`, err.Error())
	}

	refuses(`"handler": "chat_completions"`,
		`handler: unknown handler "chat_completions" (did you mean "chat_completion"?)`)
	refuses(`"handler": "prompt_to_condition"`,
		`handler: Runnel does not run the handler "prompt_to_condition": use route`)
	refuses(`"handler": "route"`, `transition.branches: a route task needs an equals branch`)
	refuses(`"handler": "hook", "hook": {"name": "pagr"}`, `hook.name: unknown server "pagr" (did you mean "pager"?)`)
	refuses(`"handler": "tools", "tools": {"name": "pager"}`, `tools.tool_name: is required`)
	refuses(chat+`"hook": {"name": "pager"}`, `hook: only a task with the handler hook or tools`)
	refuses(chat+`"valid_conditions": {"yes": true}`, `valid_conditions: Runnel cannot enforce this`)
	refuses(chat+`"input_var": "inptu"`, `input_var: unknown variable "inptu" (did you mean "input"?)`)
	refuses(chat+`"timeout": 30`, `timeout: expected a duration`)
	refuses(chat+`"prompt_template": "{{.input | upper}}"`, `prompt_template: `)
	refuses(chat+`"transition": {"on_failure": "end"}`, `transition.on_failure: must name a task`)
	refuses(chat+`"print": ""}, {"id": "t", "handler": "noop"`, `id: another task has this id`)

	refuses(config(`"hide_tool": ["x"]`), `unknown key "hide_tool" (did you mean "hide_tools"?)`)
	refuses(config(`"hooks": ["shell"]`),
		`execute_config.hooks[0]: unknown server "shell" (choose from files, files.v2, pager)`)
	refuses(config(`"hooks": ["*", "!pagers"]`), `execute_config.hooks[1]: unknown server "pagers"`)
	refuses(config(`"hooks": ["*"], "tools": []`), `execute_config.hooks: this is the old name of tools`)
	refuses(config(`"hooks": ["*"], "hide_tools": ["file.x"]`), `execute_config.hide_tools[0]: unknown server "file"`)
	refuses(config(`"hide_tools": ["files.*"]`), `execute_config.hide_tools[0]: "*" does not work inside a name`)
	refuses(config(`"provider": "vllm"`), `execute_config.provider: unknown provider "vllm"`)
	refuses(config(`"think": "hard"`), `execute_config.think: unknown value "hard"`)
	refuses(config(`"max_tokens": "many"`), `execute_config.max_tokens: expected a whole number or a macro`)
	refuses(config(`"tools": ["*"], "tools_policies": {"files": {"_allowed_dir": "."}}`),
		`execute_config.tools_policies.files: Runnel cannot enforce this policy`)

	refuses(branch(`"operator": "default", "goto": "tt"`),
		`transition.branches[0].goto: unknown task "tt" (did you mean "t"?)`)
	refuses(branch(`"operator": "equal"`), `transition.branches[0].operator: unknown operator "equal"`)
	refuses(branch(`"operator": "equals", "when": "tool_calls"`),
		`transition.branches[0].when: unknown outcome "tool_calls" (did you mean "tool_call"?)`)
	refuses(branch(`"operator": "<", "when": "few"`), `transition.branches[0].when: expected a number`)
	refuses(branch(`"operator": "in_range", "when": "5-1"`), `transition.branches[0].when: expected a range`)
	refuses(branch(`"operator": "edge_traversed_at_least", "when": 1`),
		`transition.branches[0].edge: expected two tasks`)
	refuses(branch(`"operator": "default", "compose": {"with_var": "elsewhere"}`),
		`transition.branches[0].compose.with_var: unknown variable`)

	_, err := Parse([]byte(`{"id": "x"}`), "c.json", scope)
	require.EqualError(t, err, "c.json:1: tasks: a chain needs at least one task")
}

func TestAgentsToolsBoundTheChain(t *testing.T) {
	t.Parallel()
	narrow := scope
	narrow.Tools = agent.Selector{"pager", "!pager__send"}
	_, err := oneTask(
		`"handler": "chat_completion", "execute_config": {"tools": ["*"], "tools_policies": {"files": {"k": "v"}}}`,
		narrow)
	require.NoError(t, err, "the policy is for a server that the agent cannot reach")
	_, err = oneTask(`"handler": "hook", "hook": {"name": "pager", "tool_name": "send"}`, narrow)
	require.ErrorContains(t, err, "the agent's tools leave out pager__send")
}

func TestManual(t *testing.T) {
	t.Parallel()
	manual := read(t, "../../../docs/chains.md")
	examples := regexp.MustCompile("(?s)```json\n(.*?)```").FindAllStringSubmatch(manual, -1)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		_, err := Parse([]byte(example[1]), "example.json", scope)
		require.NoError(t, err)
	}
}

// Contenox's own chain files are not part of this repository; a copy beside it is used if there is one.
func TestCorpus(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob(filepath.Join(testkit.Root(), "..", "shared", "corpus", "chains", "*.json"))
	require.NoError(t, err)
	if len(paths) == 0 {
		t.Skip("no corpus of Contenox chains")
	}
	withShell := scope
	withShell.Servers = []string{"local_shell"}
	// Why a file is refused without a server called local_shell, and with one.
	refusals := map[string][2]string{
		"v0.2.4-chain-explore.json":       {`unknown server "local_shell"`, ""},
		"v0.2.4-chain-local-exec.json":    {`unknown server "local_shell"`, "hook.tool_name: is required"},
		"v0.5.1-chain-step-executor.json": {"", "hook_policies.local_shell: Runnel cannot enforce"},
		"v0.36.0-chain-run.json":          {"", "tools_policies.local_shell: Runnel cannot enforce"},
	}
	for _, path := range paths {
		for i, scope := range []Scope{scope, withShell} {
			if _, err := Load(path, scope); refusals[filepath.Base(path)][i] == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, refusals[filepath.Base(path)][i])
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(read(f, "testdata/old.json"))
	f.Add("tasks: [&a {id: a, handler: noop, transition: {branches: [{operator: default, goto: a}]}}, {<<: *a, id: b}]")
	f.Fuzz(func(t *testing.T, text string) {
		def, err := Parse([]byte(text), "c", scope)
		if err != nil {
			require.Regexp(t, `^c:[1-9]\d*: `, err.Error())
			return
		}
		require.NotEmpty(t, def.Tasks)
		ids := []string{""}
		for _, task := range def.Tasks {
			require.NotContains(t, ids, task.ID)
			require.NotEmpty(t, task.Handler)
			ids = append(ids, task.ID)
		}
		for _, task := range def.Tasks {
			require.Contains(t, ids, task.OnFailure)
			for _, branch := range task.Branches {
				require.Contains(t, ids, branch.Goto)
				require.NotEmpty(t, branch.Operator)
			}
		}
		_, err = json.Marshal(def)
		require.NoError(t, err)
	})
}
