package agent

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// ModelRequest is the request for a run's next turn, in a form that suits any of the models that may answer it.
type ModelRequest struct {
	Models []string // as "provider/model": the one to use, then its fallbacks
	Retry  Retry
	Tokens int // an estimate of the input

	machine  *Machine
	common   model.Request // the fields that are the same for every model
	offer    *offer
	messages []*message // after any trimming
	// binding is the hash of the latest request that was built. See [renderMessages].
	binding uint64
}

var errNoModel = errors.New("it names no model: set the agent's model, or pass --model provider/model")

// model returns the run's model as "provider/model": the one that its request chose, or else the agent's.
func (r *Record) model(definition *Definition) string {
	return cmp.Or(r.Origin.GetRequest().GetModel(), definition.Model)
}

// modelStep returns the step that sends a model request. If the request would exceed the agent's token limit, the
// step trims the conversation or fails the task instead.
func (m *Machine) modelStep() Step {
	task := m.work.task
	request, err := m.newModelRequest()
	if err != nil {
		return Step{Append: m.Close(Failf(runnelv1.EndReason_END_REASON_CONFIGURATION, "task %q: %v", task.id, err))}
	}
	limit := m.plan.Definition.TokenLimit
	if limit <= 0 || request.Tokens <= limit {
		return Step{Model: request}
	}
	// Trimming to below the limit leaves room for the next few turns.
	if trim := request.shrink(limit*3/4, limit, task.trimsOwnTurns); trim != nil {
		return Step{Append: []*Entry{trim}}
	}
	return Step{Append: m.Fail(Failf(runnelv1.EndReason_END_REASON_CONTEXT_TOO_LONG,
		"the input is about %d tokens, over the chain's token_limit of %d", request.Tokens, limit))}
}

func (m *Machine) newModelRequest() (*ModelRequest, error) {
	prompt, err := m.flow.prompt()
	if err != nil {
		return nil, err
	}
	maxTokens, err := parseMaxTokens(prompt.maxTokens)
	if err != nil {
		return nil, err
	}
	task := m.work.task
	offer := m.tools.offer(task)
	request := &ModelRequest{
		Models:   withFallbacks(prompt.models, m.plan.Definition.Fallbacks),
		Retry:    task.retry,
		machine:  m,
		offer:    offer,
		messages: m.window.messages(m.work.conversation),
		common: model.Request{
			System:      m.systemPrompt(prompt, offer),
			Tools:       offer.toolset,
			Temperature: task.temperature,
			Reasoning:   ReasoningLevel(prompt.reasoning),
			MaxTokens:   maxTokens,
			CacheKey:    cmp.Or(m.Origin.GetBatchId(), m.Agent()),
		},
	}
	if m.schemaApplies() {
		request.common.OutputSchema = m.output.schema.raw
	}
	request.Tokens = len(request.common.System)/bytesPerToken + offer.tokens + countTokens(request.messages)
	return request, nil
}

func parseMaxTokens(text string) (int, error) {
	if text == "" {
		return 0, nil
	}
	count, err := strconv.Atoi(text)
	if err != nil || count < 0 {
		return 0, fmt.Errorf("max_tokens is %q, not a count", text)
	}
	return count, nil
}

// withFallbacks returns models followed by the fallbacks that are not among them. It does not change models.
func withFallbacks(models, fallbacks []string) []string {
	models = slices.Clip(models)
	for _, ref := range fallbacks {
		if !slices.Contains(models, ref) {
			models = append(models, ref)
		}
	}
	return models
}

// systemPrompt joins the flow's instructions with what the model should know about the tool servers.
func (m *Machine) systemPrompt(prompt prompt, offer *offer) string {
	paragraphs := append(slices.Clip(prompt.system), offer.instructions...)
	if omitted := m.plan.Omitted; len(omitted) > 0 && prompt.usesTools {
		paragraphs = append(paragraphs, "These tool servers are unavailable just now: "+strings.Join(omitted, ", ")+".")
	}
	return strings.Join(paragraphs, "\n\n")
}

// ReasoningLevel returns the level that a task's Reasoning stands for. Chain files may write "true", "false" or
// "auto" in place of a level. An empty level leaves the choice to the model.
func ReasoningLevel(word string) string {
	switch word {
	case "true":
		return "medium"
	case "false":
		return "off"
	case "auto":
		return ""
	default:
		return word
	}
}

// Build returns the request for one of the models, which ref names as "provider/model".
func (r *ModelRequest) Build(ref string) *model.Request {
	request := r.common
	provider, name, _ := strings.Cut(ref, "/")
	request.Model = name
	extraBodies := r.machine.plan.Definition.ExtraBodies
	request.Extra = extraBodies[ref]
	if request.Extra == nil {
		request.Extra = extraBodies[provider]
	}
	// Stored turns hold hashes that began with this seed, so its formula must not change.
	seed := xxhash.Sum64String(ref) ^
		3*xxhash.Sum64String(request.System) ^
		5*r.offer.hash ^
		7*xxhash.Sum64(request.OutputSchema)
	request.Messages, r.binding = renderMessages(r.messages, seed, r.machine.readMedia)
	return &request
}

// DemandAnswer adds a demand for an answer to a request from [ModelRequest.Build], after the model has replied with
// nothing. Later requests will not contain the demand, so the native blocks of the reply cannot be replayed in them.
func (r *ModelRequest) DemandAnswer(request *model.Request) {
	request.Messages[len(request.Messages)-1].Text += "\n\n[Your last reply was empty. Give your answer now.]"
	r.binding = 0
}

// TurnFinished returns the entry for the response to the latest request that was built. The response's text must
// already have been applied, as entries from [Delta].
func (r *ModelRequest) TurnFinished(response *model.Response, charge *Charge) (*Entry, *Failure) {
	size := 0
	for _, call := range response.Calls {
		size += len(call.Name) + len(call.Arguments)
	}
	if len(response.Calls) > MaxCalls || size > MaxText {
		return nil, Failf(runnelv1.EndReason_END_REASON_MODEL_ERROR,
			"the model asked for more than %d calls, or 1 MiB of arguments, in one turn", MaxCalls)
	}

	m := r.machine
	turn := &runnelv1.TurnFinished{
		Model:     charge.Model,
		Usage:     charge.Usage,
		Estimated: charge.Estimated,
		Task:      m.work.task.name,
	}
	entry := turnEntry(turn)
	entry.OutsideConversation = !m.work.conversation.inSession
	if len(response.Native) > 0 {
		entry.Payload = response.Native
		entry.Binding = r.binding
	}
	for i, call := range response.Calls {
		name := ToolName(call.Name)
		arguments := unwrapArguments(call.Arguments, r.offer.byName[name])
		turn.ToolCalls = append(turn.ToolCalls, m.newCall(i, name, arguments))
		entry.ProviderCallIds = append(entry.ProviderCallIds, call.ID)
	}
	return entry, nil
}

// directTurn returns the entry that requests a direct call. It is a turn without a model, so that the call takes the
// same path as a model's call.
func (m *Machine) directTurn(call *directCall) *Entry {
	entry := turnEntry(&runnelv1.TurnFinished{
		Task:      m.work.task.name,
		ToolCalls: []*runnelv1.ToolCall{m.newCall(0, call.tool, call.arguments)},
	})
	entry.OutsideConversation = true
	return entry
}

func turnEntry(turn *runnelv1.TurnFinished) *Entry {
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_TurnFinished{TurnFinished: turn}}}
}
