package agent

import (
	"cmp"
	"encoding/json"
	"time"
)

// Definition is an agent as the operator configured it. A plain agent and a chain differ only in
// their tasks. Runs store it as JSON, so its tags are part of the store format.
type Definition struct {
	Name      string   `json:"name"`
	Model     string   `json:"model,omitempty"`     // "provider/model"
	Models    []string `json:"models,omitempty"`    // others that a request may pick
	Fallbacks []string `json:"fallbacks,omitempty"` // tried in order when the model keeps failing

	ChainID string `json:"chain_id,omitempty"` // empty for a plain agent
	Tasks   []Task `json:"tasks"`              // the first is the entry point

	Tools      Selector      `json:"tools,omitempty"` // bounds the tools of every task
	Ask        Selector      `json:"ask,omitempty"`   // tools that need approval
	DenyAsks   bool          `json:"deny_asks,omitempty"`
	AskTimeout time.Duration `json:"ask_timeout,omitempty"` // 0 waits for ever

	MaxSteps int           `json:"max_steps,omitempty"` // 0 is DefaultMaxSteps
	Timeout  time.Duration `json:"timeout,omitempty"`   // 0 is DefaultTimeout
	// For each outage; 0 is DefaultPatience, and none for a batch's item.
	Patience     time.Duration   `json:"patience,omitempty"`
	Repeats      RepeatLimits    `json:"repeats,omitzero"`
	BudgetTokens int64           `json:"budget_tokens,omitempty"`
	BudgetUSD    float64         `json:"budget_usd,omitempty"`
	TokenLimit   int             `json:"token_limit,omitempty"` // a chain's cap on each model call's input
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`

	// ExtraBodies are more fields for the requests to a "provider/model", or else to its provider.
	ExtraBodies map[string]json.RawMessage `json:"extra_bodies,omitempty"`

	Harness *Harness `json:"harness,omitempty"` // a CLI runs the loop in place of the tasks
}

// The limits of an agent that sets none.
const (
	DefaultMaxSteps = 50
	DefaultTimeout  = time.Hour
	DefaultPatience = 10 * time.Minute
)

// Limits returns how many steps a run may take, and for how long.
func (d *Definition) Limits() (steps int, timeout time.Duration) {
	return cmp.Or(d.MaxSteps, DefaultMaxSteps), cmp.Or(d.Timeout, DefaultTimeout)
}

// Harness is a coding CLI used as an agent's engine.
type Harness struct {
	Kind         string   `json:"kind"` // "claude" or "codex"
	Dir          string   `json:"dir,omitempty"`
	BuiltinTools []string `json:"builtin_tools,omitempty"`
	Sandbox      string   `json:"sandbox,omitempty"`
}

// Handler is what a task does.
type Handler string

// The handlers.
const (
	Chat           Handler = "chat_completion"
	RunTools       Handler = "execute_tool_calls"
	DirectTool     Handler = "tool"
	Route          Handler = "route"
	Noop           Handler = "noop"
	RaiseError     Handler = "raise_error"
	PromptToString Handler = "prompt_to_string"
	PromptToInt    Handler = "prompt_to_int"
)

// The values that handlers give their branches to compare. A loader turns other spellings into these.
const (
	OnToolCall      = "tool_call"      // Chat: the model asked for tools
	OnExecuted      = "executed"       // Chat: it did not
	OnToolsExecuted = "tools_executed" // RunTools, and DirectTool without an output template
	OnNoCalls       = "no_calls_found" // RunTools
	OnNoop          = "noop"           // Noop, and RunTools given no conversation
)

// Task is one node of a chain. In a chain, System, Prompt, Print, Output, Model, Provider,
// Fallbacks, Reasoning and MaxTokens may hold macros; Prompt, Print and Output are also Go templates.
type Task struct {
	ID      string  `json:"id"`
	Handler Handler `json:"handler"`

	System        string `json:"system,omitempty"`
	Prompt        string `json:"prompt,omitempty"` // replaces the input
	InputVar      string `json:"input_var,omitempty"`
	InputMaxBytes int    `json:"input_max_bytes,omitempty"`
	Print         string `json:"print,omitempty"`

	Provider    string   `json:"provider,omitempty"`  // empty is the provider of the run's model
	Model       string   `json:"model,omitempty"`     // without the provider; empty is the run's model
	Fallbacks   []string `json:"fallbacks,omitempty"` // "provider/model"; "/model" keeps the task's provider
	Temperature *float64 `json:"temperature,omitempty"`
	Reasoning   string   `json:"reasoning,omitempty"`
	MaxTokens   string   `json:"max_tokens,omitempty"`
	Shift       bool     `json:"shift,omitempty"` // trim the history to TokenLimit rather than fail
	Retry       Retry    `json:"retry,omitzero"`

	// Tools are those that a Chat task offers. On a RunTools task, a list narrows what may run.
	Tools       Selector `json:"tools,omitzero"`
	CallerTools bool     `json:"caller_tools,omitempty"` // also offer the request's own tools

	Tool   string            `json:"tool,omitempty"` // DirectTool: "server__tool"
	Args   map[string]string `json:"args,omitempty"`
	Output string            `json:"output,omitempty"` // DirectTool: a template over the result

	Timeout   time.Duration `json:"timeout,omitempty"` // for each attempt
	Retries   int           `json:"retries,omitempty"`
	OnFailure string        `json:"on_failure,omitempty"`
	// Branches are tried in order, then the first default. With none, the chain ends here. A Chat
	// task whose branches do not lead its calls anywhere runs the tool loop by itself.
	Branches []Branch `json:"branches,omitempty"`
}

// Retry says how often a failing model is tried before the next. Zero values are the defaults.
type Retry struct {
	Attempts      int           `json:"attempts,omitempty"`
	Backoff       time.Duration `json:"backoff,omitempty"`
	MaxBackoff    time.Duration `json:"max_backoff,omitempty"`
	RateLimitWait time.Duration `json:"rate_limit_wait,omitempty"` // the least to wait after a 429
}

// Operator is how a branch compares.
type Operator string

// The operators.
const (
	Default     Operator = "default"
	Equals      Operator = "equals"
	Contains    Operator = "contains"
	StartsWith  Operator = "starts_with"
	EndsWith    Operator = "ends_with"
	Greater     Operator = "gt"
	Less        Operator = "lt"
	InRange     Operator = "in_range"                // When is "min-max"
	EdgeAtLeast Operator = "edge_traversed_at_least" // Edge is "from->to"
)

// Branch leads from a task to the next.
type Branch struct {
	Operator Operator `json:"operator"`
	When     string   `json:"when,omitempty"`
	Edge     string   `json:"edge,omitempty"`
	Goto     string   `json:"goto,omitempty"` // empty ends the chain
	Compose  *Compose `json:"compose,omitempty"`
}

// Compose merges a variable into a task's output on the way out.
type Compose struct {
	With     string `json:"with"`
	Strategy string `json:"strategy,omitempty"` // empty follows the values' types
}

// The strategies of [Compose].
const (
	Override       = "override"
	MergeHistories = "merge_chat_histories"
	AppendString   = "append_string_to_chat_history"
)

// PlainTasks returns the tasks of a plain agent: chat and run tools, until the model asks for none.
// Of chat it keeps the instructions (System) and the model's settings.
func PlainTasks(chat Task) []Task {
	chat.ID, chat.Handler, chat.Tools, chat.CallerTools = "chat", Chat, Selector{"*"}, true
	chat.Branches = []Branch{{Operator: Equals, When: OnToolCall, Goto: "tools"}, {Operator: Default}}
	return []Task{chat, {ID: "tools", Handler: RunTools, Branches: []Branch{{Operator: Default, Goto: "chat"}}}}
}
