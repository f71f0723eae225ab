package agent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// NewChild is what a worker has found out for a call of a delegate.
type NewChild struct {
	RunID       string
	Traceparent string
	// Continues are the earlier children whose conversation it goes on with, oldest first.
	Continues []string
	// FailedLog is set in a retry, if the failed run had a child for the call that did not succeed. It is that
	// child's log with its payloads, which is changed and reused. The new child goes on from there.
	FailedLog []*Entry
}

// RefusalToDelegate returns the outcome of a call of a delegate that cannot be made, or nil.
func (m *Machine) RefusalToDelegate(call *Call) *Entry {
	if parent := m.Parent(); parent != nil && parent.GetDepthLeft() <= 0 {
		return call.NotMade("agents may not delegate any deeper than this; do without it")
	}
	if strings.TrimSpace(call.Delegation().Input) == "" {
		return call.NotMade("its input is empty")
	}
	return nil
}

// Delegate returns a call's intent and the start of its child's log, which must be stored in one step.
// It returns nil if the call may no longer be made, as [Machine.Intent] does.
func (m *Machine) Delegate(call *Call, child NewChild, now time.Time) (intent *Entry, childLog []*Entry) {
	if m.gate.check(call) != nil {
		return nil, nil
	}
	intent = call.intent(m.gate.operationID(call), RepeatNever)
	intent.GetEvent().GetToolCallStarted().ChildRunId = child.RunID

	origin := &storev1.Origin{
		Tenant:      m.Origin.GetTenant(),
		BatchId:     m.Origin.GetBatchId(),
		Traceparent: child.Traceparent,
		Request:     m.childRequest(),
		Parent:      m.placeOfChild(call),
	}
	origin.Parent.Continues = child.Continues
	if child.FailedLog != nil {
		childLog = Retried(child.FailedLog, now)
		origin.RetryOf = childLog[0].GetOrigin().GetRetryOf()
		origin.Parent.Continues = childLog[0].GetOrigin().GetParent().GetContinues()
		childLog[0].Origin = origin
		reportOnlyPendingCalls(childLog)
		return intent, childLog
	}
	delegation := call.Delegation()
	created := &runnelv1.RunCreated{Agent: delegation.Agent, Input: delegation.Input}
	event := &runnelv1.Event{Time: timestamppb.New(now), Kind: &runnelv1.Event_RunCreated{RunCreated: created}}
	return intent, []*Entry{{Event: event, Origin: origin}}
}

// reportOnlyPendingCalls is for the log of a child that continues another. Its parent must hear of the calls that still
// need an answer, and of no others, or a client could make one of those again.
func reportOnlyPendingCalls(log []*Entry) {
	isPending := map[string]bool{}
	for _, entry := range log {
		if event := entry.GetEvent(); event.GetToolCallClaimed() == nil {
			isPending[lifecycle.CallIDOf(event)] = event.GetToolCallPending() != nil
		}
	}
	for _, entry := range log {
		entry.Reported = entry.GetReported() && isPending[lifecycle.CallIDOf(entry.GetEvent())]
	}
}

// childRequest returns the parts of the run's request that bind its children too. The other parts, such as the
// model, are choices among what the run's own agent has.
func (m *Machine) childRequest() *runnelv1.CreateRunRequest {
	own := m.Origin.GetRequest()
	request := &runnelv1.CreateRunRequest{
		User:         own.GetUser(),
		Labels:       own.GetLabels(),
		Variables:    own.GetVariables(),
		CallerTools:  own.GetCallerTools(),
		OperationIds: own.GetOperationIds(),
		MaxSteps:     own.GetMaxSteps(),
		Timeout:      durationpb.New(m.timeForChild()),
		OnAsk:        own.GetOnAsk(),
	}
	if m.gate.deniesAsks() {
		request.OnAsk = runnelv1.AskPolicy_ASK_POLICY_DENY
	}
	for _, item := range own.GetTools() {
		if strings.HasPrefix(item, "!") {
			request.Tools = append(request.Tools, item)
		}
	}
	if len(request.GetTools()) > 0 {
		request.Tools = append(request.Tools, "*")
	}
	return request
}

// timeForChild returns the running time that is left. A parent's clock stands still while it has no worker, so each
// child keeps to that limit in its place. Waits that do not count for the child thus count for none of its ancestors.
func (m *Machine) timeForChild() time.Duration {
	limit, used := m.Timeout()
	return lowerLimit(max(limit-used, time.Millisecond), m.work.task.timeout)
}

func (m *Machine) placeOfChild(call *Call) *storev1.Parent {
	above := m.Parent()
	if above == nil {
		definition := m.plan.Definition
		above = &storev1.Parent{
			RootId:    m.ID,
			RootAgent: m.Agent(),
			SessionId: m.Origin.GetRequest().GetSessionId(),
			DepthLeft: int32(cmp.Or(definition.MaxDepth, DefaultMaxDepth)),
			MaxRuns:   int32(cmp.Or(definition.MaxTreeRuns, DefaultMaxTreeRuns)),
			Lineage:   slices.DeleteFunc(m.Lineage(), func(id string) bool { return id == "" }),
		}
	}
	return &storev1.Parent{
		RunId:     m.ID,
		CallId:    call.ID,
		RootId:    above.GetRootId(),
		RootAgent: above.GetRootAgent(),
		SessionId: above.GetSessionId(),
		DepthLeft: above.GetDepthLeft() - 1,
		MaxRuns:   above.GetMaxRuns(),
		Guards:    m.guards.forChild(),
		Lineage:   above.GetLineage(),
	}
}

// forChild returns the guards that a new child begins with, so that it cannot repeat what its parent may not.
func (g *guards) forChild() *storev1.Guards {
	tools := maps.Clone(g.session)
	for tool, operationID := range g.run {
		tools.add(tool, operationID)
	}
	if len(tools)+len(g.approved) == 0 {
		return nil
	}
	return &storev1.Guards{Tools: tools, Approved: maps.Clone(g.approved)}
}

// KnowsChild reports whether the run's conversation has the call that an earlier child carried out.
func (m *Machine) KnowsChild(childID string) bool {
	isItsCall := func(call *Call) bool { return call.ChildID() == childID }
	hasItsCall := func(earlier *message) bool { return slices.ContainsFunc(earlier.calls, isItsCall) }
	return slices.ContainsFunc(m.family.delegations, isItsCall) || slices.ContainsFunc(m.window.earlier, hasItsCall)
}

// SessionID returns the session of the run or of its root, or "".
func (r *Record) SessionID() string { return SessionOf(r.Origin) }

// SessionOf is [Record.SessionID] for a run's origin.
func SessionOf(origin *storev1.Origin) string {
	return cmp.Or(origin.GetRequest().GetSessionId(), origin.GetParent().GetSessionId())
}

// continuationNote tells a model how to go on with the conversation that a call has had.
func (c *Call) continuationNote() string {
	return fmt.Sprintf("\n\n[To go on with this conversation, call the agent with \"continue\": %q.]", c.ChildID())
}
