package agent

import (
	"strings"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// maxExchangeMedia bounds the tool results with media that a session keeps of one run. The latest are kept.
const maxExchangeMedia = 16 << 20

// Exchange returns the messages that an ended run adds to its session, or nil if it adds none.
//
// It leaves out whatever a provider may have rejected, because that would fail every later run of the session too.
// That is the input of a run that failed before the model's first turn, and any media that no turn has followed.
func (r *Record) Exchange() *storev1.Exchange {
	if !r.addsToSession() {
		return nil
	}
	exchange := &storev1.Exchange{Instances: r.Instances}
	if r.trim != nil {
		exchange.KeptExchanges = new(r.trim.GetKeptExchanges())
	}

	mediaFromHere := 0 // the bytes of media in the calls that are still to be stored
	for _, m := range r.messages {
		for _, call := range m.calls {
			mediaFromHere += len(call.outcome.mediaResult)
		}
	}
	for i, m := range r.messages {
		accepted := i < len(r.messages)-1 // a later message shows that the provider took this one
		stored := &storev1.Message{Assistant: m.assistant, Text: m.text, Native: m.native, Binding: m.binding}
		if accepted {
			stored.Attachments = m.attachments
		}
		for _, call := range m.calls {
			stored.Calls = append(stored.Calls, storeCall(call, accepted && mediaFromHere <= maxExchangeMedia))
			mediaFromHere -= len(call.outcome.mediaResult)
		}
		exchange.Messages = append(exchange.Messages, stored)
	}

	// The run's answer is missing so far if it came from a task outside the conversation.
	output := r.finished.GetRunFinished().GetOutput()
	last := r.messages[len(r.messages)-1]
	if output != "" && (!last.assistant || !strings.Contains(last.text, output)) {
		exchange.Messages = append(exchange.Messages, &storev1.Message{Assistant: true, Text: output})
	}
	return exchange
}

// addsToSession reports whether the session should remember an ended run. It should if the run got a turn or an
// answer. It should also if the run was interrupted, or cancelled after it began, since its input was not at fault.
func (r *Record) addsToSession() bool {
	if r.Origin.GetRequest().GetSessionId() == "" {
		return false
	}
	end := r.finished.GetRunFinished()
	return len(r.messages) > 1 ||
		end.GetState() == runnelv1.RunState_RUN_STATE_SUCCEEDED ||
		end.GetState() == runnelv1.RunState_RUN_STATE_CANCELLED && r.PlanHash != nil ||
		end.GetEndReason() == runnelv1.EndReason_END_REASON_INTERRUPTED
}

func storeCall(call *Call, withMedia bool) *storev1.StoredCall {
	stored := &storev1.StoredCall{
		Call:       call.view(),
		ProviderId: call.providerID,
		ShownBytes: int32(call.outcome.shownBytes),
	}
	if withMedia {
		stored.MediaResult = call.outcome.mediaResult
	}
	return stored
}

// loadExchange returns the messages of an exchange from a session's history.
func loadExchange(exchange *storev1.Exchange) []*message {
	messages := make([]*message, len(exchange.GetMessages()))
	for i, stored := range exchange.GetMessages() {
		m := &message{
			assistant:   stored.GetAssistant(),
			text:        stored.GetText(),
			attachments: stored.GetAttachments(),
			native:      stored.GetNative(),
			binding:     stored.GetBinding(),
		}
		for _, call := range stored.GetCalls() {
			m.calls = append(m.calls, loadCall(call))
		}
		messages[i] = m
	}
	return messages
}

func loadCall(stored *storev1.StoredCall) *Call {
	view := stored.GetCall()
	call := &Call{
		Name:       view.GetName(),
		Arguments:  view.GetArgumentsJson(),
		providerID: stored.GetProviderId(),
		state:      view.GetState(),
		outcome:    callOutcome{result: view.GetResult(), shownBytes: int(stored.GetShownBytes())},
	}
	if len(stored.GetMediaResult()) > 0 {
		call.outcome.mediaResult = stored.GetMediaResult()
	}
	return call
}
