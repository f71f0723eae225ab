package chainfile

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config/document"
)

// end is the target that finishes a chain.
const end = "end"

var operators = map[string]agent.Operator{
	"default":                 agent.Default,
	"equals":                  agent.Equals,
	"contains":                agent.Contains,
	"starts_with":             agent.StartsWith,
	"ends_with":               agent.EndsWith,
	"gt":                      agent.Greater,
	">":                       agent.Greater,
	"lt":                      agent.Less,
	"<":                       agent.Less,
	"in_range":                agent.InRange,
	"edge_traversed_at_least": agent.EdgeAtLeast,
}

// outcomes covers the handlers that give their branches one of a few fixed values. It maps each way in which a file
// may spell such a value to the spelling of package agent. A branch on "failed" is accepted but never taken, as in
// Contenox, because a failure goes to on_failure.
var outcomes = map[agent.Handler]map[string]string{
	agent.Chat: {"tool-call": agent.OnToolCall, "tool_call": agent.OnToolCall, "executed": agent.OnExecuted},
	agent.RunTools: {
		"tools_executed": agent.OnToolsExecuted, "no_calls_found": agent.OnNoCalls,
		"no_op": agent.OnNoop, "noop": agent.OnNoop, "failed": "failed",
	},
	agent.DirectTool: {"ok": agent.OnToolsExecuted, "tools_executed": agent.OnToolsExecuted, "failed": "failed"},
	agent.Noop:       {"noop": agent.OnNoop},
}

// outcomes returns the fixed values that the task can give its branches, or nil if it gives them free text.
func (t *task) outcomes() map[string]string {
	if t.Output != "" {
		return nil
	}
	return outcomes[handlers[t.Handler]]
}

var (
	number      = regexp.MustCompile(`^-?\d+(\.\d+)?$`)
	numberRange = regexp.MustCompile(`^(-?\d+(?:\.\d+)?)\s*-\s*(-?\d+(?:\.\d+)?)$`)
)

// transition translates the task's on_failure and its branches.
func (l *loader) transition(t *task, out *agent.Task) {
	at := t.at.Key("transition")
	out.OnFailure = t.Transition.OnFailure
	if out.OnFailure == end {
		at.Key("on_failure").Errorf("must name a task; without it a failure ends the chain")
	} else if out.OnFailure != "" {
		l.ids.check(at.Key("on_failure"), "task", out.OnFailure)
	}
	for i, b := range t.Transition.Branches {
		node := at.Key("branches").Index(i)
		if node.IsMapping() {
			out.Branches = append(out.Branches, l.branch(node, b, t))
		}
	}
	labelled := func(b agent.Branch) bool { return b.Operator == agent.Equals }
	if out.Handler == agent.Route && !slices.ContainsFunc(out.Branches, labelled) {
		at.Key("branches").Errorf("a route task needs an equals branch for each label that the model may pick")
	}
}

func (l *loader) branch(at document.Node, b branchFile, t *task) agent.Branch {
	out := agent.Branch{Operator: operators[b.Operator], When: b.When}
	if b.Goto != "" && b.Goto != end {
		out.Goto = b.Goto
		l.ids.check(at.Key("goto"), "task", b.Goto)
	}
	when := at.Key("when")
	switch out.Operator {
	case "":
		at.Key("operator").Unknown("operator", b.Operator, slices.Sorted(maps.Keys(operators)))
	case agent.Default:
	case agent.Greater, agent.Less:
		out.When = strings.TrimSpace(b.When)
		if !number.MatchString(out.When) {
			when.Errorf("expected a number")
		}
	case agent.InRange:
		out.When = readRange(when, b.When)
	case agent.EdgeAtLeast:
		out.When = strings.TrimSpace(b.When)
		out.Edge = l.edge(at.Key("edge"), b.Edge)
		if _, err := strconv.ParseUint(out.When, 10, 31); err != nil {
			when.Errorf("expected a whole number")
		}
	default:
		values := t.outcomes()
		if outcome, ok := values[b.When]; ok {
			out.When = outcome
		} else if values != nil && out.Operator == agent.Equals { // the branch could never be taken
			when.Unknown("outcome", b.When, slices.Sorted(maps.Keys(values)))
		}
	}
	if compose := b.Compose; compose.With != "" || compose.Strategy != "" {
		out.Compose = &agent.Compose{
			With:     l.variable(at.Key("compose").Key("with_var"), compose.With),
			Strategy: compose.Strategy,
		}
		if compose.Strategy != "" {
			at.Key("compose").Key("strategy").OneOf("strategy", compose.Strategy,
				[]string{agent.Override, agent.MergeHistories, agent.AppendString})
		}
	}
	return out
}

// readRange checks a range such as "1 - 5", and returns it without spaces.
func readRange(at document.Node, text string) string {
	if ends := numberRange.FindStringSubmatch(strings.TrimSpace(text)); ends != nil {
		low, _ := strconv.ParseFloat(ends[1], 64)
		high, _ := strconv.ParseFloat(ends[2], 64)
		if low <= high {
			return ends[1] + "-" + ends[2]
		}
	}
	at.Errorf(`expected a range from low to high, such as "1-5"`)
	return ""
}

// edge checks an edge such as "chat -> run_tools", and returns it without spaces.
func (l *loader) edge(at document.Node, text string) string {
	from, to, ok := strings.Cut(text, "->")
	if !ok {
		at.Errorf(`expected two tasks, as in "chat->run_tools"`)
	}
	from = strings.TrimSpace(from)
	to = strings.TrimSpace(to)
	l.ids.check(at, "task", from)
	l.ids.check(at, "task", to)
	return from + "->" + to
}
