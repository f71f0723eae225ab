package agent

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Record is what a run's log says, read without the run's plan. It is enough to show a run, to
// answer its calls and to end it.
type Record struct {
	ID       string
	Origin   *storev1.Origin
	Sequence int64  // of the last stored entry applied
	PlanHash []byte // nil until a worker has started the run
	Usage    runnelv1.Usage
	// Instances names the stateful MCP servers that the run has used, by server.
	Instances map[string]string

	created  *runnelv1.Event
	finished *runnelv1.Event
	waiting  *runnelv1.RunWaiting // while that is the latest event
	delay    *runnelv1.Delay      // until an event ends it
	started  time.Time

	input    *message
	messages []*message // the run's own part of the conversation, input first
	calls    []*Call
	guards   guards

	text      strings.Builder // of the turn that is streaming
	streaming bool
	lastTurn  *message

	steps       int
	active      time.Duration
	tick        time.Time // zero while the clock stands still
	budget      *runnelv1.Budget
	budgetKey   string
	trim        *storev1.Trim
	noticeKinds []runnelv1.NoticeKind
}

// NewRecord folds a log. Entries without their payloads give a record that is only good for showing.
func NewRecord(entries []*Entry) (*Record, error) {
	first := entries[0]
	created := first.GetEvent().GetRunCreated()
	var payload storev1.Payload
	if created == nil || proto.Unmarshal(first.GetPayload(), &payload) != nil {
		return nil, errors.New("the run's first event is damaged")
	}
	r := &Record{
		ID: first.GetEvent().GetRunId(), Origin: first.GetOrigin(), Sequence: 1, created: first.GetEvent(),
		input:  &message{text: created.GetInput(), attachments: payload.GetAttachments()},
		budget: first.GetOrigin().GetRequest().GetBudget(),
	}
	r.messages = append(make([]*message, 0, 4), r.input)
	for _, entry := range entries[1:] {
		r.Apply(entry)
	}
	return r, nil
}

// Agent returns the name of the run's agent.
func (r *Record) Agent() string { return r.created.GetRunCreated().GetAgent() }

// Ended reports whether the log is complete.
func (r *Record) Ended() bool { return r.finished != nil }

// Call returns the call with an ID, or nil.
func (r *Record) Call(id string) *Call {
	n, err := strconv.Atoi(strings.TrimPrefix(id, callPrefix))
	if err != nil || n < 1 || n > len(r.calls) || r.calls[n-1].ID != id {
		return nil
	}
	return r.calls[n-1]
}

// Apply folds one more entry in.
func (r *Record) Apply(entry *Entry) {
	event := entry.GetEvent()
	r.Sequence, r.waiting = max(r.Sequence, event.GetSequence()), event.GetRunWaiting()
	r.keepTime(entry)
	r.keepDelay(event)
	if len(entry.GetInstances()) > 0 {
		if r.Instances == nil {
			r.Instances = map[string]string{}
		}
		maps.Copy(r.Instances, entry.GetInstances())
	}

	switch kind := event.GetKind().(type) {
	case *runnelv1.Event_RunStarted:
		if r.PlanHash == nil {
			r.PlanHash, r.started = entry.GetPlan(), event.GetTime().AsTime()
		}
		r.guards.inherit(entry.GetGuards())
		r.orphanCalls()
	case *runnelv1.Event_TextDelta:
		r.text.WriteString(kind.TextDelta.GetText())
		r.streaming = true
	case *runnelv1.Event_ReasoningDelta:
		r.streaming = true
	case *runnelv1.Event_TurnVoided:
		r.endTurn(kind.TurnVoided.GetUsage())
	case *runnelv1.Event_TurnFinished:
		r.applyTurn(entry, kind.TurnFinished)
	case *runnelv1.Event_BudgetChanged:
		r.budget, r.budgetKey = kind.BudgetChanged, entry.GetSignal()
	case *runnelv1.Event_Notice:
		r.applyNotice(entry, kind.Notice)
	case *runnelv1.Event_RunFinished:
		r.finished = event
	default:
		r.applyToCall(entry)
	}
}

// keepTime adds up running time. Time in the queue, waiting for an answer or on a dead worker does
// not count, and neither do the delays of a batch's item.
func (r *Record) keepTime(entry *Entry) {
	event := entry.GetEvent()
	now := event.GetTime().AsTime()
	itemDelayed := r.delay != nil && r.Origin.GetBatchId() != ""
	if r.PlanHash != nil && !r.tick.IsZero() && event.GetRunStarted() == nil && !itemDelayed {
		r.active += max(now.Sub(r.tick)-time.Duration(entry.GetIdleMillis())*time.Millisecond, 0)
	}
	r.tick = now
	if event.GetRunWaiting() != nil {
		r.tick = time.Time{}
	}
}

func (r *Record) keepDelay(event *runnelv1.Event) {
	switch kind := event.GetKind().(type) {
	case *runnelv1.Event_RunDelayed:
		r.delay = kind.RunDelayed
	case *runnelv1.Event_RunResumed, *runnelv1.Event_RunStarted, *runnelv1.Event_RunWaiting,
		*runnelv1.Event_RunFinished:
		r.delay = nil
	}
}

// Delay returns what holds the run up, or nil.
func (r *Record) Delay() *runnelv1.Delay { return r.delay }

func (r *Record) endTurn(usage *runnelv1.Usage) {
	r.text.Reset()
	r.streaming = false
	r.Usage.InputTokens += usage.GetInputTokens()
	r.Usage.OutputTokens += usage.GetOutputTokens()
	r.Usage.CacheReadTokens += usage.GetCacheReadTokens()
	r.Usage.CacheWriteTokens += usage.GetCacheWriteTokens()
	r.Usage.ReasoningTokens += usage.GetReasoningTokens()
	r.Usage.CostUsd += usage.GetCostUsd()
}

func (r *Record) applyTurn(entry *Entry, turn *runnelv1.TurnFinished) {
	r.lastTurn = &message{
		assistant: true, text: r.text.String(), native: entry.GetPayload(), binding: entry.GetBinding(),
	}
	for i, asked := range turn.GetToolCalls() {
		call := &Call{ID: asked.GetId(), Name: asked.GetName(), Arguments: asked.GetArgumentsJson(), state: requested}
		if ids := entry.GetProviderCallIds(); i < len(ids) {
			call.providerID = ids[i]
		}
		r.lastTurn.calls, r.calls = append(r.lastTurn.calls, call), append(r.calls, call)
	}
	if !entry.GetOutsideConversation() {
		r.messages = append(r.messages, r.lastTurn)
	}
	r.steps++
	r.endTurn(turn.GetUsage())
}

// HasNotice reports whether the log has a notice of a kind.
func (r *Record) HasNotice(kind runnelv1.NoticeKind) bool {
	return slices.Contains(r.noticeKinds, kind)
}

func (r *Record) applyNotice(entry *Entry, notice *runnelv1.Notice) {
	if !r.HasNotice(notice.GetKind()) {
		r.noticeKinds = append(r.noticeKinds, notice.GetKind())
	}
	switch notice.GetKind() {
	case runnelv1.NoticeKind_NOTICE_KIND_HISTORY_TRIMMED:
		r.trim = entry.GetTrim()
		for id, size := range r.trim.GetShownBytes() {
			if call := r.Call(id); call != nil {
				call.shownBytes = int(size)
			}
		}
	case runnelv1.NoticeKind_NOTICE_KIND_OUTPUT_REPAIR:
		if !entry.GetOutsideConversation() {
			r.messages = append(r.messages, &message{text: notice.GetMessage()})
		}
	case runnelv1.NoticeKind_NOTICE_KIND_TASK_FAILED:
		r.orphanCalls()
	case runnelv1.NoticeKind_NOTICE_KIND_RETRIED:
		r.steps, r.active = 0, 0
		for _, call := range r.calls {
			call.carried = true
		}
		r.budgetKey = "" // the new run numbers its signals afresh
	}
}

// VoidTurn returns the entry that discards a broken turn, or nil if that showed and cost nothing.
func (r *Record) VoidTurn(reason string, usage *runnelv1.Usage) *Entry {
	if !r.streaming && usage.GetInputTokens()+usage.GetOutputTokens() == 0 {
		return nil
	}
	voided := &runnelv1.TurnVoided{Reason: Cut(reason, maxMessage), Usage: usage}
	return &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_TurnVoided{TurnVoided: voided}}}
}

// Close returns the entries that end the run with a failure or a cancellation.
func (r *Record) Close(failure *Failure) []*Entry {
	end := &runnelv1.RunFinished{
		State:     runnelv1.RunState_RUN_STATE_FAILED,
		Error:     Cut(failure.Message, maxMessage),
		EndReason: failure.Reason,
	}
	if failure.Reason == runnelv1.EndReason_END_REASON_CANCELLED ||
		failure.Reason == runnelv1.EndReason_END_REASON_INTERRUPTED {
		end.State = runnelv1.RunState_RUN_STATE_CANCELLED
	}
	return r.close(end)
}

// close leaves no partial turn and no call without a result, so that the session can go on.
func (r *Record) close(end *runnelv1.RunFinished) []*Entry {
	var entries []*Entry
	if void := r.VoidTurn("the run ended", nil); void != nil {
		entries = append(entries, void)
	}
	left := r.guards.cloneSession()
	for _, call := range r.calls {
		switch {
		case call.state == unknown:
			end.UnknownCallCount++
		case call.state == denied:
			end.DeniedCallCount++
		case call.Finished():
		case call.InFlight():
			end.UnknownCallCount++
			left.noteUnknown(call)
			entries = append(entries, call.Unknown("the run ended first"))
		case call.state == awaitingResult:
			entries = append(entries, call.end(cancelled,
				"The run ended before the caller gave this call's result. "+
					"The caller may have carried it out, so check before calling again."))
		default:
			entries = append(entries, call.end(cancelled, "The call was not made: the run ended first."))
		}
	}
	end.Usage = r.usage()
	last := &Entry{Event: &runnelv1.Event{Kind: &runnelv1.Event_RunFinished{RunFinished: end}}}
	// A run that never started has not seen its session's guards, so it must not replace them.
	if r.PlanHash != nil && left.session != nil && r.Origin.GetRequest().GetSessionId() != "" {
		last.Guards = &storev1.Guards{Tools: left.session, StandIns: r.guards.standIns}
	}
	entries = append(entries, last)
	for _, entry := range entries {
		entry.Closing = true
	}
	return entries
}

func (r *Record) usage() *runnelv1.Usage {
	u := &r.Usage
	return &runnelv1.Usage{
		InputTokens: u.InputTokens, OutputTokens: u.OutputTokens, CacheReadTokens: u.CacheReadTokens,
		CacheWriteTokens: u.CacheWriteTokens, ReasoningTokens: u.ReasoningTokens, CostUsd: u.CostUsd,
	}
}

// Run returns the run as clients see it. Whether it is queued, running or waiting is not in the
// log, so the store says.
func (r *Record) Run(state runnelv1.RunState) *runnelv1.Run {
	request := r.Origin.GetRequest()
	run := &runnelv1.Run{
		Id: r.ID, State: state, Agent: r.Agent(), Input: r.input.text, Usage: r.usage(),
		SessionId: request.GetSessionId(), RequestId: request.GetRequestId(), User: request.GetUser(),
		Labels:  request.GetLabels(),
		BatchId: r.Origin.GetBatchId(), LastSequence: r.Sequence, CreateTime: r.created.GetTime(),
		EndTime: r.finished.GetTime(),
		Budget:  r.budget, Delay: r.delay, RetryOf: r.Origin.GetRetryOf(),
	}
	for _, call := range r.calls {
		run.ToolCalls = append(run.ToolCalls, call.view())
	}
	if end := r.finished.GetRunFinished(); end != nil {
		run.Output, run.Error, run.EndReason, run.Usage = end.GetOutput(), end.GetError(), end.GetEndReason(), end.GetUsage()
	}
	if state == runnelv1.RunState_RUN_STATE_WAITING {
		run.WaitReason = max(r.waiting.GetReason(), runnelv1.WaitReason_WAIT_REASON_TOOL_CALLS)
	}
	return run
}
