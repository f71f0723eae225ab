package a2a

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/api/segment"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	submitted     = a2apb.TaskState_TASK_STATE_SUBMITTED
	working       = a2apb.TaskState_TASK_STATE_WORKING
	inputRequired = a2apb.TaskState_TASK_STATE_INPUT_REQUIRED
	completed     = a2apb.TaskState_TASK_STATE_COMPLETED
	failed        = a2apb.TaskState_TASK_STATE_FAILED
	canceled      = a2apb.TaskState_TASK_STATE_CANCELED

	// answerID names a task's only artifact.
	answerID = "answer"
	// maxHistoryBytes has room for the largest input, and keeps a task under the 4 MiB that a gRPC client accepts.
	maxHistoryBytes = 1<<20 + 256<<10
)

var stateOfEnd = map[runnelv1.RunState]a2apb.TaskState{
	runnelv1.RunState_RUN_STATE_SUCCEEDED: completed,
	runnelv1.RunState_RUN_STATE_FAILED:    failed,
	runnelv1.RunState_RUN_STATE_CANCELLED: canceled,
}

// task is what a run's events amount to. A client that applies a stream's updates has the same as one that gets it.
//
// Its artifact holds only what may still become the answer, which is the text of the latest turn. A turn that is voided
// leaves it empty. So does one that calls tools, whose text becomes a message.
type task struct {
	id, contextID string
	messageID     string // of the message that has started it
	// answersWithData reports whether an answer in JSON is to be a data part.
	answersWithData func() bool
	// mayBeReplay says that the events may be old ones, of a message that is sent again. A wait among them may have
	// had its answer.
	mayBeReplay bool
	stream      *stream // nil unless the client gets updates

	sequence int64 // of the latest event
	time     *timestamppb.Timestamp
	started  bool
	tracker  segment.Tracker
	end      *runnelv1.RunFinished
	news     string // what there is to tell of a task that is submitted or working

	text      strings.Builder
	turnEnded bool // the next delta begins another text

	history      []*a2apb.Message
	historyBytes int
}

func (t *task) apply(event *runnelv1.Event) {
	t.id = event.GetRunId()
	t.sequence = event.GetSequence()
	t.time = event.GetTime()
	t.news = ""
	t.tracker.Apply(event)
	switch kind := event.GetKind().(type) {
	case *runnelv1.Event_RunCreated:
		t.remember(a2apb.Role_ROLE_USER, t.messageID, kind.RunCreated.GetInput())
	case *runnelv1.Event_MessageAdded:
		t.remember(a2apb.Role_ROLE_USER, kind.MessageAdded.GetRequestId(), kind.MessageAdded.GetText())
	case *runnelv1.Event_RunStarted:
		t.started = true
	case *runnelv1.Event_TextDelta:
		t.addText(kind.TextDelta.GetText())
	case *runnelv1.Event_TurnVoided:
		t.clearText()
	case *runnelv1.Event_TurnFinished:
		t.finishTurn(kind.TurnFinished)
	case *runnelv1.Event_ToolCallStarted:
		t.news = "Calling " + kind.ToolCallStarted.GetName() + "."
	case *runnelv1.Event_RunDelayed:
		t.news = fmt.Sprintf("Delayed by %s: %s", kind.RunDelayed.GetSubject(), kind.RunDelayed.GetMessage())
	case *runnelv1.Event_RunFinished:
		t.finish(kind.RunFinished)
	}
}

func (t *task) addText(delta string) {
	if t.turnEnded {
		t.text.Reset()
		t.turnEnded = false
	}
	t.updateAnswer(textPart(delta), t.text.Len() > 0)
	t.text.WriteString(delta)
}

func (t *task) clearText() {
	if t.text.Len() > 0 {
		t.text.Reset()
		t.updateAnswer(textPart(""), false)
	}
}

func (t *task) finishTurn(turn *runnelv1.TurnFinished) {
	if len(turn.GetToolCalls()) > 0 {
		if !t.turnEnded { // otherwise the text is an earlier turn's
			t.news = t.text.String()
			t.remember(a2apb.Role_ROLE_AGENT, "", t.news)
		}
		t.clearText()
	}
	t.turnEnded = true
}

// finish makes the artifact the run's output, which need not be what the model wrote last.
func (t *task) finish(end *runnelv1.RunFinished) {
	t.end = end
	switch {
	case t.state() != completed:
		t.clearText()
	case t.stream == nil:
	default:
		answer := t.answer()
		if t.text.Len() > 0 && answer.GetText() == t.text.String() {
			t.updateAnswer(textPart(""), true)
		} else {
			t.updateAnswer(answer, false)
		}
	}
}

// answer returns the content of the artifact, or nil if there is none.
func (t *task) answer() *a2apb.Part {
	if t.state() != completed {
		if t.text.Len() == 0 {
			return nil
		}
		return textPart(t.text.String())
	}
	output := t.end.GetOutput()
	mayBeJSON := strings.HasPrefix(output, "{") || strings.HasPrefix(output, "[")
	if !mayBeJSON || !t.answersWithData() {
		return textPart(output)
	}
	part := textPart(output)
	part.MediaType = jsonType
	if value := exactValue(output); value != nil {
		part.Content = &a2apb.Part_Data{Data: value}
	}
	return part
}

func textPart(text string) *a2apb.Part { return &a2apb.Part{Content: &a2apb.Part_Text{Text: text}} }

// newMessage returns a message of the task. Without an ID, it is named after the latest event.
func (t *task) newMessage(role a2apb.Role, id string, parts ...*a2apb.Part) *a2apb.Message {
	if id == "" {
		id = fmt.Sprint(t.id, "-", t.sequence)
	}
	return &a2apb.Message{MessageId: id, TaskId: t.id, ContextId: t.contextID, Role: role, Parts: parts}
}

// remember adds a message to the history, and drops the oldest if that grows too large.
func (t *task) remember(role a2apb.Role, id, text string) {
	if text == "" || t.stream.hasBegun() {
		return
	}
	message := t.newMessage(role, id, textPart(text))
	t.history = append(t.history, message)
	t.historyBytes += proto.Size(message)
	for t.historyBytes > maxHistoryBytes {
		t.historyBytes -= proto.Size(t.history[0])
		t.history = t.history[1:]
	}
}

func (t *task) state() a2apb.TaskState {
	switch {
	case t.end != nil:
		return stateOfEnd[t.end.GetState()]
	case t.tracker.Waits():
		return inputRequired
	case t.started:
		return working
	default:
		return submitted
	}
}

func (t *task) status() *a2apb.TaskStatus {
	status := &a2apb.TaskStatus{
		State:     t.state(),
		Timestamp: timestamppb.New(t.time.AsTime().Truncate(time.Millisecond)),
	}
	if status.GetState() == inputRequired {
		status.Message = t.question()
	} else if text := cmp.Or(t.end.GetError(), t.news); text != "" {
		status.Message = t.newMessage(a2apb.Role_ROLE_AGENT, "", textPart(text))
	}
	return status
}

// show returns the task with at most historyLength messages, unless that is nil.
func (t *task) show(historyLength *int32) *a2apb.Task {
	history := t.history
	if historyLength != nil {
		history = history[max(len(history)-int(*historyLength), 0):]
	}
	shown := &a2apb.Task{Id: t.id, ContextId: t.contextID, Status: t.status(), History: slices.Clip(history)}
	if answer := t.answer(); answer != nil {
		shown.Artifacts = []*a2apb.Artifact{newArtifact(answer)}
	}
	return shown
}

func newArtifact(part *a2apb.Part) *a2apb.Artifact {
	return &a2apb.Artifact{ArtifactId: answerID, Parts: []*a2apb.Part{part}}
}
