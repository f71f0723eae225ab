package service

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file takes in the earlier messages that a request brings. They are only ever shown to the model: their calls
// are not the run's, so nothing can approve or send them.

const (
	maxImported = 10_000 // messages
	maxOpening  = 512
)

// checkHistory refuses what no provider would take. What only some refuse, such as a conversation that the model
// begins or two messages in a row from the user, is adapted when it is sent.
func checkHistory(history []*runnelv1.Message) error {
	if len(history) > maxImported {
		return tooLarge("history", "has more than %d messages", maxImported)
	}
	for i, message := range history {
		if err := checkImportedMessage(message); err != nil {
			return within(fmt.Sprintf("history[%d].", i), err)
		}
	}
	return nil
}

func checkImportedMessage(message *runnelv1.Message) error {
	calls := message.GetToolCalls()
	isUser := message.GetRole() == runnelv1.Role_ROLE_USER
	switch {
	case !isUser && message.GetRole() != runnelv1.Role_ROLE_ASSISTANT:
		return invalid("role", "must be ROLE_USER or ROLE_ASSISTANT")
	case isUser && len(calls) > 0:
		return invalid("tool_calls", "only an assistant's message can have them")
	case len(calls) > agent.MaxCalls:
		return tooLarge("tool_calls", "has more than %d entries", agent.MaxCalls)
	case len(message.GetAttachmentTypes()) > maxAttachments:
		return tooLarge("attachment_types", "has more than %d entries", maxAttachments)
	case len(message.GetAttachments()) > maxAttachments:
		return tooLarge("attachments", "has more than %d entries", maxAttachments)
	case strings.TrimSpace(importedText(message)) == "" && len(calls) == 0:
		return invalid("text", "is required in a message without tool_calls")
	}
	for i, call := range calls {
		if err := checkImportedCall(call, calls[:i]); err != nil {
			return within(fmt.Sprintf("tool_calls[%d].", i), err)
		}
	}
	return checkText("text", importedText(message))
}

func checkImportedCall(call *runnelv1.ToolCall, before []*runnelv1.ToolCall) error {
	hasSameID := func(other *runnelv1.ToolCall) bool { return other.GetId() == call.GetId() }
	switch state := call.GetState(); {
	case call.GetResult() == nil:
		return invalid("result", "is required, because a call in the history is never made")
	case state != runnelv1.ToolCallState_TOOL_CALL_STATE_UNSPECIFIED && !lifecycle.CallFinished(state):
		return invalid("state", "must be that of a call that has ended, or be left out")
	case call.GetId() != "" && slices.ContainsFunc(before, hasSameID):
		return invalid("id", "%q is the ID of an earlier call of the message", excerpt(call.GetId()))
	}
	arguments := cmp.Or(call.GetArgumentsJson(), "{}")
	err := cmp.Or(
		checkRequired("name", call.GetName()),
		checkText("arguments_json", arguments),
		checkText("edited_arguments_json", call.GetEditedArgumentsJson()),
		checkText("result.text", call.GetResult().GetText()),
	)
	// A model does sometimes write arguments that are not JSON, and ListMessages gives such a call back as failed.
	if err != nil || call.GetState() == runnelv1.ToolCallState_TOOL_CALL_STATE_FAILED {
		return err
	}
	return checkJSONObject("arguments_json", arguments)
}

// importedText returns a message's text, with a note for each attachment, whose content a Message does not have.
func importedText(message *runnelv1.Message) string {
	text := message.GetText()
	mediaTypes := message.GetAttachmentTypes()
	if len(mediaTypes) == 0 {
		for _, attachment := range message.GetAttachments() {
			mediaTypes = append(mediaTypes, attachment.GetMediaType())
		}
	}
	for _, mediaType := range mediaTypes {
		text += fmt.Sprintf("\n[An attachment of the type %q is no longer available.]", excerpt(mediaType))
	}
	return text
}

// importHistory returns checked messages in their stored form.
func importHistory(history []*runnelv1.Message) (imported []*storev1.Message) {
	calls := 0
	for _, message := range history {
		stored := &storev1.Message{
			Assistant: message.GetRole() == runnelv1.Role_ROLE_ASSISTANT,
			Text:      importedText(message),
		}
		for _, call := range message.GetToolCalls() {
			calls++
			// The caller's IDs need only be unique within a message, and providers demand more.
			id := fmt.Sprint("call_h", calls)
			stored.Calls = append(stored.Calls, &storev1.StoredCall{Call: importCall(id, call), ProviderId: id})
		}
		imported = append(imported, stored)
	}
	return imported
}

// importCall copies only what a model sees, so that a caller cannot put words such as an approver's name on record.
func importCall(id string, call *runnelv1.ToolCall) *runnelv1.ToolCall {
	const succeeded = runnelv1.ToolCallState_TOOL_CALL_STATE_SUCCEEDED
	state := cmp.Or(call.GetState(), succeeded)
	if state == succeeded && call.GetResult().GetIsError() {
		state = runnelv1.ToolCallState_TOOL_CALL_STATE_FAILED
	}
	return &runnelv1.ToolCall{
		Id:                  id,
		Name:                agent.ToolName(call.GetName()),
		ArgumentsJson:       cmp.Or(call.GetArgumentsJson(), "{}"),
		EditedArgumentsJson: call.GetEditedArgumentsJson(),
		State:               state,
		Result:              &runnelv1.ToolResult{Text: call.GetResult().GetText(), IsError: state != succeeded},
	}
}

// openingOf returns [storev1.Origin.Opening], which is empty only if there are no messages.
func openingOf(imported []*storev1.Message) string {
	if len(imported) == 0 {
		return ""
	}
	first := imported[max(slices.IndexFunc(imported, func(m *storev1.Message) bool { return !m.GetAssistant() }), 0)]
	if text := strings.TrimSpace(first.GetText()); text != "" {
		return agent.Cut(text, maxOpening)
	}
	return first.GetCalls()[0].GetCall().GetName()
}
