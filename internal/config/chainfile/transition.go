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
	"default": agent.Default, "equals": agent.Equals, "contains": agent.Contains,
	"starts_with": agent.StartsWith, "ends_with": agent.EndsWith,
	"gt": agent.Greater, ">": agent.Greater, "lt": agent.Less, "<": agent.Less,
	"in_range": agent.InRange, "edge_traversed_at_least": agent.EdgeAtLeast,
}

// outcomes maps, for the handlers that give their branches one of a few values, each spelling of
// a value to ours. "failed" never reaches a branch, here or in Contenox: on_failure takes over.
var outcomes = map[agent.Handler]map[string]string{
	agent.Chat: {"tool-call": agent.OnToolCall, "tool_call": agent.OnToolCall, "executed": agent.OnExecuted},
	agent.RunTools: {
		"tools_executed": agent.OnToolsExecuted, "no_calls_found": agent.OnNoCalls,
		"no_op": agent.OnNoop, "noop": agent.OnNoop, "failed": "failed",
	},
	agent.DirectTool: {"ok": agent.OnToolsExecuted, "tools_executed": agent.OnToolsExecuted, "failed": "failed"},
	agent.Noop:       {"noop": agent.OnNoop},
}

// outcomes is nil for a task whose branches compare free text.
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

func (l *loader) transition(t *task, out *agent.Task) {
	at := t.at.Key("transition")
	out.OnFailure = t.Transition.OnFailure
	if out.OnFailure == end {
		at.Key("on_failure").Errorf("must name a task; without it a failure ends the chain")
	} else if out.OnFailure != "" {
		l.ids.check(at.Key("on_failure"), "task", out.OnFailure)
	}
	for i, b := range t.Transition.Branches {
		if at := at.Key("branches").Index(i); at.IsMapping() {
			out.Branches = append(out.Branches, l.branch(at, b, t))
		}
	}
	labelled := func(b agent.Branch) bool { return b.Operator == agent.Equals }
	if out.Handler == agent.Route && !slices.ContainsFunc(out.Branches, labelled) {
		at.Key("branches").Errorf("a route task needs an equals branch for each label that the model may pick")
	}
}

func (l *loader) branch(at document.Node, b branchFile, of *task) agent.Branch {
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
		out.When, out.Edge = strings.TrimSpace(b.When), l.edge(at.Key("edge"), b.Edge)
		if _, err := strconv.ParseUint(out.When, 10, 31); err != nil {
			when.Errorf("expected a whole number")
		}
	default:
		values := of.outcomes()
		if ours, ok := values[b.When]; ok {
			out.When = ours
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

func readRange(at document.Node, text string) string {
	if ends := numberRange.FindStringSubmatch(strings.TrimSpace(text)); ends != nil {
		low, _ := strconv.ParseFloat(ends[1], 64)
		if high, _ := strconv.ParseFloat(ends[2], 64); low <= high {
			return ends[1] + "-" + ends[2]
		}
	}
	at.Errorf(`expected a range from low to high, such as "1-5"`)
	return ""
}

func (l *loader) edge(at document.Node, text string) string {
	from, to, ok := strings.Cut(text, "->")
	if !ok {
		at.Errorf(`expected two tasks, as in "chat->run_tools"`)
	}
	from, to = strings.TrimSpace(from), strings.TrimSpace(to)
	l.ids.check(at, "task", from)
	l.ids.check(at, "task", to)
	return from + "->" + to
}
