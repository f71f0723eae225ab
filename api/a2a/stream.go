package a2a

import (
	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
)

// stream is what a client has been told of a task. Its first event is the whole task, and the rest are updates.
type stream struct {
	send          sendFunc
	historyLength *int32

	state     a2apb.TaskState                // as last sent; unspecified before the first event
	questions int                            // the tracker's count of changes at that time
	artifact  *a2apb.TaskArtifactUpdateEvent // not sent yet
}

// newStream returns nil if send is nil.
func newStream(historyLength *int32, send sendFunc) *stream {
	if send == nil {
		return nil
	}
	return &stream{send: send, historyLength: historyLength}
}

func (s *stream) hasBegun() bool {
	return s != nil && s.state != a2apb.TaskState_TASK_STATE_UNSPECIFIED
}

// beginStream sends the task as it is now, unless send is nil.
func (t *task) beginStream(historyLength *int32, send sendFunc) error {
	t.stream = newStream(historyLength, send)
	return t.report()
}

// updateAnswer notes a change of the artifact for the next report. No event makes more than one.
func (t *task) updateAnswer(part *a2apb.Part, appends bool) {
	if t.stream != nil {
		t.stream.artifact = &a2apb.TaskArtifactUpdateEvent{
			TaskId: t.id, ContextId: t.contextID, Artifact: newArtifact(part), Append: appends, LastChunk: t.end != nil,
		}
	}
}

// report sends what the latest event has changed.
func (t *task) report() error {
	s := t.stream
	if s == nil {
		return nil
	}
	if !s.hasBegun() {
		shown := t.show(s.historyLength)
		t.history = nil
		t.noteStatusSent()
		return s.send(&a2apb.StreamResponse{Payload: &a2apb.StreamResponse_Task{Task: shown}})
	}
	if update := s.artifact; update != nil {
		s.artifact = nil
		err := s.send(&a2apb.StreamResponse{Payload: &a2apb.StreamResponse_ArtifactUpdate{ArtifactUpdate: update}})
		if err != nil {
			return err
		}
	}
	state := t.state()
	asksAnew := state == inputRequired && t.tracker.Changes() != s.questions
	if state != s.state || state == working && t.news != "" || asksAnew {
		return t.sendStatus()
	}
	return nil
}

func (t *task) sendStatus() error {
	if t.stream == nil {
		return nil
	}
	t.noteStatusSent()
	update := &a2apb.TaskStatusUpdateEvent{TaskId: t.id, ContextId: t.contextID, Status: t.status()}
	return t.stream.send(&a2apb.StreamResponse{Payload: &a2apb.StreamResponse_StatusUpdate{StatusUpdate: update}})
}

func (t *task) noteStatusSent() {
	t.stream.state = t.state()
	t.stream.questions = t.tracker.Changes()
}
