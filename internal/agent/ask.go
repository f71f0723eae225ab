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

// ModelRequest is a model turn to get.
type ModelRequest struct {
	Models []string // "provider/model": the one to use, then its fallbacks
	Retry  Retry
	Tokens int // an estimate of the input

	m            *Machine
	request      model.Request
	offer        *offer
	conversation []*message
	binding      uint64
}

// Build returns the request for one of the models.
func (a *ModelRequest) Build(ref string) *model.Request {
	request := a.request
	provider, name, _ := strings.Cut(ref, "/")
	request.Model = name
	extra := a.m.plan.Definition.ExtraBodies
	request.Extra = extra[ref]
	if request.Extra == nil {
		request.Extra = extra[provider]
	}
	seed := xxhash.Sum64String(ref) ^ 3*xxhash.Sum64String(request.System) ^ 5*a.offer.hash ^ 7*xxhash.Sum64(
		request.OutputSchema)
	request.Messages, a.binding = render(a.conversation, seed, a.m.readMedia)
	return &request
}

// DemandAnswer adds, to the latest Request, a demand for an answer. The conversation does not keep it, so the
// turn that follows is bound to nothing.
func (a *ModelRequest) DemandAnswer(request *model.Request) {
	request.Messages[len(request.Messages)-1].Text += "\n\n[Your last reply was empty. Give your answer now.]"
	a.binding = 0
}

// TurnFinished returns the entry for the response to the latest Request. Its text must already have
// been applied as deltas.
func (a *ModelRequest) TurnFinished(ref string, response *model.Response, usage *runnelv1.Usage) (*Entry, *Failure) {
	m := a.m
	entry := m.turn(ref, usage)
	entry.OutsideConversation = m.task.Handler != Chat || !m.input.rooted
	if len(response.Native) > 0 {
		entry.Payload, entry.Binding = response.Native, a.binding
	}
	turn, size := entry.GetEvent().GetTurnFinished(), 0
	for i, call := range response.Calls {
		name := ToolName(call.Name)
		turn.ToolCalls = append(turn.ToolCalls,
			m.newCall(i, name, unwrapArguments(call.Arguments, a.offer.tools[name])))
		entry.ProviderCallIds, size = append(entry.ProviderCallIds, call.ID), size+len(call.Name)+len(call.Arguments)
	}
	if len(response.Calls) > MaxCalls || size > MaxText {
		return nil, Failf(runnelv1.EndReason_END_REASON_MODEL_ERROR,
			"the model asked for more than %d calls, or 1 MiB of arguments, in one turn", MaxCalls)
	}
	return entry, nil
}

func (m *Machine) turn(ref string, usage *runnelv1.Usage) *Entry {
	turn := &runnelv1.TurnFinished{Model: ref, Usage: usage, Task: m.taskName()}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_TurnFinished{TurnFinished: turn}}}
}

// taskName is the current task as events show it. A plain agent's tasks have no names.
func (m *Machine) taskName() string {
	if m.plan.Definition.ChainID == "" {
		return ""
	}
	return m.task.ID
}

// newCall numbers the i-th call of the turn that is being finished.
func (m *Machine) newCall(i int, name, arguments string) *runnelv1.ToolCall {
	return &runnelv1.ToolCall{
		Id: callPrefix + strconv.Itoa(len(m.calls)+i+1), Name: name, ArgumentsJson: arguments, State: requested,
	}
}

func (m *Machine) nextAsk() Step {
	ask, err := m.newAsk()
	if err != nil {
		return Step{Append: m.Close(Failf(runnelv1.EndReason_END_REASON_CONFIGURATION, "task %q: %v", m.task.ID, err))}
	}
	if limit := m.plan.Definition.TokenLimit; limit > 0 && ask.Tokens > limit {
		// A session's history always gives way. The run's own steps do only if the task says so.
		if trim := ask.shrink(limit*3/4, limit, m.task.Shift); trim != nil {
			return Step{Append: []*Entry{trim}}
		}
		return Step{Append: m.Fail(Failf(runnelv1.EndReason_END_REASON_CONTEXT_TOO_LONG,
			"the input is about %d tokens, over the chain's token_limit of %d", ask.Tokens, limit))}
	}
	return Step{Model: ask}
}

func (m *Machine) runModel() string {
	return cmp.Or(m.Origin.GetRequest().GetModel(), m.plan.Definition.Model)
}

// Lists reports whether a request may pick a model.
func (d *Definition) Lists(ref string) bool {
	return ref == d.Model || slices.Contains(d.Models, ref) || slices.Contains(d.Fallbacks, ref)
}

// Reasoning levels as chains write them.
var reasoningWords = map[string]string{"true": "medium", "false": "off", "auto": ""}

// ReasoningLevel returns the level that a task's word for it means.
func ReasoningLevel(word string) string {
	if level, ok := reasoningWords[word]; ok {
		return level
	}
	return word
}

func (m *Machine) newAsk() (*ModelRequest, error) {
	t, s := m.task, &scope{m: m, task: m.task, system: true}
	ask := &ModelRequest{m: m, Retry: t.Retry, offer: m.offer(t)}
	var err error
	ask.Models, err = m.models()
	if err != nil {
		return nil, err
	}
	request := &ask.request
	request.Tools, request.Temperature = ask.offer.toolset, t.Temperature
	request.CacheKey = cmp.Or(m.Origin.GetBatchId(), m.Agent())
	request.Reasoning = ReasoningLevel(s.expand(t.reasoning))
	if limit := s.expand(t.maxTokens); limit != "" {
		request.MaxTokens, err = strconv.Atoi(limit)
		if err != nil || request.MaxTokens < 0 {
			return nil, fmt.Errorf("max_tokens is %q, not a count", limit)
		}
	}
	if m.wantsSchema() {
		request.OutputSchema = m.schema.raw
	}

	system := withSystem(s.expand(t.system), nil)
	switch t.Handler {
	case Chat:
		if len(m.input.system) > 0 {
			system = withSystem(strings.Join(system, ""), m.input.system)
		}
		ask.conversation = m.sendable(m.keptTurns(), m.droppedSteps())
	case Route:
		system = append(system,
			"Answer with exactly one of these labels and nothing else: "+strings.Join(t.labels(), ", "))
		fallthrough
	default:
		question := &message{text: m.input.text}
		if m.input.isInput {
			question = m.input.messages[0] // with its attachments
		}
		ask.conversation = []*message{question}
	}
	system = append(slices.Clip(system), m.plan.guidesFor(ask.offer)...)
	if omitted := m.plan.Omitted; len(omitted) > 0 && t.Handler == Chat {
		system = append(slices.Clip(system),
			"These tool servers are unavailable just now: "+strings.Join(omitted, ", ")+".")
	}
	request.System = strings.Join(system, "\n\n")
	ask.Tokens = len(request.System)/bytesPerToken + ask.offer.tokens + tokens(ask.conversation)
	return ask, s.err
}

func (m *Machine) models() ([]string, error) {
	t, s := m.task, &scope{m: m, task: m.task}
	first := m.runModel()
	provider, name, _ := strings.Cut(first, "/")
	if t.Provider != "" || t.Model != "" {
		provider, name = cmp.Or(s.expand(t.provider), provider), cmp.Or(s.expand(t.model), name)
		first = provider + "/" + name
	}
	if s.err != nil {
		return nil, s.err
	} else if provider == "" || name == "" {
		return nil, errors.New("it names no model: set the agent's model, or pass --model provider/model")
	}
	models := []string{first}
	for _, fallback := range t.fallbacks {
		if ref := s.expand(fallback); strings.HasPrefix(ref, "/") {
			models = append(models, provider+ref)
		} else {
			models = append(models, ref)
		}
	}
	for _, ref := range models {
		if s.caller && !m.plan.Definition.Lists(ref) {
			return nil, fmt.Errorf("a variable selects the model %q, which the agent does not list", ref)
		}
	}
	for _, ref := range m.plan.Definition.Fallbacks {
		if !slices.Contains(models, ref) {
			models = append(models, ref)
		}
	}
	return models, s.err
}
