package a2a

import (
	"context"
	"errors"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

type resolution = runnelv1.ResolveToolCallRequest

// answer gives a task the answers in a message. A stream begins with the task before any event that follows from them.
func (c caller) answer(
	ctx context.Context, request *a2apb.SendMessageRequest, waits bool, send sendFunc,
) (*task, error) {
	t, answers, err := c.prepareAnswers(ctx, request.GetMessage())
	if err != nil {
		return nil, err
	}
	request.Message = nil // gRPC keeps the request for as long as the call lasts
	begin := func() (rests bool, _ error) {
		if err := c.resolve(ctx, t, answers); err != nil {
			return false, err
		}
		answers = nil
		if err := t.beginStream(historyLengthOf(request), send); err != nil {
			return false, err
		}
		if t.end != nil || !t.tracker.Waits() {
			return t.end != nil, nil
		}
		// Clients look for a last status to tell the end of a stream from its loss.
		return true, t.sendStatus()
	}
	if waits {
		return t, c.resume(ctx, t, begin)
	}
	_, err = begin()
	return t, err
}

// prepareAnswers returns a message's task and its answers. A task that has ended takes the answers that it has had, so
// that they can be sent again. A message without answers leaves a task that needs input as it is, so that no text
// passes for an approval.
func (c caller) prepareAnswers(ctx context.Context, message *a2apb.Message) (*task, []*resolution, error) {
	log, err := c.readLog(ctx, message.GetTaskId())
	if err != nil {
		return nil, nil, err
	}
	t := c.taskOf(ctx, log)
	if id := message.GetContextId(); id != "" && id != t.contextID {
		return nil, nil, httpcall.Invalid("message.contextId", "is not the context of the task")
	}
	hasAnswers := len(answerPayloads(message)) > 0
	switch {
	case !hasAnswers && t.end != nil:
		return nil, nil, unsupportedOperation.errorf(
			"the task has ended, as %s; to go on, send its contextId without a taskId", t.state())
	case !hasAnswers && !t.tracker.Waits():
		return nil, nil, unsupportedOperation.errorf(
			"the task needs no input; to queue another, send its contextId without a taskId")
	}
	answers, err := readAnswers(message, log)
	return t, answers, err
}

// resolve checks all answers before it gives any, since none can be taken back.
func (c caller) resolve(ctx context.Context, t *task, answers []*resolution) error {
	if len(answers) == 0 {
		return nil
	}
	for _, answer := range answers[1:] { // nothing is lost if the first is refused
		if err := c.service.CheckAnswer(ctx, c.principal, answer); err != nil {
			return err
		}
	}
	for i, answer := range answers {
		if _, err := c.service.ResolveToolCall(ctx, c.principal, answer); err != nil {
			return noteGiven(err, answers[:i])
		}
	}
	return noteGiven(c.learnAnswers(ctx, t), answers)
}

// noteGiven adds to an error which answers stand in spite of it, as after an outage or another client's answer.
func noteGiven(err error, given []*resolution) error {
	failure, ok := errors.AsType[*service.Error](err)
	if !ok || len(given) == 0 {
		return err
	}
	ids := make([]string, len(given))
	for i, answer := range given {
		ids[i] = answer.GetCallId()
	}
	noted := *failure
	noted.Message += "; these calls have been given their answers: " + strings.Join(ids, ", ")
	return &noted
}
