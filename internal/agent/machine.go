package agent

import (
	"cmp"
	"fmt"
	"time"

	"github.com/runnel-dev/runnel/internal/model"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	// MaxText bounds a run's input, a turn's text and a turn's arguments, so that any event fits
	// a gRPC client's default limit.
	MaxText = 1 << 20
	// MaxCalls bounds the calls of one turn.
	MaxCalls = 256

	maxRepairs = 2
)

// Machine is a run in progress.
type Machine struct {
	*Record
	plan      *Plan
	rules     Rules // nil if there are none
	schema    *Schema
	history   [][]*message // the session's earlier turns
	readMedia func(result []byte) []model.Media
	offers    map[*task]*offer // where the request narrows or adds to the plan's

	// The place in the chain.
	task        *task
	input       value
	attempt     int // of this task, from 0
	visits      int // tasks and attempts begun
	variables   map[string]value
	edges       map[string]int
	open        []*Call  // the calls that the task must see to their end
	lastDropped *message // the latest step that a trim has left out
	direct      *Call    // a DirectTool task's call
	repeats     repeats

	// What is owed before anything else happens.
	prints  []*Entry
	invalid error // why the last answer needs repair
	repairs int
	failure *Failure
	fatal   bool // no retry and no on_failure applies to the failure
	output  *value
}

// NewMachine folds a log, with its payloads. history is the session's earlier turns, and
// readMedia extracts the media from a whole MCP result.
func NewMachine(
	plan *Plan, history []*storev1.Exchange, log []*Entry, readMedia func([]byte) []model.Media,
) (*Machine, error) {
	record, err := NewRecord(log[:1])
	if err != nil {
		return nil, err
	}
	m := &Machine{Record: record, plan: plan, schema: plan.schema, readMedia: readMedia}
	if raw := m.Origin.GetRequest().GetOutputSchemaJson(); raw != "" && m.schema == nil {
		m.schema, err = CompileSchema([]byte(raw))
		if err != nil {
			return nil, fmt.Errorf("output_schema_json: %w", err)
		}
	}
	for _, turn := range history {
		m.history = append(m.history, fromTurn(turn))
	}
	for _, entry := range log[1:] {
		if m.Origin.GetRetryOf() != "" && !m.fits(entry) {
			return nil, errChanged
		}
		m.Apply(entry)
	}
	return m, nil
}

// Definition returns the definition that the run keeps to.
func (m *Machine) Definition() *Definition { return m.plan.Definition }

// Apply folds one more entry in.
func (m *Machine) Apply(entry *Entry) {
	m.Record.Apply(entry)
	if entry.GetClosing() {
		return
	}
	switch kind := entry.GetEvent().GetKind().(type) {
	case *runnelv1.Event_RunStarted:
		if m.task == nil {
			input := value{text: m.Record.input.text, messages: []*message{m.Record.input}, rooted: true, isInput: true}
			m.variables = map[string]value{"input": input}
			m.enter(m.plan.first, input)
		}
	case *runnelv1.Event_TurnFinished:
		for _, call := range m.lastTurn.calls {
			call.task = m.task
		}
		m.answered(m.lastTurn)
	case *runnelv1.Event_ToolCallFinished:
		m.settle()
	case *runnelv1.Event_Notice:
		m.noticed(kind.Notice)
	}
}

func (m *Machine) noticed(notice *runnelv1.Notice) {
	switch notice.GetKind() {
	case runnelv1.NoticeKind_NOTICE_KIND_PRINT:
		m.prints = m.prints[min(1, len(m.prints)):]
	case runnelv1.NoticeKind_NOTICE_KIND_OUTPUT_REPAIR:
		if m.output != nil { // a retry's schema accepts what the failed run's did not
			m.input, m.output = *m.output, nil
		}
		m.input, m.invalid = m.input.with(&message{text: notice.GetMessage()}), nil
		m.repairs++
	case runnelv1.NoticeKind_NOTICE_KIND_HISTORY_TRIMMED:
		if n := int(m.trim.GetDroppedSteps()); n < len(m.input.messages) {
			m.lastDropped = m.input.messages[n]
		}
	case runnelv1.NoticeKind_NOTICE_KIND_TASK_FAILED:
		m.recover(notice.GetMessage())
	case runnelv1.NoticeKind_NOTICE_KIND_RETRIED:
		m.repairs, m.repeats = 0, repeats{}
	case runnelv1.NoticeKind_NOTICE_KIND_CALL_REPEATED:
		m.repeats.untold = nil
	}
}

// Step is what to do next. One field is set, or both Calls and Wait.
type Step struct {
	// Append holds entries to append. If the last is a run_finished, they end the run.
	Append []*Entry
	// ModelRequest is a model turn to get. Its outcome is Answer or Fail.
	Model *ModelRequest
	// Calls are to be sent or seen to their end, all at once. Each is sent after its Intent.
	Calls []*Call
	// Wait is a run_waiting, to append once nothing else can happen until a signal or its deadline.
	Wait *Entry
}

// Next returns the step to carry out. It changes nothing: the same step comes again until its
// entries are applied.
func (m *Machine) Next() Step {
	if entries := m.unknownOutcomes(); entries != nil {
		return Step{Append: entries}
	}
	if entries := m.repeatStep(); entries != nil {
		return Step{Append: entries}
	}
	switch {
	case len(m.prints) > 0:
		return Step{Append: m.prints[:1]}
	case m.failure != nil && m.fatal:
		return Step{Append: m.Close(m.failure)}
	case m.failure != nil:
		return Step{Append: m.Fail(m.failure)}
	case m.output != nil:
		return Step{Append: m.succeed(m.output.text)}
	case m.invalid != nil:
		return Step{Append: m.repair()}
	case len(m.open) > 0:
		return m.nextForCalls()
	}
	if m.steps >= m.stepLimit() {
		return Step{Append: m.Close(m.stepFailure())}
	}
	if m.task.Handler == DirectTool {
		return Step{Append: []*Entry{m.directCall()}}
	}
	if m.budgetSpent() {
		return Step{Wait: m.waitFor(&runnelv1.RunWaiting{Reason: runnelv1.WaitReason_WAIT_REASON_BUDGET})}
	}
	return m.nextAsk()
}

func (m *Machine) stepLimit() int {
	steps, _ := m.plan.Definition.Limits()
	return least(steps, int(m.Origin.GetRequest().GetMaxSteps()))
}

func (m *Machine) stepFailure() *Failure {
	return Failf(runnelv1.EndReason_END_REASON_STEP_LIMIT, "the run reached its step limit of %d", m.stepLimit())
}

// least returns the lower of two limits, where zero is none.
func least[T int | time.Duration](a, b T) T {
	if a <= 0 || b > 0 && b < a {
		return b
	}
	return a
}

func (m *Machine) budgetSpent() bool {
	// The frontend decides who may set a budget above the agent's.
	tokens := cmp.Or(m.budget.GetTokens(), m.plan.Definition.BudgetTokens)
	cost := cmp.Or(m.budget.GetCostUsd(), m.plan.Definition.BudgetUSD)
	return tokens > 0 && m.Usage.GetInputTokens()+m.Usage.GetOutputTokens() >= tokens ||
		cost > 0 && m.Usage.GetCostUsd() >= cost
}

func (m *Machine) waitFor(wait *runnelv1.RunWaiting) *Entry {
	wait.Usage = m.usage()
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_RunWaiting{RunWaiting: wait}}}
}

// Timeout returns the run's limit on running time, and how much of it the log has used.
func (m *Machine) Timeout() (limit, used time.Duration) {
	return m.TimeLimit(m.plan.Definition), m.active
}

// TimeLimit returns the limit on running time that a definition and the run's request set.
func (r *Record) TimeLimit(definition *Definition) time.Duration {
	_, limit := definition.Limits()
	return least(limit, r.Origin.GetRequest().GetTimeout().AsDuration())
}

// Attempt identifies the current attempt at the current task, and returns its time limit, if any.
func (m *Machine) Attempt() (serial int, task string, limit time.Duration) {
	return m.visits, m.task.ID, m.task.Timeout
}

// Fail returns the entries for a failure of the current task: a notice if the task has a retry
// left or an on_failure, and otherwise the end of the run. No call may still be awaited.
func (m *Machine) Fail(failure *Failure) []*Entry {
	if m.attempt >= m.task.Retries && m.task.OnFailure == "" {
		if m.plan.Definition.ChainID != "" {
			failure = Failf(failure.Reason, "task %q: %s", m.task.ID, failure.Message)
		}
		return m.Close(failure)
	}
	notice := Notice(runnelv1.NoticeKind_NOTICE_KIND_TASK_FAILED, m.task.ID, failure.Message)
	if void := m.VoidTurn(failure.Message, nil); void != nil {
		return []*Entry{void, notice}
	}
	return []*Entry{notice}
}

func (m *Machine) repair() []*Entry {
	if m.repairs >= maxRepairs {
		return m.Fail(Failf(runnelv1.EndReason_END_REASON_INVALID_OUTPUT,
			"the answer does not satisfy the output schema: %v", m.invalid))
	}
	notice := Notice(runnelv1.NoticeKind_NOTICE_KIND_OUTPUT_REPAIR, m.task.ID, fmt.Sprintf(
		"Your answer does not satisfy the required JSON Schema: %s\nAnswer again with only the corrected JSON. "+
			"The schema: %s",
		Cut(m.invalid.Error(), 2<<10), m.schema.raw))
	notice.OutsideConversation = !m.input.rooted
	return []*Entry{notice}
}

func (m *Machine) succeed(output string) []*Entry {
	if len(output) > MaxText {
		return m.Close(Failf(runnelv1.EndReason_END_REASON_OUTPUT_TRUNCATED, "the answer is larger than 1 MiB"))
	}
	if m.schema != nil {
		var err error
		output, err = m.schema.check(output)
		if err != nil {
			return m.Close(Failf(runnelv1.EndReason_END_REASON_INVALID_OUTPUT,
				"the answer does not satisfy the output schema: %v", err))
		}
	}
	entries := m.close(&runnelv1.RunFinished{State: runnelv1.RunState_RUN_STATE_SUCCEEDED, Output: output})
	entries[len(entries)-1].Structured = m.schema != nil
	return entries
}
