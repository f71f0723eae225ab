package a2a

import (
	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// This file spares reflection for the events that every stream has, and some have thousands of. It writes only the
// fields that task.go sets.

// encodePlainEvent appends an event that has no part but plain text. It returns false for any other.
func encodePlainEvent(out *rawjson.Builder, event *a2apb.StreamResponse) bool {
	text, status, shown := event.GetArtifactUpdate(), event.GetStatusUpdate(), event.GetTask()
	switch {
	case text != nil && onlyPart(text).GetMediaType() == "": // only an answer in JSON has one
		encodeTextUpdate(out, text)
	case status != nil && isPlain(status.GetStatus()):
		out.Raw(`{"statusUpdate":{"taskId":`).String(status.GetTaskId())
		out.Raw(`,"contextId":`).String(status.GetContextId())
		encodeStatus(out.Raw(`,"status":`), status.GetStatus())
		out.Raw(`}}`)
	case shown != nil && isPlain(shown.GetStatus()) && len(shown.GetArtifacts()) == 0 && len(shown.GetHistory()) == 1:
		out.Raw(`{"task":{"id":`).String(shown.GetId())
		out.Raw(`,"contextId":`).String(shown.GetContextId())
		encodeStatus(out.Raw(`,"status":`), shown.GetStatus())
		encodeTextMessage(out.Raw(`,"history":[`), shown.GetHistory()[0])
		out.Raw(`]}}`)
	default:
		return false
	}
	return true
}

// isPlain reports whether a status has no question, which is the one message with more than a text.
func isPlain(status *a2apb.TaskStatus) bool { return status.GetState() != inputRequired }

func encodeStatus(out *rawjson.Builder, status *a2apb.TaskStatus) {
	out.Raw(`{"state":`).String(status.GetState().String())
	if message := status.GetMessage(); message != nil {
		encodeTextMessage(out.Raw(`,"message":`), message)
	}
	out.Raw(`,"timestamp":`).String(status.GetTimestamp().AsTime().Format("2006-01-02T15:04:05.000Z")).Raw(`}`)
}

func encodeTextMessage(out *rawjson.Builder, message *a2apb.Message) {
	out.Raw(`{"messageId":`).String(message.GetMessageId())
	out.Raw(`,"contextId":`).String(message.GetContextId())
	out.Raw(`,"taskId":`).String(message.GetTaskId())
	out.Raw(`,"role":`).String(message.GetRole().String())
	out.Raw(`,"parts":[{"text":`).String(message.GetParts()[0].GetText()).Raw(`}]}`)
}

func onlyPart(update *a2apb.TaskArtifactUpdateEvent) *a2apb.Part {
	return update.GetArtifact().GetParts()[0]
}

func encodeTextUpdate(out *rawjson.Builder, update *a2apb.TaskArtifactUpdateEvent) {
	out.Raw(`{"artifactUpdate":{"taskId":`).String(update.GetTaskId())
	out.Raw(`,"contextId":`).String(update.GetContextId())
	out.Raw(`,"artifact":{"artifactId":`).String(update.GetArtifact().GetArtifactId())
	out.Raw(`,"parts":[{"text":`).String(onlyPart(update).GetText()).Raw(`}]}`)
	if update.GetAppend() {
		out.Raw(`,"append":true`)
	}
	if update.GetLastChunk() {
		out.Raw(`,"lastChunk":true`)
	}
	out.Raw(`}}`)
}
