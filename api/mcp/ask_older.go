package mcp

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	mcpgo "github.com/mark3labs/mcp-go/mcp"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/service"
)

// An older client is asked by a request, while its call stays open. Its response is a message of its own, which may
// reach another frontend, or come after the call has ended. So the request's ID says what is being asked, whoever gets
// the response stores it with the run, and the call only watches the run go on.

// openForm is an elicitation that a call has sent.
type openForm struct {
	id     string
	giveUp context.CancelFunc // ends the call
	// hasResponse says that the client's response has reached this frontend.
	hasResponse atomic.Bool
}

// elicit sends the questions that the call has not sent yet. Each has one form.
func (c *call) elicit(questions []question) {
	for _, q := range questions {
		if c.openForms[q.subject] != nil {
			continue
		}
		if c.openForms == nil {
			c.openForms = map[subject]*openForm{}
		}
		// No ID may be used twice in a session, and a later call may ask the same again.
		id := fmt.Sprintf("%s/%s/%d/%s/%s", q.runID, q.callID, q.round, q.digest, rand.Text())
		sent := &openForm{id: id, giveUp: c.giveUp}
		c.openForms[q.subject] = sent
		c.formsByID.Store(id, sent)
		c.send(encodeRequest(id, methodElicit, q.forms[0].params))
	}
}

// withdraw tells the client to close the forms that are settled, so that nobody decides what has been decided.
func (c *call) withdraw(isSettled func(subject) bool) {
	for asked, sent := range c.openForms {
		if !isSettled(asked) {
			continue
		}
		delete(c.openForms, asked)
		c.formsByID.Delete(sent.id)
		if !sent.hasResponse.Load() {
			c.send(encodeNotification(methodCancelled, rawjson.Object{}.
				String("requestId", sent.id).
				String("reason", "The run no longer waits for this.")))
		}
	}
}

// takeResponse handles a client's response to an elicitation.
func (s *server) takeResponse(ctx context.Context, to backend, m message) error {
	if m.id == noID {
		return nil // the client reports an error of its own, and no response gets a response
	}
	id := gjson.Parse(m.id).Str
	asked, ok := subjectOfID(id)
	if !ok {
		return protocolErrorf(mcpgo.INVALID_REQUEST, "id: no request has been sent with it")
	}
	sent := &openForm{giveUp: func() {}} // the call has returned, or is another frontend's
	if found, isHere := s.formsByID.Load(id); isHere {
		sent = found.(*openForm)
	}
	sent.hasResponse.Store(true)
	isSettled, err := answerIfPending(ctx, to, asked, m.result)
	isNotFound := service.ErrorIn(err).Kind == service.NotFound
	if isNotFound || deniesAccess(err) {
		sent.hasResponse.Store(false) // it is not from the client that was asked
	} else if !isSettled {
		sent.giveUp()
	}
	if isNotFound { // the status 404 would say that the session is lost
		return protocolErrorf(mcpgo.INVALID_REQUEST, "%v", err)
	}
	return err
}

// answerIfPending stores a response only if the run still asks what was shown. It reports whether the run is done
// with that question.
func answerIfPending(ctx context.Context, to backend, asked subject, result gjson.Result) (isSettled bool, _ error) {
	run, err := to.getRun(ctx, asked.runID)
	if err != nil {
		return false, err
	}
	pending := pendingQuestions(run)
	index := indexOf(pending, asked)
	if index < 0 {
		return true, nil
	}
	decided, err := storeAnswer(ctx, to, pending[index], []response{{result: result}})
	if isTooLate(err) {
		return true, nil
	}
	return decided && err == nil, err
}

func indexOf(questions []question, asked subject) int {
	return slices.IndexFunc(questions, func(q question) bool { return q.subject == asked })
}

func subjectOfID(id string) (_ subject, ok bool) {
	parts := strings.SplitN(id, "/", 5)
	if len(parts) < 5 {
		return subject{}, false
	}
	round, err := strconv.ParseUint(parts[2], 10, 31)
	return subject{runID: parts[0], callID: parts[1], round: int32(round), digest: parts[3]}, err == nil
}
