package agent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file decides whether a call may be sent. It is the only way to an intent, so hiding a tool
// from the model is never what keeps it from being called.

// Rules are the configuration now in force, which may be stricter than the run's plan. The stricter
// of the two applies to each call.
type Rules interface {
	// NeedsApproval reports whether a tool, named as in the plan, is under ask.
	NeedsApproval(tool string) bool
	// DeniesAsks reports whether whatever needs an answer is denied at once.
	DeniesAsks() bool
}

// SetRules makes the machine check calls against rules as well as against its plan.
func (m *Machine) SetRules(rules Rules) { m.rules = rules }

// UnknownTool returns a tool that the request names and that its server, though up, does not have.
// A slip there would leave a tool allowed, or a call without its operation ID.
func (m *Machine) UnknownTool() string {
	request := m.Origin.GetRequest()
	if len(request.GetTools())+len(request.GetOperationIds()) == 0 {
		return ""
	}
	for _, item := range slices.AppendSeq(slices.Clone(request.GetTools()), maps.Keys(request.GetOperationIds())) {
		name := ToolName(strings.TrimPrefix(item, "!"))
		server, _, oneTool := strings.Cut(name, "__")
		of := func(tool Tool) bool { return strings.HasPrefix(tool.Name, server+"__") }
		if oneTool && slices.ContainsFunc(m.plan.Tools, of) &&
			!slices.ContainsFunc(m.plan.Tools, func(tool Tool) bool { return tool.Name == name }) {
			return name
		}
	}
	return ""
}

// offer returns a task's tools, as the request narrows them and adds to them.
func (m *Machine) offer(t *task) *offer {
	request := m.Origin.GetRequest()
	if len(request.GetTools()) == 0 && (len(request.GetCallerTools()) == 0 || !t.CallerTools) {
		return t.offer
	}
	if m.offers[t] == nil {
		tools := keepTools(t.offer.list, func(name string) bool {
			return len(request.GetTools()) == 0 || Selector(request.GetTools()).Has(name)
		})
		for _, tool := range request.GetCallerTools() {
			if t.CallerTools && !slices.Contains(t.Tools, "!"+tool.GetName()) {
				schema := cmp.Or(tool.GetInputSchemaJson(), `{"type":"object","properties":{}}`)
				tools = append(tools, Tool{
					Name: tool.GetName(), Description: tool.GetDescription(), Schema: schema, caller: true,
				})
			}
		}
		if m.offers == nil {
			m.offers = map[*task]*offer{}
		}
		m.offers[t] = newOffer(tools)
	}
	return m.offers[t]
}

// unknownOutcomes returns the entries for calls that were sent and that no one waits for. They are
// recorded before anything else, whichever task has them, because they change what later calls need.
func (m *Machine) unknownOutcomes() (entries []*Entry) {
	for _, call := range m.calls {
		if call.state == running && call.orphaned && call.repeat == RepeatNever {
			entries = append(entries, call.Unknown("its result was never recorded"))
		}
	}
	return entries
}

func (m *Machine) nextForCalls() Step {
	var step Step
	wait, questions := &runnelv1.RunWaiting{Reason: runnelv1.WaitReason_WAIT_REASON_TOOL_CALLS}, 0
	for _, call := range m.open {
		if call.Finished() {
			continue
		}
		if entry := m.obstacle(call); entry != nil {
			step.Append = append(step.Append, entry)
		} else if !call.pending() {
			step.Calls = append(step.Calls, call)
		} else {
			view := call.view()
			questions += len(view.GetInputRequestJson())
			if questions > MaxText {
				view.InputRequestJson = "" // its tool_call_pending has it
			}
			wait.PendingCalls = append(wait.PendingCalls, view)
			deadline := call.question.GetEvent().GetTime().AsTime().Add(m.plan.Definition.AskTimeout)
			if m.plan.Definition.AskTimeout > 0 &&
				(wait.Deadline == nil || deadline.Before(wait.GetDeadline().AsTime())) {
				wait.Deadline = timestamppb.New(deadline)
			}
		}
	}
	if step.Append != nil {
		return Step{Append: step.Append}
	} else if wait.PendingCalls != nil {
		step.Wait = m.waitFor(wait)
	}
	return step
}

func (m *Machine) deniesAsks() bool {
	return m.plan.Definition.DenyAsks || m.Origin.GetRequest().GetOnAsk() == runnelv1.AskPolicy_ASK_POLICY_DENY ||
		m.rules != nil && m.rules.DeniesAsks()
}

func (m *Machine) underAsk(tool string) bool {
	return m.plan.Definition.Ask.Has(tool) || m.rules != nil && m.rules.NeedsApproval(tool)
}

// mayRun applies the current task's restrictions to a call that its own task was offered. A chat
// task that runs calls in place of a RunTools task cannot get round what that task would refuse.
func (m *Machine) mayRun(call *Call, tool *Tool) bool {
	narrowings := call.task.narrowings
	switch {
	case m.task.Handler == RunTools:
		narrowings = m.task.narrowings
	case m.task != call.task && m.offer(m.task).tools[tool.Name] == nil:
		return false
	}
	return tool.caller ||
		!slices.ContainsFunc(narrowings, func(allowed Selector) bool { return !allowed.Has(tool.Name) })
}

// toolOf returns the tool that a call names, or nil if its task was offered no such tool.
func (m *Machine) toolOf(call *Call) *Tool {
	return m.offer(call.task).tools[cmp.Or(call.renamed, call.Name)]
}

// IsCallerTool reports whether a call is of a tool that the caller runs itself.
func (m *Machine) IsCallerTool(call *Call) bool {
	tool := m.toolOf(call)
	return tool != nil && tool.caller
}

// obstacle returns the entry that a call needs in place of being sent, or nil.
func (m *Machine) obstacle(call *Call) *Entry {
	if call.state == awaitingInput && m.deniesAsks() {
		return call.resolved(refusal("on_ask", "no one is there to answer"))
	}
	if call.state != requested {
		return nil
	}
	tool := m.toolOf(call)
	if tool == nil || !m.mayRun(call, tool) {
		return call.end(failed, fmt.Sprintf("There is no tool named %q that this run may use.", Cut(call.Name, 200)))
	}
	if fault := argumentFault(call, tool); fault != "" {
		return call.NotMade(fault)
	}

	answer := call.answers[0]
	guarded := m.guards.session != nil && m.guarded(call)
	switch {
	case answer.GetEvent().GetToolCallResolved().GetDenied():
		return call.end(denied, "The call was denied: "+cmp.Or(string(answer.GetPayload()), "no reason was given")+".")
	case tool.caller: // the caller decides for itself whether to make the call
		return nil
	case call.approved() || call.round() > 0: // a call that has asked for input is under way already
		return nil
	case !guarded && !m.underAsk(tool.Name):
		return nil
	case m.deniesAsks():
		return call.end(denied, "The call was denied: it needs approval, and no one is there to give it.")
	}
	pending := call.await(awaitingApproval)
	if guarded {
		pending.GetEvent().GetToolCallPending().GetCall().ApprovalReason = guardReason
	}
	return pending
}

// operationID is the request's own for the call's tool, or else names the run and the call.
func (m *Machine) operationID(call *Call) string {
	if id := cmp.Or(call.OperationID, m.Origin.GetRequest().GetOperationIds()[call.Name]); id != "" {
		return id
	}
	return strings.TrimPrefix(m.ID, "run_") + "-" + strings.TrimPrefix(call.ID, callPrefix)
}

// MayResend reports whether a call with an unknown outcome may be sent again. repeat is what the
// configuration says of its tool now, which can differ from what it said at the first sending.
func (m *Machine) MayResend(call *Call, repeat Repeat) bool {
	return call.state == running && call.repeat != RepeatNever && repeat != RepeatNever &&
		(call.approved() || !m.underAsk(cmp.Or(call.renamed, call.Name)))
}

// Intent returns the entry that must be stored before a call is sent, or nil if the call may no
// longer be sent: a sibling's unknown outcome or a reload can come between Next and here.
func (m *Machine) Intent(call *Call, repeat Repeat) *Entry {
	if call.state != requested && !m.MayResend(call, repeat) || m.obstacle(call) != nil {
		return nil
	}
	started := &runnelv1.ToolCallStarted{
		CallId: call.ID, Name: call.Name, ArgumentsJson: call.Arguments, OperationId: m.operationID(call),
	}
	return &Entry{
		Event:      &runnelv1.Event{Kind: &runnelv1.Event_ToolCallStarted{ToolCallStarted: started}},
		Repeatable: repeat != RepeatNever, NeedsOperationId: repeat == RepeatWithOperationID,
	}
}
