package a2a

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/runnel-dev/runnel/api/segment"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// approvalsExtension is kagent's extension for approvals. The protocol itself gives them no form.
const approvalsExtension = "https://kagent.dev/extensions/hitl/v1"

// maxQuestionBytes bounds the calls in a question, which has each of them twice, for a gRPC client's sake.
const maxQuestionBytes = 512 << 10

// The types of the payloads that ask and answer. The first two are the extension's.
const (
	approvalRequest  = "tool_approval_request"
	approvalResponse = "tool_approval_response"
	inputRequest     = "input_request"
	inputResponse    = "input_response"
)

// asksForApprovals reports whether a request's lists of extensions have the one for approvals.
func asksForApprovals(lists []string) bool {
	return slices.ContainsFunc(strings.Split(strings.Join(lists, ","), ","), func(uri string) bool {
		return strings.TrimSpace(uri) == approvalsExtension
	})
}

type object = map[string]*structpb.Value

func objectValue(fields object) *structpb.Value {
	return structpb.NewStructValue(&structpb.Struct{Fields: fields})
}

// question returns the message of a task that needs input. It has a text for people, and payloads for programs.
func (t *task) question() *a2apb.Message {
	wait := t.tracker.Wait()
	calls := wait.GetPendingCalls()
	explanation := segment.ExplainWait(t.id, wait)
	if len(calls) == 0 {
		return t.newMessage(a2apb.Role_ROLE_AGENT, "", textPart(explanation))
	}
	lines := []string{explanation, "A message of text does not answer it, and is not passed to the agent."}
	hints := []string{explanation}
	var tools []*structpb.Value
	var requests []*a2apb.Part
	for _, call := range firstCalls(calls) {
		switch call.GetState() {
		case segment.AwaitingApproval:
			lines = append(lines, explainApproval(call))
			tools = append(tools, showApproval(call))
			if reason := call.GetApprovalReason(); reason != "" {
				hints = append(hints, fmt.Sprintf("%s (%s): %s", call.GetName(), call.GetId(), reason))
			}
		case segment.AwaitingInput:
			lines = append(lines, explainInput(call))
			requests = append(requests, showInputRequest(call))
		}
	}
	// An answer changes the question before it adds an event, so the sequence alone would not tell the two apart.
	id := fmt.Sprint(t.id, "-", t.sequence, "-", len(calls))
	message := t.newMessage(a2apb.Role_ROLE_AGENT, id, textPart(strings.Join(lines, "\n")))
	message.Parts = append(message.Parts, requests...)
	if len(tools) > 0 {
		message.Extensions = []string{approvalsExtension}
		message.Metadata = &structpb.Struct{Fields: object{approvalsExtension: objectValue(object{
			"type":  structpb.NewStringValue(approvalRequest),
			"hint":  structpb.NewStringValue(strings.Join(hints, "\n")),
			"tools": structpb.NewListValue(&structpb.ListValue{Values: tools}),
		})}}
	}
	return message
}

// firstCalls returns the calls that fit into one question. The others are asked about once these are answered.
func firstCalls(calls []*runnelv1.ToolCall) []*runnelv1.ToolCall {
	size := 0
	for i, call := range calls {
		size += proto.Size(call)
		if size > maxQuestionBytes && i > 0 {
			return calls[:i]
		}
	}
	return calls
}

// approvalID stands for all that an approver is shown. A call's own ID is only its position. Once the store has been
// restored, another call can have that, or the same call can ask again for a new reason.
func approvalID(call *runnelv1.ToolCall) string {
	hash := sha256.New()
	for _, text := range []string{call.GetName(), segment.ArgumentsOf(call), call.GetApprovalReason()} {
		hash.Write(fmt.Appendf(nil, "%d:%s", len(text), text))
	}
	return fmt.Sprintf("%s-%x", call.GetId(), hash.Sum(nil)[:8])
}

func explainApproval(call *runnelv1.ToolCall) string {
	how := fmt.Sprintf(`To approve %s %s, send the task this data part with a credential that has the scope approve: `+
		`{"type": %q, "approvals": [{"id": %q, "approved": true}]}`,
		call.GetName(), segment.ArgumentsOf(call), approvalResponse, approvalID(call))
	return strings.TrimSpace(call.GetApprovalReason() + " " + how)
}

func showApproval(call *runnelv1.ToolCall) *structpb.Value {
	arguments := exactValue(cmp.Or(segment.ArgumentsOf(call), "{}"))
	if arguments.GetStructValue() == nil {
		// Whoever approves must see what the tool will get.
		arguments = objectValue(object{"arguments_json": structpb.NewStringValue(segment.ArgumentsOf(call))})
	}
	return objectValue(object{
		"id":      structpb.NewStringValue(approvalID(call)),
		"call_id": structpb.NewStringValue(call.GetId()),
		"name":    structpb.NewStringValue(call.GetName()),
		"args":    arguments,
	})
}

func explainInput(call *runnelv1.ToolCall) string {
	return fmt.Sprintf(
		`To answer %s %s, send the task this data part: {"type": %q, "id": %q, "round": %d, "values": {…}}`,
		call.GetName(), call.GetInputRequestJson(), inputResponse, call.GetId(), call.GetInputRound())
}

func showInputRequest(call *runnelv1.ToolCall) *a2apb.Part {
	fields := object{
		"type":  structpb.NewStringValue(inputRequest),
		"id":    structpb.NewStringValue(call.GetId()),
		"round": structpb.NewNumberValue(float64(call.GetInputRound())),
		"name":  structpb.NewStringValue(call.GetName()),
	}
	if request := exactValue(call.GetInputRequestJson()); request != nil {
		fields["request"] = request
	} else {
		fields["request_json"] = structpb.NewStringValue(call.GetInputRequestJson())
	}
	return &a2apb.Part{Content: &a2apb.Part_Data{Data: objectValue(fields)}, MediaType: jsonType}
}
