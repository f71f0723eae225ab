package a2a

import (
	"encoding/json"
	"slices"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/api/segment"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file reads the answers in a message.

func isAnswer(part *a2apb.Part) bool {
	kind := part.GetData().GetStructValue().GetFields()["type"].GetStringValue()
	return kind == approvalResponse || kind == inputResponse
}

// answerPayloads returns what a message has under the extension's name, and its data parts that are answers.
func answerPayloads(message *a2apb.Message) (payloads []*structpb.Value) {
	if payload := message.GetMetadata().GetFields()[approvalsExtension]; payload != nil {
		payloads = append(payloads, payload)
	}
	for _, part := range message.GetParts() {
		if isAnswer(part) {
			payloads = append(payloads, part.GetData())
		}
	}
	return payloads
}

// readAnswers returns a message's answers, each for another call of the run.
func readAnswers(message *a2apb.Message, log *service.RunLog) (answers []*resolution, _ error) {
	for i, part := range message.GetParts() {
		if part.GetRaw() != nil || part.GetUrl() != "" {
			return nil, contentTypeNotSupported.errorf("%s: only a task's first message can have files", partField(i))
		}
	}
	run := log.Run
	asked := approvalsOf(log)
	for _, value := range answerPayloads(message) {
		more, err := parseAnswers(value, asked)
		if err != nil {
			return nil, err
		}
		answers = append(answers, more...)
	}
	for i, answer := range answers {
		answer.RunId = run.GetId()
		id := answer.GetCallId()
		if !slices.ContainsFunc(run.GetToolCalls(), func(call *runnelv1.ToolCall) bool { return call.GetId() == id }) {
			return nil, httpcall.Invalid("id", "the task has no call %.100q", id)
		}
		if slices.ContainsFunc(answers[:i], func(earlier *resolution) bool { return earlier.GetCallId() == id }) {
			return nil, httpcall.Invalid("id", "the call %q is answered twice", id)
		}
	}
	return answers, nil
}

// approvals are the calls that have asked for approval, as they are now, by the ID of the latest time that each asked.
type approvals map[string]*runnelv1.ToolCall

// approvalsOf takes the IDs from the events, as a question does. So an ID stays the same once its call is answered.
func approvalsOf(log *service.RunLog) approvals {
	shown := map[string]*runnelv1.ToolCall{}
	for _, event := range log.Events {
		if call := event.GetToolCallPending().GetCall(); call.GetState() == segment.AwaitingApproval {
			shown[call.GetId()] = call
		}
	}
	asked := approvals{}
	for _, call := range log.Run.GetToolCalls() {
		if question := shown[call.GetId()]; question != nil {
			asked[approvalID(question)] = call
		}
	}
	return asked
}

// answerPayload has the fields of both types of answer.
type answerPayload struct {
	Type      string `json:"type"`
	Approvals []struct {
		ID              string `json:"id"`
		Approved        *bool  `json:"approved"`
		RejectionReason string `json:"rejection_reason"`
	} `json:"approvals"`

	ID       string           `json:"id"`
	Round    int32            `json:"round"`
	Values   *json.RawMessage `json:"values"` // an object, or its JSON in a string
	Declined bool             `json:"declined"`
}

func parseAnswers(value *structpb.Value, asked approvals) ([]*resolution, error) {
	var payload answerPayload
	text, err := formatValue(value)
	if err == nil {
		err = json.Unmarshal([]byte(text), &payload)
	}
	switch {
	case err != nil:
		return nil, httpcall.Invalid("message", "its answer is malformed: %v", err)
	case payload.Type == approvalResponse:
		return payload.decisions(asked)
	case payload.Type == inputResponse:
		answer, err := payload.input()
		return []*resolution{answer}, err
	default:
		return nil, httpcall.Invalid("type", "must be %s or %s", approvalResponse, inputResponse)
	}
}

func (p answerPayload) decisions(asked approvals) (answers []*resolution, _ error) {
	if len(p.Approvals) == 0 {
		return nil, httpcall.Invalid("approvals", "is required")
	}
	for _, approval := range p.Approvals {
		if approval.Approved == nil {
			return nil, httpcall.Invalid("approvals.approved", "must be true or false")
		}
		call := asked[approval.ID]
		if call == nil {
			return nil, httpcall.Invalid("approvals.id",
				"the task has no approval %.100q; get the task to see what it asks now", approval.ID)
		}
		// The service would take this denial for the answer to the call's first input request. It never takes an
		// approval for that, and accepts only the one that stands.
		if call.GetInputRound() > 0 && !*approval.Approved {
			return nil, unsupportedOperation.errorf("the call %q was already approved, and that stands", call.GetId())
		}
		answer := &resolution{CallId: call.GetId(), Answer: denial(approval.RejectionReason)}
		if *approval.Approved {
			approve := new(runnelv1.ResolveToolCallRequest_Approve)
			answer.Answer = &runnelv1.ResolveToolCallRequest_Approve_{Approve: approve}
		}
		answers = append(answers, answer)
	}
	return answers, nil
}

func (p answerPayload) input() (*resolution, error) {
	if p.Declined == (p.Values != nil) {
		return nil, httpcall.Invalid("values", "is required, unless declined is true in its place")
	}
	answer := &resolution{CallId: p.ID, InputRound: p.Round, Answer: denial("")}
	if !p.Declined {
		result := &runnelv1.ResolveToolCallRequest_Result{Text: string(*p.Values)}
		if quoted := gjson.Parse(result.GetText()); quoted.Type == gjson.String {
			result.Text = quoted.Str
		}
		answer.Answer = &runnelv1.ResolveToolCallRequest_Result_{Result: result}
	}
	return answer, nil
}

func denial(reason string) *runnelv1.ResolveToolCallRequest_Deny_ {
	return &runnelv1.ResolveToolCallRequest_Deny_{Deny: &runnelv1.ResolveToolCallRequest_Deny{Reason: reason}}
}
