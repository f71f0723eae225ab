// Package model is the one streaming interface to language models. Each wire protocol has a
// folder of its own; nothing here knows of runs or MCP.
//
// A [Provider] makes one attempt. Whether and when to try again is the caller's choice, guided by
// [Error], because only the caller can void the text that a failed attempt has already streamed. (A request
// that is rejected for a setting streams nothing, so that is mended within the attempt.)
package model

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// Provider streams one model turn.
type Provider interface {
	// Stream calls emit for each piece of text as it arrives, on the calling goroutine, and returns
	// the whole turn. It succeeds only if the provider ended the turn properly. Any other failure
	// than ctx ending is an *Error.
	Stream(ctx context.Context, req *Request, emit func(Delta)) (*Response, error)

	// Omitted lists the tools that Stream leaves out, because their schemas cannot be adapted or
	// there are more than the provider takes. The result is cached in the toolset: do not change it.
	Omitted(tools *Toolset) []Omission
}

// Engine is a harness, such as Claude Code, that acts as the [Provider] of one run. Its turn ends when the
// harness calls tools or has its answer, and the next request brings it the results. So its calls take the
// same path as any model's. Stream may also fail with an *agent.Failure, when the harness itself is at fault.
type Engine interface {
	Provider
	// Close stops the harness and frees its place on the worker.
	Close()
}

// WindowReporter is a [Provider] that can ask its server for a model's context window.
type WindowReporter interface {
	// Window returns the most tokens that the model takes, or 0 if that is not known.
	Window(ctx context.Context, model string) int
}

// Router is a [Provider] whose models speak different protocols, and so do not all take the same tools.
type Router interface {
	// Route returns the provider whose Omitted holds for a model.
	Route(model string) Provider
}

// Omitted lists the tools of a request that a provider leaves out.
func Omitted(p Provider, req *Request) []Omission {
	if router, ok := p.(Router); ok {
		p = router.Route(req.Model)
	}
	return p.Omitted(req.Tools)
}

// Request is the input of one turn. Providers do not change it.
type Request struct {
	Model    string // as the provider names it
	System   string
	Messages []Message
	Tools    *Toolset // nil offers none

	MaxTokens    int      // 0 leaves the limit to the provider, or to a generous default where one is required
	Temperature  *float64 // nil is not sent
	Reasoning    string   // "", "off", "minimal", "low", "medium", "high", "xhigh" or "max"
	OutputSchema []byte   // JSON Schema for the answer; the caller still validates
	CacheKey     string   // groups requests that share a prefix
	Extra        []byte   // a JSON object that is merged into the body; the caller has checked its fields

	Quirks Quirks // set on the way to an adapter, not by the caller
}

// ServiceTier returns the tier that a request asks for in its extra fields, or "".
func (r *Request) ServiceTier() string {
	tier := cmp.Or(gjson.GetBytes(r.Extra, "service_tier").Str, gjson.GetBytes(r.Extra, "serviceTier").Str,
		gjson.GetBytes(r.Extra, "serviceTier.type").Str)
	if tier == "fast" { // OpenAI's other word for it
		return "priority"
	}
	return strings.ToLower(tier)
}

// Role says who a message is from.
type Role uint8

// The roles. System text is not a message: see [Request].
const (
	User Role = iota + 1
	Assistant
	ToolResult
)

// Message is one entry of a conversation. Every call of an assistant message is answered by one
// ToolResult message, in order, directly after it.
type Message struct {
	Role  Role
	Text  string
	Media []Media // User and ToolResult

	Calls []Call // Assistant
	// Native is the Response.Native that produced an assistant message. The caller leaves it out
	// unless the provider, the model and everything before the message are as they were then.
	Native []byte
	// Unbound holds it instead when Native is left out. An adapter takes from it only what no
	// signature ties to the provider or to what came before.
	Unbound []byte

	CallID  string // ToolResult: the Call.ID answered
	Name    string // ToolResult: the Call.Name answered
	IsError bool   // ToolResult
}

// Media is an image, a PDF or a sound. One that a provider cannot take is named in text instead.
type Media struct {
	Type string // IANA media type
	Name string
	Data []byte
}

// Call is a model's request for a tool.
type Call struct {
	ID        string // the provider's; made up if it gave none
	Name      string // the tool's real name, not its alias
	Arguments string // as the model wrote them, "{}" for nothing; not always valid JSON
}

// Tool is something that a model may call.
type Tool struct {
	Name        string
	Description string
	Schema      []byte // JSON Schema of the arguments
}

// Delta is a piece of a turn's text.
type Delta struct {
	Text      string
	Reasoning bool
}

// Response is a complete turn. Text equals the deltas that were not reasoning, joined.
type Response struct {
	Text   string
	Calls  []Call
	Native []byte // JSON that the adapter needs to replay the turn unchanged; nil if Text and Calls suffice
	Usage  Usage
	// Adapted has a sentence for each setting that was not sent as asked. It is shared: do not change it.
	Adapted []string
}

// Usage counts tokens alike for every provider: Input includes CacheRead and CacheWrite, and
// Output includes Reasoning.
type Usage struct {
	Input, Output, CacheRead, CacheWrite, Reasoning int64
}

// Failure is a kind of [Error].
type Failure uint8

// The kinds of failure.
const (
	Rejected    Failure = iota + 1 // the same request would fail again: a bad key, model or body, or no quota
	Transient                      // a network fault, an overload, a stall or a cut stream
	RateLimited                    // too many requests or tokens just now
	TooLong                        // the input does not fit the context window
	Truncated                      // the output limit cut the answer
	Refused                        // the model or a filter declined
)

// Error is a failed attempt. It never holds the request or its headers.
type Error struct {
	Failure Failure
	// Unavailable marks a Transient failure of the kind that an outage causes: the provider could not be
	// reached, fell silent or reported a fault of its own. A reply that makes no sense is not one.
	Unavailable bool
	// NoQuota marks a Rejected failure that is the account's: a spending cap, no credit or a daily quota.
	NoQuota bool
	// Streamed says that some of the turn had been passed on.
	Streamed bool
	// Window is the most tokens that a request may have, if a TooLong failure says so; otherwise 0.
	Window     int
	Status     int // HTTP status, if there was a reply
	Message    string
	RetryAfter time.Duration // as the provider asked; 0 if it did not
	Usage      Usage         // what the attempt cost, if known
}

func (e *Error) Error() string { return e.Message }
