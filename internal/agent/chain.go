package agent

import (
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file moves a machine from task to task. Tasks that need no model and no tool run here and
// now, within Apply, and leave nothing in the log: a recovered run passes through them the same way.

// maxIdleTasks bounds a run of tasks that take no step, which only a loop in the chain can reach.
const maxIdleTasks = 1000

// abort fails the run, whatever retries the task has: trying again would change nothing.
func (m *Machine) abort(format string, args ...any) {
	m.failure, m.fatal = Failf(runnelv1.EndReason_END_REASON_TASK_FAILED, "task %q: "+format,
		append([]any{m.task.ID}, args...)...), true
}

// enter begins a task with the output of the one before.
func (m *Machine) enter(t *task, previous value) {
	for range maxIdleTasks {
		m.task, m.input, m.attempt, m.direct = t, previous, 0, nil
		m.variables["previous_output"] = previous
		if !m.takeInput() {
			return
		}
		output, transition, done := m.begin()
		if !done {
			return
		}
		t, previous = m.leave(output, transition)
		if t == nil {
			return
		}
	}
	m.failure, m.fatal = Failf(runnelv1.EndReason_END_REASON_STEP_LIMIT,
		"the chain loops at task %q without taking a step", m.task.ID), true
}

func (m *Machine) takeInput() bool {
	t := m.task
	if t.InputVar != "" {
		var ok bool
		m.input, ok = m.variables[t.InputVar]
		if !ok {
			m.abort("input_var %q is not set yet", t.InputVar)
			return false
		}
	}
	if t.prompt != nil {
		text, err := (&scope{m: m, task: t}).render(t.prompt, m.templateData())
		if err != nil {
			m.abort("prompt_template: %v", err)
			return false
		}
		m.input = value{text: text}
	}
	if t.InputMaxBytes > 0 {
		m.input = m.input.capped(t.InputMaxBytes)
	}
	return true
}

func (m *Machine) templateData() map[string]any {
	data := make(map[string]any, len(m.variables))
	for name, v := range m.variables {
		data[name] = v.forTemplate()
	}
	return data
}

// begin starts an attempt at the task. done says that it needed no step.
func (m *Machine) begin() (output value, transition string, done bool) {
	m.visits++
	m.open, m.failure, m.invalid = nil, nil, nil
	last := m.input.last()
	switch m.task.Handler {
	case Noop:
		return m.input, OnNoop, true
	case RaiseError:
		m.failure = &Failure{runnelv1.EndReason_END_REASON_TASK_FAILED, m.input.text}
	case RunTools:
		switch {
		case last == nil:
			return m.input, OnNoop, true
		case len(last.calls) == 0:
			return m.input, OnNoCalls, true
		case !last.unanswered():
			return m.input, OnToolsExecuted, true
		}
		m.open = last.calls
	case Chat:
		m.input = m.input.conversation()
		if last != nil && last.unanswered() {
			m.open = last.calls
		}
	case DirectTool:
		// A retry takes up the same call, so that one which has finished is never repeated.
		if m.direct != nil && m.direct.finish.GetNotSent() {
			m.direct = nil
		} else if m.direct != nil && m.direct.Finished() {
			return m.directResult()
		} else if m.direct != nil {
			m.open = []*Call{m.direct}
		}
	}
	return value{}, "", false
}

// complete ends the task and goes on to the next.
func (m *Machine) complete(output value, transition string, done bool) {
	if !done {
		return
	}
	if next, output := m.leave(output, transition); next != nil {
		m.enter(next, output)
	}
}

// leave takes the branch for a transition value. It returns no task if the chain ends or fails.
func (m *Machine) leave(output value, transition string) (*task, value) {
	t := m.task
	if t.print != nil {
		text, err := (&scope{m: m, task: t}).render(t.print, m.templateData())
		if err != nil {
			m.abort("print: %v", err)
			return nil, value{}
		}
		m.prints = append(m.prints, Notice(runnelv1.NoticeKind_NOTICE_KIND_PRINT, t.ID, text))
	}
	branch := m.branch(transition)
	if branch == nil {
		m.abort("no branch matches %q", Cut(transition, 200))
		return nil, value{}
	}
	if c := branch.Compose; c != nil {
		with, ok := m.variables[c.With]
		if !ok {
			m.abort("compose.with_var %q is not set yet", c.With)
			return nil, value{}
		}
		var err error
		output, err = compose(output, with, c.Strategy)
		if err != nil {
			m.abort("%v", err)
			return nil, value{}
		}
		m.variables[t.ID+"_"+branch.When+"_composed"] = output
	}
	m.variables[t.ID] = output
	if branch.Goto == "" {
		m.output = &output
		return nil, value{}
	}
	return m.follow(branch.Goto), output
}

func (m *Machine) follow(id string) *task {
	if m.plan.Definition.ChainID != "" {
		if m.edges == nil {
			m.edges = map[string]int{}
		}
		m.edges[m.task.ID+"->"+id]++
	}
	next := m.plan.tasks[id]
	if next == nil {
		m.abort("there is no task %q", id)
	}
	return next
}

var endOfChain = &Branch{Operator: Default}

func (m *Machine) branch(transition string) *Branch {
	branches := m.task.Branches
	if len(branches) == 0 {
		return endOfChain
	}
	var fallback *Branch
	for i := range branches {
		if branch := &branches[i]; branch.Operator == Default {
			fallback = cmp.Or(fallback, branch)
		} else if m.matches(branch, transition) {
			return branch
		}
	}
	return fallback
}

var rangePattern = regexp.MustCompile(`^\s*(-?[\d.]+)\s*-\s*(-?[\d.]+)\s*$`)

func (m *Machine) matches(branch *Branch, transition string) bool {
	// above compares two texts as numbers; one that is no number is never above or below.
	above := func(a, b string, orEqual bool) bool {
		x, errX := strconv.ParseFloat(strings.TrimSpace(a), 64)
		y, errY := strconv.ParseFloat(strings.TrimSpace(b), 64)
		return errX == nil && errY == nil && (x > y || orEqual && x == y)
	}
	switch when := branch.When; branch.Operator {
	case Equals:
		return transition == when
	case Contains:
		return strings.Contains(transition, when)
	case StartsWith:
		return strings.HasPrefix(transition, when)
	case EndsWith:
		return strings.HasSuffix(transition, when)
	case Greater:
		return above(transition, when, false)
	case Less:
		return above(when, transition, false)
	case InRange:
		ends := rangePattern.FindStringSubmatch(when)
		return ends != nil && above(transition, ends[1], true) && above(ends[2], transition, true)
	case EdgeAtLeast:
		return above(strconv.Itoa(m.edges[branch.Edge]), when, true)
	default:
		return false
	}
}

// recover follows a TASK_FAILED notice with another attempt, or else with the on_failure task.
func (m *Machine) recover(why string) {
	m.attempt++
	if m.attempt <= m.task.Retries {
		m.repairs = 0
		m.complete(m.begin())
		return
	}
	m.variables["last_error"], m.variables[m.task.ID+"_error"] = value{text: why}, value{text: why}
	if _, ok := m.variables[m.task.ID]; !ok {
		m.variables[m.task.ID] = m.input // a failure task often reads the failed one's variable
	}
	m.steps++ // so that tasks which only fail into each other meet the step limit
	if m.steps > m.stepLimit() {
		m.failure, m.fatal = m.stepFailure(), true
	} else if next := m.follow(m.task.OnFailure); next != nil {
		m.enter(next, m.input)
	}
}

var numberPattern = regexp.MustCompile(`-?\d+`)

// answered takes a finished turn as the task's answer.
func (m *Machine) answered(turn *message) {
	answer := strings.TrimSpace(turn.text)
	switch m.task.Handler {
	case Chat:
		m.chatted(turn)
	case DirectTool:
		m.direct, m.open = turn.calls[0], turn.calls
	case Route:
		m.complete(m.input, m.label(answer), true)
	case PromptToInt:
		if number := numberPattern.FindString(answer); number != "" {
			m.complete(value{text: number}, number, true)
		} else {
			m.failure = Failf(runnelv1.EndReason_END_REASON_TASK_FAILED, "the answer %q holds no number",
				Cut(answer, 200))
		}
	default:
		m.complete(value{text: answer}, answer, true)
	}
}

func (m *Machine) chatted(turn *message) {
	output := m.input.with(turn)
	if system := (&scope{m: m, task: m.task, system: true}).expand(m.task.system); m.plan.Definition.ChainID != "" {
		output.system = withSystem(system, output.system)
	}
	if len(turn.calls) == 0 {
		if m.wantsSchema() {
			_, m.invalid = m.schema.check(turn.text)
			if m.invalid != nil {
				m.input = output
				return
			}
		}
		m.complete(output, OnExecuted, true)
		return
	}
	// Where no branch provides for calls, the task runs them and asks again.
	branch := m.branch(OnToolCall)
	if branch == nil ||
		branch.Operator == Default && (branch.Goto == "" || m.plan.tasks[branch.Goto].handler() != RunTools) {
		m.input, m.open = output, turn.calls
		return
	}
	m.complete(output, OnToolCall, true)
}

func (t *task) handler() Handler {
	if t == nil {
		return ""
	}
	return t.Handler
}

func withSystem(system string, earlier []string) []string {
	if system == "" || slices.Contains(earlier, system) {
		return earlier
	}
	return append([]string{system}, earlier...)
}

// wantsSchema reports whether the task's answer would be the run's, and must satisfy a schema.
func (m *Machine) wantsSchema() bool {
	if m.schema == nil || m.task.Handler != Chat {
		return false
	}
	branch := m.branch(OnExecuted)
	return branch != nil && branch.Goto == "" && branch.Compose == nil
}

// labels are the choices of a Route task.
func (t *task) labels() (labels []string) {
	for _, branch := range t.Branches {
		if branch.Operator == Equals {
			labels = append(labels, branch.When)
		}
	}
	return labels
}

// label returns the label that an answer is, or else the longest that it contains.
func (m *Machine) label(answer string) string {
	best := ""
	for _, label := range m.task.labels() {
		if strings.EqualFold(answer, label) {
			return label
		} else if len(label) > len(best) && strings.Contains(strings.ToLower(answer), strings.ToLower(label)) {
			best = label
		}
	}
	return cmp.Or(best, answer)
}

// settle ends the wait for calls once all have finished.
func (m *Machine) settle() {
	if len(m.open) == 0 || slices.ContainsFunc(m.open, func(c *Call) bool { return !c.Finished() }) {
		return
	}
	m.noteStep(m.open)
	m.open = nil
	switch m.task.Handler {
	case RunTools:
		m.complete(m.input, OnToolsExecuted, true)
	case DirectTool:
		m.complete(m.directResult())
	}
}

// directCall asks for a DirectTool task's call, as a turn without a model. Its arguments are the
// fields of an earlier tool's JSON result, or else the input under "input", and over those the
// task's own. A user's or a model's text never names an argument, even if it is JSON.
func (m *Machine) directCall() *Entry {
	arguments := map[string]any{}
	if fields, ok := m.input.data.(map[string]any); ok {
		maps.Copy(arguments, fields)
	} else if m.input.text != "" {
		arguments["input"] = m.input.text
	}
	for name, argument := range m.task.Args {
		arguments[name] = argument
	}
	data, _ := json.Marshal(arguments) // it was parsed from JSON
	entry := m.turn("", nil)
	entry.OutsideConversation = true
	entry.GetEvent().GetTurnFinished().ToolCalls = []*runnelv1.ToolCall{
		m.newCall(0, ToolName(m.task.Tool), string(data)),
	}
	return entry
}

func (m *Machine) directResult() (output value, transition string, done bool) {
	result := m.direct.result
	returned := toolValue(result.GetText(), m.direct.finish.GetDataJson())
	switch {
	case result.GetIsError():
		m.failure = Failf(runnelv1.EndReason_END_REASON_TASK_FAILED, "%s: %s", m.direct.Name, result.GetText())
		return value{}, "", false
	case result.GetTruncated():
		m.abort("the result of %s is larger than 1 MiB, which a chain cannot pass on whole", m.direct.Name)
		return value{}, "", false
	case m.task.output == nil:
		return returned, OnToolsExecuted, true
	}
	text, err := (&scope{m: m, task: m.task}).render(m.task.output, returned.forTemplate())
	if err != nil {
		m.abort("output_template: %v", err)
	}
	return value{text: text}, text, err == nil
}
