package rig

import (
	"maps"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// guards follows a session's events, and knows which tools need approval because one of their calls has
// an unknown outcome. Tools are known by their constants, so a guard outlives the name of its server.
type guards struct {
	session map[string]bool // until a client approves a call that it was asked about afterwards

	// The rest is of one run.
	run      map[string]bool
	asked    map[string]string // by call ID, the tools asked about since their latest unknown outcome
	inFlight map[string]bool   // by call ID; sending a safe call again needs no approval
}

// judgeGuards requires the client's own approval for each call of a guarded tool.
func (r *Run) judgeGuards() {
	g := guards{session: map[string]bool{}}
	for _, earlier := range r.earlier {
		g.follow(earlier, func(Rule, string, ...any) {}) // that run is judged by itself
	}
	g.follow(r, r.report)
}

func (g *guards) follow(r *Run, report func(rule Rule, format string, args ...any)) {
	g.run, g.asked, g.inFlight = map[string]bool{}, map[string]string{}, map[string]bool{}
	for _, event := range r.events {
		switch kind := event.GetKind().(type) {
		case *runnelv1.Event_ToolCallPending:
			pending := kind.ToolCallPending.GetCall()
			g.asked[pending.GetId()] = toolOf(pending.GetName())
		case *runnelv1.Event_ToolCallResolved:
			if id := kind.ToolCallResolved.GetCallId(); r.approved[id] {
				delete(g.session, g.asked[id])
			}
		case *runnelv1.Event_ToolCallStarted:
			id, tool := kind.ToolCallStarted.GetCallId(), toolOf(kind.ToolCallStarted.GetName())
			switch {
			case r.approved[id] || g.inFlight[id]:
			case g.run[tool]:
				report(Unapproved, "%s of %s, after an unknown outcome", id, tool)
			case g.session[tool]:
				report(Unguarded, "%s of %s", id, kind.ToolCallStarted.GetName())
			}
			g.inFlight[id] = true
		case *runnelv1.Event_ToolCallUnsent:
			delete(g.inFlight, kind.ToolCallUnsent.GetCallId())
		case *runnelv1.Event_ToolCallFinished:
			if tool := toolOf(kind.ToolCallFinished.GetName()); kind.ToolCallFinished.GetState() == unknown &&
				tool != Look {
				g.guard(tool)
			}
		}
	}
}

func (g *guards) guard(tool string) {
	g.run[tool], g.session[tool] = true, true
	maps.DeleteFunc(g.asked, func(_, asked string) bool { return asked == tool })
}
