package agent

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/model"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Machine is a run in progress: [Machine.Apply] takes entries in, and [Machine.Next] says what to do. It is not safe
// for concurrent use.
type Machine struct {
	*Record
	plan *Plan

	flow flow
	// work is the flow's latest assignment. Its task is nil until the first run_started is applied.
	work assignment
	// attemptStart is when the attempt at the assignment's task began.
	attemptStart *timestamppb.Timestamp
	// notices are those from the flow that the log does not have yet.
	notices []*Entry

	tools   toolbox
	gate    gate
	window  contextWindow
	repeats repeatDetector
	output  outputCheck

	readMedia func(result []byte) []model.Media
}

// NewMachine folds a log, whose entries must have their payloads. history is the session's earlier exchanges, oldest
// first. readMedia extracts the media from a whole MCP result.
func NewMachine(
	plan *Plan, history []*storev1.Exchange, log []*Entry, readMedia func([]byte) []model.Media,
) (*Machine, error) {
	record, err := NewRecord(log[:1])
	if err != nil {
		return nil, err
	}
	request := record.Origin.GetRequest()
	schema, err := outputSchema(plan, request)
	if err != nil {
		return nil, fmt.Errorf("output_schema_json: %w", err)
	}

	m := &Machine{Record: record, plan: plan, readMedia: readMedia}
	m.tools = toolbox{plan: plan, request: request}
	m.flow = plan.program.newFlow(record, &m.tools)
	m.gate = gate{record: record, plan: plan, tools: &m.tools, flow: m.flow}
	m.window = newContextWindow(history, record)
	m.repeats = repeatDetector{limits: plan.Definition.Repeats, tools: &m.tools}
	m.output = outputCheck{schema: schema}

	isRetry := record.Origin.GetRetryOf() != ""
	for _, entry := range log[1:] {
		if isRetry && !m.work.couldLeadTo(entry) {
			return nil, errChainChanged
		}
		m.Apply(entry)
	}
	return m, nil
}

// Definition returns the agent as it was when the run's plan was made.
func (m *Machine) Definition() *Definition { return m.plan.Definition }

// Apply folds one more entry in.
func (m *Machine) Apply(entry *Entry) {
	m.Record.Apply(entry)
	if entry.GetClosing() {
		return // the run is ending, so the flow must not react to its cancelled calls
	}
	if trim := entry.GetTrim(); trim != nil {
		m.window.apply(trim, m.work.conversation)
	}
	attempt := m.work.attempt
	switch kind := entry.GetEvent().GetKind().(type) {
	case *runnelv1.Event_RunStarted:
		if m.work.task == nil {
			m.assign(m.flow.start())
		}
	case *runnelv1.Event_TurnFinished:
		if !entry.GetOutsideConversation() {
			m.window.settleUnanswered(entry.GetAdjustments().GetSkipsUnanswered())
		}
		m.onTurn(m.lastTurn)
	case *runnelv1.Event_ToolCallFinished:
		m.onCallFinished()
	case *runnelv1.Event_MessageAdded:
		m.onMessage()
	case *runnelv1.Event_Notice:
		m.onNotice(kind.Notice)
	}
	if m.work.attempt != attempt {
		m.attemptStart = entry.GetEvent().GetTime()
	}
}

// assign makes an assignment the current one.
func (m *Machine) assign(work assignment) {
	m.work = work
	m.notices = append(m.notices, work.notices...)
	m.output.invalid = nil
}

func (m *Machine) onTurn(turn *message) {
	for _, call := range turn.calls {
		call.task = m.work.task
	}
	if len(turn.calls) == 0 && m.schemaApplies() {
		if _, err := m.output.schema.check(turn.text); err != nil {
			m.assign(m.flow.extend(turn))
			m.output.invalid = err
			return
		}
	}
	m.assign(m.flow.turnFinished(turn))
}

func (m *Machine) onCallFinished() {
	if len(m.work.calls) > 0 && allFinished(m.work.calls) {
		m.repeats.noteTurn(m.work.calls)
		m.assign(m.flow.callsFinished())
	}
}

// onNotice applies the notices that change what the run does. The other kinds only inform clients.
func (m *Machine) onNotice(notice *runnelv1.Notice) {
	switch notice.GetKind() {
	case runnelv1.NoticeKind_NOTICE_KIND_PRINT:
		if len(m.notices) > 0 {
			m.notices = m.notices[1:]
		}
	case runnelv1.NoticeKind_NOTICE_KIND_OUTPUT_REPAIR:
		m.output.repairs++
		m.assign(m.flow.extend(&message{text: notice.GetMessage(), repair: true}))
	case runnelv1.NoticeKind_NOTICE_KIND_TASK_FAILED:
		if m.work.recovery == retryTask {
			m.output.repairs = 0
		}
		m.assign(m.flow.taskFailed(notice.GetMessage()))
	case runnelv1.NoticeKind_NOTICE_KIND_RETRIED:
		m.output.repairs = 0
		m.repeats.reset()
	case runnelv1.NoticeKind_NOTICE_KIND_CALL_REPEATED:
		m.repeats.unreported = nil
	}
}

// Step is what to do next. One field is set, or Calls and one of those that follow it.
type Step struct {
	// Append holds entries to append. If the last is a run_finished, they end the run.
	Append []*Entry
	// Model is a request to send. Record how it went with [ModelRequest.TurnFinished] or [Machine.Fail].
	Model *ModelRequest
	// Stop says why the task or the run cannot go on.
	Stop *Stop
	// Calls are to be made at the same time. Calls that are already in flight are listed too. A call to a server may
	// be sent only after its [Machine.Intent] is stored.
	Calls []*Call
	// Delegations are calls of delegates that need a child: see [Machine.Delegate].
	Delegations []*Call
	// Wait is a run_waiting or a children_awaited entry. Append it once nothing can happen until a signal or the
	// entry's deadline.
	Wait *Entry
}

// Stop is a failure that needs the run's calls and children to be stopped before it is recorded.
type Stop struct {
	Failure *Failure
	// EndsRun says that a chain may not recover from it.
	EndsRun bool
}

// Ends reports whether the step ends the run.
func (s Step) Ends() bool {
	return len(s.Append) > 0 && s.Append[len(s.Append)-1].GetEvent().GetRunFinished() != nil
}

// Next returns the step to carry out. It does not advance the run: the same step comes again until its entries have
// been applied.
func (m *Machine) Next() Step {
	if entries := m.unknownOutcomes(); entries != nil {
		return Step{Append: entries}
	}
	if entries := m.abandonedCalls(); entries != nil {
		return Step{Append: entries}
	}
	if step, ok := m.stepForEndedChildren(); ok {
		return step
	}
	if notice := m.repeats.notice(); notice != nil {
		return Step{Append: []*Entry{notice}}
	}
	if failure := m.repeats.failure(m.work.calls); failure != nil {
		return Step{Append: m.Close(failure)}
	}
	switch work := &m.work; {
	case len(m.notices) > 0:
		return Step{Append: m.notices[:1]}
	case work.failure != nil && work.fatal:
		return Step{Append: m.Close(work.failure)}
	case work.failure != nil:
		return Step{Append: m.Fail(work.failure)}
	case work.finished:
		return Step{Append: m.succeed(work.output)}
	case m.output.invalid != nil:
		return Step{Append: m.repairOutput()}
	case len(work.calls) > 0:
		return m.callStep()
	default:
		return m.turnStep()
	}
}

// callStep returns the step for the assignment's unfinished calls. Entries from the gate come first and by
// themselves, because they change which calls can be sent.
func (m *Machine) callStep() Step {
	var entries []*Entry
	var ready, pending, delegations []*Call
	for _, call := range m.work.calls {
		if call.Finished() || call.awaitsChild() {
			continue
		}
		switch entry := m.gate.check(call); {
		case entry != nil:
			entries = append(entries, entry)
		case call.pending():
			pending = append(pending, call)
		case m.ToolKind(call) == AgentTool:
			delegations = append(delegations, call)
		default:
			ready = append(ready, call)
		}
	}
	if entries != nil {
		return Step{Append: entries}
	}
	step := Step{Calls: ready, Delegations: delegations}
	pending = append(pending, m.pendingRelayedCalls()...)
	switch {
	case delegations != nil:
	case pending != nil:
		step.Wait = m.waitForAnswers(pending, m.plan.Definition.AskTimeout)
	case slices.ContainsFunc(m.work.calls, (*Call).awaitsChild):
		step.Wait = m.awaitChildren()
	}
	return step
}

// turnStep returns the step that gets the next turn, if the run's limits allow another.
func (m *Machine) turnStep() Step {
	definition := m.plan.Definition
	if limit := m.stepLimit(definition); m.steps >= limit {
		return Step{Append: m.Close(stepLimitFailure(limit))}
	}
	if call := m.work.directCall; call != nil {
		return Step{Append: []*Entry{m.directTurn(call)}}
	}
	switch {
	case !m.budgetSpent(definition):
		return m.modelStep()
	case m.Parent() != nil:
		return m.askForBudget()
	default:
		return Step{Wait: m.waitForOwnBudget()}
	}
}

// Attempt describes the current attempt at the current task. serial changes with each new attempt. limit is the time
// that the attempt may take, or zero if only the run's own timeout applies.
func (m *Machine) Attempt() (serial int, task string, limit time.Duration) {
	return m.work.attempt, m.work.task.id, m.work.task.timeout
}

// Fail returns the entries for a failure of the current task. They end the run, unless the task can be tried again or
// another task takes over. The worker must have stopped waiting for the task's calls.
func (m *Machine) Fail(failure *Failure) []*Entry {
	task := m.work.task
	if !m.work.recoverable() {
		if task.name != "" {
			failure = Failf(failure.Reason, "task %q: %s", task.name, failure.Message)
		}
		return m.Close(failure)
	}
	notice := Notice(runnelv1.NoticeKind_NOTICE_KIND_TASK_FAILED, task.id, failure.Message)
	if voided := m.VoidTurn(failure.Message, nil); voided != nil {
		return []*Entry{voided, notice}
	}
	return []*Entry{notice}
}
