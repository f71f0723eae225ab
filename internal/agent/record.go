package agent

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Record is what a run's log says, read without the run's plan. It is enough to show a run, to answer its calls and
// to end it. It is not safe for concurrent use.
type Record struct {
	ID       string
	Origin   *storev1.Origin
	Sequence int64  // of the last stored entry that was applied
	PlanHash []byte // nil until a worker has started the run
	Usage    runnelv1.Usage
	// Instances names the instance of each stateful MCP server that the run has used.
	Instances map[string]string

	// Where the run is in its life.
	created     *runnelv1.Event
	started     time.Time            // when its first worker started it
	claimed     time.Time            // when its latest worker did
	waiting     *runnelv1.RunWaiting // set while that is the latest event
	delay       *runnelv1.Delay      // set while the run is delayed
	finished    *runnelv1.Event
	noticeKinds []runnelv1.NoticeKind // each kind that the log has, once

	transcript
	steering steering

	// The run's tool calls, in the order of their IDs.
	calls          []*Call
	hadTaskFailure bool
	hadOrphans     bool // some call has been orphaned: see [callSending]
	guards         guards
	restores       restores
	aside          asideCalls
	family         family

	// What counts against the run's limits.
	steps     int
	clock     runningClock
	budget    *runnelv1.Budget // the run's own, if it has one
	budgetKey string           // of the signal that last changed the budget
}

// transcript is what has been said in a run.
type transcript struct {
	// messages is what the run adds to its session's conversation. The first is the run's input.
	messages []*message
	// imported is the earlier messages that the request brought.
	imported []*storev1.Message
	// lastTurn is the latest finished turn, even if it is not among the messages.
	lastTurn *message
	// lastModel is the "provider/model" of the latest turn that names one, finished or voided.
	lastModel string
	// streaming says that a turn has begun to arrive, and partial is its text so far.
	streaming bool
	partial   strings.Builder
	// modelCall is where that turn comes from, unless it has been charged. streamedBytes includes its reasoning.
	modelCall     *storev1.ModelCall
	streamedBytes int
	// skipsUnanswered says that a turn was had only by leaving earlier messages out. See unanswered.go.
	skipsUnanswered bool
	// trim is the latest that the log has, or nil.
	trim *storev1.Trim
}

func (t *transcript) input() *message { return t.messages[0] }

// NewRecord folds a log. If the entries lack their payloads, the record can be used only to show the run.
func NewRecord(entries []*Entry) (*Record, error) {
	first := entries[0]
	created := first.GetEvent().GetRunCreated()
	var payload storev1.Payload
	err := proto.Unmarshal(first.GetPayload(), &payload)
	if created == nil || err != nil {
		return nil, errors.New("the run's first event is damaged")
	}
	r := &Record{
		ID:       first.GetEvent().GetRunId(),
		Origin:   first.GetOrigin(),
		Sequence: 1,
		created:  first.GetEvent(),
		budget:   first.GetOrigin().GetRequest().GetBudget(),
	}
	r.imported = payload.GetImported()
	r.guards.noteImported(r.imported)
	r.messages = make([]*message, 1, 4) // with room for the turns of a short run
	r.messages[0] = &message{text: created.GetInput(), attachments: payload.GetAttachments()}
	for _, entry := range entries[1:] {
		r.Apply(entry)
	}
	return r, nil
}

// Agent returns the name of the run's agent.
func (r *Record) Agent() string { return r.created.GetRunCreated().GetAgent() }

// Ended reports whether the log has its last entry, the run_finished.
func (r *Record) Ended() bool { return r.finished != nil }

// Delay returns the trouble that the run is waiting out, or nil if it is not delayed.
func (r *Record) Delay() *runnelv1.Delay { return r.delay }

// HasNotice reports whether the log has a notice of a kind.
func (r *Record) HasNotice(kind runnelv1.NoticeKind) bool {
	return slices.Contains(r.noticeKinds, kind)
}

// Apply folds one more entry in.
func (r *Record) Apply(entry *Entry) {
	event := entry.GetEvent()
	r.Sequence = max(r.Sequence, event.GetSequence()) // an entry has no sequence until it is stored
	r.waiting = event.GetRunWaiting()
	r.clock.advance(entry, r.timeCounts())
	if instances := entry.GetInstances(); len(instances) > 0 {
		if r.Instances == nil {
			r.Instances = map[string]string{}
		}
		maps.Copy(r.Instances, instances)
	}

	if trim := entry.GetTrim(); trim != nil {
		r.applyTrim(trim)
	}

	switch kind := event.GetKind().(type) {
	case *runnelv1.Event_RunStarted:
		r.applyStart(entry)
	case *runnelv1.Event_TextDelta:
		r.partial.WriteString(kind.TextDelta.GetText())
		r.applyDelta(entry, kind.TextDelta)
	case *runnelv1.Event_ReasoningDelta:
		r.applyDelta(entry, kind.ReasoningDelta)
	case *runnelv1.Event_TurnVoided:
		r.lastModel = cmp.Or(kind.TurnVoided.GetModel(), r.lastModel)
		r.endTurn(kind.TurnVoided.GetUsage())
	case *runnelv1.Event_TurnFinished:
		r.applyTurn(entry, kind.TurnFinished)
	case *runnelv1.Event_SummaryMade:
		r.endTurn(kind.SummaryMade.GetUsage())
	case *runnelv1.Event_MessageAdded:
		r.applyMessage(entry, kind.MessageAdded)
	case *runnelv1.Event_BudgetChanged:
		r.budget = kind.BudgetChanged
		r.budgetKey = entry.GetSignal()
	case *runnelv1.Event_Notice:
		r.applyNotice(entry, kind.Notice)
	case *runnelv1.Event_RunDelayed:
		r.delay = kind.RunDelayed
	case *runnelv1.Event_RunResumed, *runnelv1.Event_RunWaiting, *runnelv1.Event_ChildrenAwaited:
		r.delay = nil
	case *runnelv1.Event_RunFinished:
		r.delay = nil
		r.finished = event
	default:
		r.applyToCall(entry)
	}
}

// timeCounts reports whether the time that is now passing can count as running time. It does not before the run has
// a plan, or while a batch's item is delayed.
func (r *Record) timeCounts() bool {
	delayedItem := r.delay != nil && r.Origin.GetBatchId() != ""
	return r.PlanHash != nil && !delayedItem
}

// applyStart folds in the start of a claim. Calls that an earlier claim left in flight will get no result.
func (r *Record) applyStart(entry *Entry) {
	if r.PlanHash == nil {
		r.PlanHash = entry.GetPlan()
		r.started = entry.GetEvent().GetTime().AsTime()
	}
	r.claimed = entry.GetEvent().GetTime().AsTime()
	r.delay = nil
	r.guards.inherit(entry.GetGuards())
	r.orphanCalls()
}

func (r *Record) applyDelta(entry *Entry, delta *runnelv1.TextDelta) {
	r.streaming = true
	r.streamedBytes += len(delta.GetText())
	r.modelCall = cmp.Or(r.modelCall, entry.GetModelCall())
}

func (r *Record) applyTurn(entry *Entry, finished *runnelv1.TurnFinished) {
	turn := &message{assistant: true, text: r.partial.String(), native: entry.GetPayload(), binding: entry.GetBinding()}
	providerIDs := entry.GetProviderCallIds()
	for i, view := range finished.GetToolCalls() {
		call := &Call{ID: view.GetId(), Name: view.GetName(), Arguments: view.GetArgumentsJson(), state: requested}
		call.runID = r.ID
		if i < len(providerIDs) {
			call.providerID = providerIDs[i]
		}
		turn.calls = append(turn.calls, call)
	}
	r.calls = append(r.calls, turn.calls...)
	r.lastTurn = turn
	r.lastModel = cmp.Or(finished.GetModel(), r.lastModel)
	if !entry.GetOutsideConversation() {
		r.messages = append(r.messages, turn)
	}
	r.steps++
	r.steering.unanswered = nil
	r.skipsUnanswered = r.skipsUnanswered || entry.GetAdjustments().GetSkipsUnanswered()
	r.endTurn(finished.GetUsage())
}

// endTurn clears the streamed text and charges the run for the turn, whether it was finished or voided.
func (r *Record) endTurn(usage *runnelv1.Usage) {
	r.partial.Reset()
	r.streaming = false
	r.modelCall = nil
	r.streamedBytes = 0
	addUsage(&r.Usage, usage)
}

func addUsage(sum, usage *runnelv1.Usage) {
	sum.InputTokens += usage.GetInputTokens()
	sum.OutputTokens += usage.GetOutputTokens()
	sum.CacheReadTokens += usage.GetCacheReadTokens()
	sum.CacheWriteTokens += usage.GetCacheWriteTokens()
	sum.ReasoningTokens += usage.GetReasoningTokens()
	sum.CostUsd += usage.GetCostUsd()
}

// usage returns a copy of the run's usage so far.
func (r *Record) usage() *runnelv1.Usage {
	usage := new(runnelv1.Usage)
	addUsage(usage, &r.Usage)
	return usage
}

// applyTrim folds in what a trim says of the run's own calls. The rest is for the [contextWindow].
func (r *Record) applyTrim(trim *storev1.Trim) {
	r.trim = trim
	for id, size := range trim.GetShownBytes() {
		if call := r.Call(id); call != nil {
			call.outcome.shownBytes = int(size)
		}
	}
	for _, id := range trim.GetClearedCalls() {
		if call := r.Call(id); call != nil {
			call.outcome.cleared = true
		}
	}
}

func (r *Record) applyNotice(entry *Entry, notice *runnelv1.Notice) {
	if !r.HasNotice(notice.GetKind()) {
		r.noticeKinds = append(r.noticeKinds, notice.GetKind())
	}
	switch notice.GetKind() {
	case runnelv1.NoticeKind_NOTICE_KIND_OUTPUT_REPAIR:
		if !entry.GetOutsideConversation() {
			r.messages = append(r.messages, &message{text: notice.GetMessage(), repair: true})
		}
	case runnelv1.NoticeKind_NOTICE_KIND_TASK_FAILED:
		r.hadTaskFailure = true
		r.orphanCalls()
		for _, call := range r.family.delegations {
			call.child.isAbandoned = true
		}
	case runnelv1.NoticeKind_NOTICE_KIND_RETRIED:
		// The entries so far are the failed run's. The retry gets its steps and its time afresh.
		r.steps = 0
		r.clock.used = 0
		r.budgetKey = ""  // the new run numbers its signals afresh
		r.modelCall = nil // the failed run was charged for a turn that it left unfinished
		for _, call := range r.calls {
			call.fromFailedRun = true
			call.wait.isClaimLost = call.wait.isClaimed
		}
		for _, call := range r.family.delegations {
			call.child.isInherited = true
		}
		r.family.inheritedUsage = entry.GetDescendantsUsage()
		r.restores.noteRetry(notice.GetSubject())
	case runnelv1.NoticeKind_NOTICE_KIND_STORE_RESTORED:
		r.restores.latest = notice.GetSubject()
	}
}

// Run returns the run as clients see it. The log does not say whether a run is queued, running or waiting, so the
// state must come from the store.
func (r *Record) Run(state runnelv1.RunState) *runnelv1.Run {
	request := r.Origin.GetRequest()
	run := &runnelv1.Run{
		Id:           r.ID,
		State:        state,
		Agent:        r.Agent(),
		Input:        r.input().text,
		Usage:        r.usage(),
		SessionId:    r.SessionID(),
		RequestId:    request.GetRequestId(),
		User:         request.GetUser(),
		Labels:       request.GetLabels(),
		BatchId:      r.Origin.GetBatchId(),
		RetryOf:      r.Origin.GetRetryOf(),
		LastSequence: r.Sequence,
		CreateTime:   r.created.GetTime(),
		StartTime:    request.GetStartTime(),
		EndTime:      r.finished.GetTime(),
		Budget:       r.budget,
		Delay:        r.delay,
		ParentRunId:  r.Parent().GetRunId(),
		RootRunId:    r.Parent().GetRootId(),
		ChildRunIds:  r.children(),
		TotalUsage:   r.totalUsage(),
		Model:        request.GetModel(),
		Attachments:  r.attachments(),
		ToolCalls:    r.showCalls(r.allCalls(), state),
	}
	if end := r.finished.GetRunFinished(); end != nil {
		run.Output = end.GetOutput()
		run.Error = end.GetError()
		run.EndReason = end.GetEndReason()
		run.Usage = end.GetUsage()
		run.TotalUsage = TotalUsage(end)
	}
	if state == runnelv1.RunState_RUN_STATE_WAITING {
		// If other entries have followed the run_waiting, the run can only be waiting for its calls.
		run.WaitReason = cmp.Or(r.waiting.GetReason(), runnelv1.WaitReason_WAIT_REASON_TOOL_CALLS)
		run.MonthlyBudget = r.waiting.GetMonthlyBudget()
		run.AgentBudget = r.waiting.GetAgentBudget()
	}
	return run
}

// TotalUsage returns what a run that has ended has spent, together with its descendants.
func TotalUsage(end *runnelv1.RunFinished) *runnelv1.Usage {
	return cmp.Or(end.GetTotalUsage(), end.GetUsage())
}
