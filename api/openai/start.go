package openai

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/api/segment"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	sessionPrefix = "openai_"
	previousField = "previous_response_id"
)

// open returns the segment that answers a request: the next one of a run that waits, or the first of a new run.
func (x *exchange) open(ctx context.Context, r *request) (*source, error) {
	if r.note.Previous != "" {
		return x.openAfterPrevious(ctx, r)
	}
	if wait, answers := latestAnswers(r.transcript.entries); len(answers) > 0 {
		return x.resumeByCallIDs(ctx, r, wait, answers)
	}
	return x.openNewRun(ctx, r, r.repeat.key, nil)
}

// openNewRun is open for a request whose transcript becomes the history of a run. requestID can be empty, and
// secondChoice is as for begin.
func (x *exchange) openNewRun(
	ctx context.Context, r *request, requestID string, secondChoice func() (*runnelv1.CreateRunRequest, error),
) (*source, error) {
	if src, err := x.earlierTry(ctx, r); src != nil || err != nil {
		return src, err
	}
	r.note.System = r.transcript.system()
	run, err := r.runRequest()
	if err != nil {
		return nil, err
	}
	if err := x.takeOver(ctx, r, run); err != nil {
		return nil, err
	}
	run.RequestId = requestID
	// A request ID counts only within a session, so a run's successor has the same one whether or not it is stored.
	if r.note.Stored || r.note.Predecessor != "" {
		run.SessionId = sessionPrefix + cmp.Or(requestID, rand.Text())
	}
	return x.begin(ctx, r, run, secondChoice), nil
}

// earlierTry returns the first segment of the run that an earlier try of the request has started, or nil.
func (x *exchange) earlierTry(ctx context.Context, r *request) (*source, error) {
	runID, err := x.matchResend(ctx, r.repeat)
	if runID == "" || err != nil {
		return nil, err
	}
	log, err := x.readLog(ctx, runID, r.user)
	if err != nil {
		return nil, err
	}
	return x.follow(ctx, log, nil), nil
}

// begin returns the first segment of a run that is stored once the events are read. If the run's request ID is taken,
// and there is a second choice, that run is stored instead.
func (x *exchange) begin(
	ctx context.Context, r *request, run *runnelv1.CreateRunRequest,
	secondChoice func() (*runnelv1.CreateRunRequest, error),
) *source {
	src := &source{agent: r.agent, note: r.note}
	repeat := r.repeat
	read := func(yield func(*runnelv1.Event, error) bool) error {
		noted := run.GetVariables()[noteVariable]
		var events segment.Events
		src.Segment, events = segment.Begin(ctx, x.Service, x.principal, run)
		for event, err := range events {
			if err != nil {
				return err
			}
			if src.created == 0 {
				src.created = event.GetTime().GetSeconds()
				// By now the service has removed secrets from the request, so these are what a replay will have.
				src.instructions = run.GetInstructions()
				src.functions = run.GetCallerTools()
				if run.GetVariables()[noteVariable] != noted {
					src.note = noteOf(run)
				}
				secondChoice = nil // it has a copy of the attachments
			}
			if !yield(event, nil) {
				break
			}
		}
		return nil
	}
	src.events = func(yield func(*runnelv1.Event, error) bool) {
		err := read(yield)
		if secondChoice != nil && hasReason(err, "REQUEST_ID_REUSED") {
			if run, err = secondChoice(); err == nil {
				err = read(yield)
			}
		}
		if err != nil {
			if src.created == 0 {
				x.guardNextTry(ctx, repeat, err)
			}
			yield(nil, err)
		}
	}
	return src
}

// openAfterPrevious is open for a request with a previous_response_id.
func (x *exchange) openAfterPrevious(ctx context.Context, r *request) (*source, error) {
	previous, err := x.findPrevious(ctx, r)
	if err != nil {
		return nil, err
	}
	if !previous.segment.Ended() {
		return nil, refuse(service.FailedPrecondition, "NOT_ENDED", previousField,
			"that response has not ended; wait for it, or cancel it")
	}
	earlier, latest := r.transcript.split()
	onlyFollows := len(r.transcript.entries) == 0 && previous.segment.Waiting != nil
	if onlyFollows || slices.ContainsFunc(earlier, entry.isAnswer) {
		answers := slices.DeleteFunc(slices.Clone(earlier), func(e entry) bool { return !e.isAnswer() })
		if i := slices.IndexFunc(earlier, entry.isFromUser); i >= 0 {
			return nil, unsupported(earlier[i].path, "a message must come after the answers to the calls")
		}
		return x.resume(ctx, r, previous.log, previous.segment, answers, latest)
	}
	if i := slices.IndexFunc(earlier, func(e entry) bool { return !e.isFromUser() }); i >= 0 {
		return nil, unsupported(earlier[i].path, "cannot be added to a stored conversation; "+
			"send only what is new, or the whole transcript without "+previousField)
	}
	// The request need not name the conversation's user again.
	r.user = previous.log.Run.GetUser()
	r.repeat.resend.User = r.user
	if src, err := x.earlierTry(ctx, r); src != nil || err != nil {
		return src, err
	}
	return x.beginNextTurn(ctx, r, previous)
}

// beginNextTurn starts the run that follows a response's run: in the same session, or in a fork if another run does.
func (x *exchange) beginNextTurn(ctx context.Context, r *request, previous storedResponse) (*source, error) {
	if err := previous.checkCanBeFollowed(); err != nil {
		return nil, err
	}
	before := previous.log.Run
	r.note.System = joinTexts(previous.log.note.System, r.transcript.system())
	r.note.Nonce = cmp.Or(r.repeat.key, rand.Text())
	run, err := r.runRequest()
	if err != nil {
		return nil, err
	}
	// Of several requests that find the place free, only one gets this ID. The nonce makes the others differ from it.
	run.RequestId = "after_" + before.GetId()
	run.OnBusy = runnelv1.BusyPolicy_BUSY_POLICY_INTERRUPT // the run before may wait for what will now never come
	key := r.repeat.key
	inSession := func(run *runnelv1.CreateRunRequest) (_ *runnelv1.CreateRunRequest, err error) {
		run.SessionId, err = x.sessionAfter(ctx, before, key)
		return run, err
	}
	spare := proto.CloneOf(run) // the service changes a request
	run, err = inSession(run)
	if err != nil {
		return nil, err
	}
	return x.begin(ctx, r, run, func() (*runnelv1.CreateRunRequest, error) { return inSession(spare) }), nil
}

// sessionAfter returns a session that ends with a run, or in which only the request with the key has followed it.
func (x *exchange) sessionAfter(ctx context.Context, run *runnelv1.Run, key string) (string, error) {
	next, err := x.Service.NextInSession(ctx, x.principal, run.GetSessionId(), run.GetId())
	if next == "" || err != nil {
		return run.GetSessionId(), err
	}
	fork := &runnelv1.ForkSessionRequest{SessionId: run.GetSessionId(), BeforeRunId: next}
	fork.NewSessionId = sessionPrefix + rand.Text()
	if key != "" {
		log, err := x.readLog(ctx, next, "")
		if err != nil || log.note.Nonce == key {
			return run.GetSessionId(), err
		}
		fork.NewSessionId = sessionPrefix + digest(key, run.GetId())
	}
	session, err := x.Service.ForkSession(ctx, x.principal, fork)
	return session.GetId(), err
}
