package agent

import (
	"maps"
	"slices"
	"strings"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
)

// guardReason is what an approver is told about a call of a guarded tool.
const guardReason = "An earlier call of this tool has an unknown outcome. " +
	"It may have taken effect, so check before approving."

// guards are the tools that need approval because one of their calls has an unknown outcome: a model
// that simply calls again would repeat the side effect. A guard holds for the rest of the run that caused
// it, and for the later runs of its session until a call is approved. A denial changes nothing, since it
// may mean that the first call did take effect.
//
// Each map gives, by tool, the operation ID under which the server would recognise a repeat, if any.
type guards struct {
	run     map[string]string
	session map[string]string // nil in a run that has never had a guard
	// unknowns counts the run's unknown outcomes, so that an approval lifts no guard which its approver
	// cannot have known of.
	unknowns int
	standIns map[string]string // passed on as they came: see storev1.Guards
}

// cloneSession returns guards whose changes leave these as they are.
func (g *guards) cloneSession() *guards { return &guards{session: maps.Clone(g.session)} }

func (g *guards) inherit(stored *storev1.Guards) {
	if stored != nil {
		g.standIns = stored.GetStandIns()
	}
	for tool, operationID := range stored.GetTools() {
		g.session = withGuard(g.session, tool, operationID)
	}
}

func withGuard(tools map[string]string, tool, operationID string) map[string]string {
	if tools == nil {
		tools = map[string]string{}
	}
	if earlier, ok := tools[tool]; ok && earlier != operationID {
		operationID = "" // no one ID repeats both calls
	}
	tools[tool] = operationID
	return tools
}

func (g *guards) noteUnknown(call *Call) {
	var operationID string
	switch call.repeat {
	case RepeatFreely:
		return
	case RepeatWithOperationID:
		operationID = call.OperationID
	}
	g.run, g.session = withGuard(g.run, call.Name, operationID), withGuard(g.session, call.Name, operationID)
	g.unknowns++
}

// noteSuccess lifts a guard whose operation has now been seen to its end.
func (g *guards) noteSuccess(call *Call) {
	for _, tools := range [...]map[string]string{g.run, g.session} {
		if operationID := tools[call.Name]; operationID != "" && operationID == call.OperationID {
			delete(tools, call.Name)
		}
	}
}

func (g *guards) noteApproval(call *Call) {
	if call.approvalReason() != "" && call.unknownsWhenAsked == g.unknowns {
		delete(g.session, call.Name)
	}
}

// stop reports whether a call under an operation ID needs approval.
func (g *guards) stop(tool, operationID string) bool {
	for _, tools := range [...]map[string]string{g.run, g.session} {
		if safeID, guarded := tools[tool]; guarded && (safeID == "" || safeID != operationID) {
			return true
		}
	}
	return false
}

// guarded reports whether a call needs approval. One that a retry has taken over can have two names.
func (m *Machine) guarded(call *Call) bool {
	operationID := m.operationID(call)
	return m.guards.stop(call.Name, operationID) || m.guards.stop(call.renamed, operationID) || m.guardedAsRenamed(call)
}

// guardedAsRenamed reports whether the run has a guard on what may be a call's tool under an earlier name.
// That happens in a retry, whose plan is newer than its log.
func (m *Machine) guardedAsRenamed(call *Call) bool {
	for tool := range m.guards.run {
		namesakes := m.plan.SameNamedTools(tool)
		if !slices.Contains(namesakes, tool) && slices.Contains(namesakes, call.Name) {
			return true
		}
	}
	return false
}

// SameNamedTools returns the plan's tools that have a tool's own name, on whichever server.
func (p *Plan) SameNamedTools(tool string) (names []string) {
	_, wanted, _ := strings.Cut(tool, "__")
	for _, candidate := range p.Tools {
		if _, own, _ := strings.Cut(candidate.Name, "__"); own == wanted {
			names = append(names, candidate.Name)
		}
	}
	return names
}
