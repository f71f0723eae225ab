package agent

import "time"

// This file has the tasks of a [Definition]. Plans store them as JSON, so their tags must not change.

// Handler is what a task does.
type Handler string

// The handlers.
const (
	Chat           Handler = "chat_completion"    // continues a conversation with a model, which may call tools
	RunTools       Handler = "execute_tool_calls" // runs the calls of a conversation's last turn
	DirectTool     Handler = "tool"               // calls one tool, without a model
	Route          Handler = "route"              // has a model pick one of the task's branches
	Noop           Handler = "noop"               // passes its input on
	RaiseError     Handler = "raise_error"        // fails, with its input as the message
	PromptToString Handler = "prompt_to_string"   // sends its input to a model, and gives the answer
	PromptToInt    Handler = "prompt_to_int"      // the same, but gives the first whole number in the answer
)

// The fixed outcomes, which are the texts that a task's branches compare. Other handlers give their answer as the
// outcome. Package chainfile turns older spellings into these.
const (
	OnToolCall      = "tool_call"      // Chat: the model called tools
	OnExecuted      = "executed"       // Chat: the model called no tool
	OnToolsExecuted = "tools_executed" // RunTools, and DirectTool without an output template
	OnNoCalls       = "no_calls_found" // RunTools: the last turn has no calls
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
	Shift       bool     `json:"shift,omitempty"` // at TokenLimit, drop the oldest turns and go on
	Retry       Retry    `json:"retry,omitzero"`

	// Tools are those that a Chat task offers. On a RunTools task, a list narrows what may run.
	Tools       Selector `json:"tools,omitzero"`
	CallerTools bool     `json:"caller_tools,omitempty"` // also offer the request's caller tools

	Tool   string            `json:"tool,omitempty"` // DirectTool: "server__tool"
	Args   map[string]string `json:"args,omitempty"`
	Output string            `json:"output,omitempty"` // DirectTool: a template over the result

	Timeout   time.Duration `json:"timeout,omitempty"` // for each attempt
	Retries   int           `json:"retries,omitempty"`
	OnFailure string        `json:"on_failure,omitempty"`
	// Branches are tried in order, and the first default branch is taken if no other matches. Without branches, the
	// chain ends here. If a Chat task has no branch for a turn with calls, it runs the calls by itself.
	Branches []Branch `json:"branches,omitempty"`
}

// Operator is how a branch compares a task's outcome with its When.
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

// Compose merges a variable into a task's output when a branch is taken.
type Compose struct {
	With     string `json:"with"`
	Strategy string `json:"strategy,omitempty"` // if empty, it depends on the kinds of the two values
}

// The strategies of [Compose].
const (
	Override       = "override"
	MergeHistories = "merge_chat_histories"
	AppendString   = "append_string_to_chat_history"
)
