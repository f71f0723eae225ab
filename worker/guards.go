package worker

import (
	"slices"

	"github.com/runnel-dev/runnel/internal/agent"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// sessionGuards returns the guards that the session's earlier runs have left, under their tools' present names.
//
// A worker cannot always tell that a server has been renamed. So a guard on a tool that the plan lacks also
// goes to each tool of the same name: a needless approval is better than a repeated side effect.
func (x *execution) sessionGuards(plan *agent.Plan, history []*storev1.Exchange) *storev1.Guards {
	stored := x.claim.Guards
	if stored == nil {
		stored = x.guardsOf(history)
	}
	if len(stored.GetTools()) == 0 {
		return nil
	}
	guards := &storev1.Guards{Tools: map[string]string{}, StandIns: map[string]string{}}
	var absent []string
	for tool, operationID := range stored.GetTools() {
		tool = x.settings.presentName(tool)
		guards.Tools[tool] = operationID
		if !slices.Contains(plan.SameNamedTools(tool), tool) {
			absent = append(absent, tool)
		}
	}
	for standIn, tool := range stored.GetStandIns() {
		if slices.Contains(absent, tool) {
			guards.StandIns[standIn] = tool
		}
	}
	for _, tool := range absent {
		for _, namesake := range plan.SameNamedTools(tool) {
			if guards.StandIns[namesake] == "" {
				guards.StandIns[namesake] = tool
				guards.Tools[namesake] = "" // it may be another server, which would not recognise a repeat
			}
		}
	}
	return guards
}

// guardsOf works guards out from a session's turns, for a session whose record has none: it may have been
// lost, or written by 0.1.0. A tool is guarded if a call has an unknown outcome and none has succeeded since.
func (x *execution) guardsOf(history []*storev1.Exchange) *storev1.Guards {
	var guards *storev1.Guards
	for _, turn := range history {
		for _, message := range turn.GetMessages() {
			for _, exchange := range message.GetCalls() {
				call := exchange.GetCall()
				switch state := call.GetState(); {
				case state == runnelv1.ToolCallState_TOOL_CALL_STATE_SUCCEEDED:
					delete(guards.GetTools(), call.GetName())
				case state == runnelv1.ToolCallState_TOOL_CALL_STATE_UNKNOWN && !x.repeatsFreely(call.GetName()):
					if guards == nil {
						guards = &storev1.Guards{Tools: map[string]string{}}
					}
					guards.Tools[call.GetName()] = ""
				}
			}
		}
	}
	return guards
}

// repeatsFreely reports whether a tool is known to be safe to call twice.
func (x *execution) repeatsFreely(name string) bool {
	server, own := serverOf(name)
	lease := x.leases[server]
	if lease == nil {
		return false
	}
	tool, _ := lease.Catalog().Lookup(own)
	return repeatOf(tool) == agent.RepeatFreely
}
