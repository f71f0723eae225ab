package a2a

import (
	"context"
	"errors"
	"time"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file follows a task until it rests, which is when it ends or comes to need input. That is not always where a
// segment ends: a question can come while the run goes on, and a wait can have had its answer.

// lineInterval is how often a queued task looks at the task ahead of it.
const lineInterval = time.Second

var errHeldUp = errors.New("an earlier task of the context needs input")

// resume follows a task that has been read. It calls begin once the watch has been admitted, so that a client which has
// too many is refused before anything is sent or stored.
func (c caller) resume(ctx context.Context, t *task, begin func() (rests bool, _ error)) error {
	latest := t.sequence
	request := &runnelv1.WatchRunRequest{RunId: t.id, AfterSequence: latest - 1}
	for event, err := range c.service.WatchRun(ctx, c.principal, request) {
		if err != nil {
			return err
		}
		var rests bool
		if event.GetSequence() == latest {
			rests, err = begin()
		} else {
			rests, err = c.advance(ctx, t, event)
		}
		if rests || err != nil {
			return err
		}
		c.putOffReply()
	}
	return nil
}

// advance applies and reports an event.
func (c caller) advance(ctx context.Context, t *task, event *runnelv1.Event) (rests bool, _ error) {
	neededInput := t.tracker.Waits()
	t.apply(event)
	if t.mayBeReplay && t.tracker.Waits() && !t.tracker.KnowsAnswers() {
		if err := c.learnAnswers(ctx, t); err != nil {
			return false, err
		}
	}
	return t.end != nil || t.tracker.Waits() && !neededInput, t.report()
}

// learnAnswers reads the whole log, because the run that other use cases return may lack some calls.
func (c caller) learnAnswers(ctx context.Context, t *task) error {
	log, err := c.readLog(ctx, t.id)
	if err == nil {
		t.tracker.Learn(log.Run)
	}
	return err
}

func (c caller) putOffReply() {
	if c.keepWaiting != nil {
		c.keepWaiting()
	}
}

// followNew stores a message's run, and follows its task. If that is queued behind a task that comes to need input,
// which perhaps only this client can give, the client gets its task as it is.
func (c caller) followNew(ctx context.Context, t *task, request *runnelv1.CreateRunRequest) error {
	watch, endWatch := context.WithCancelCause(ctx)
	defer endWatch(nil)
	queued, leaveLine := context.WithCancel(watch)
	defer leaveLine()
	for event, err := range c.service.StreamRun(watch, c.principal, request) {
		switch {
		case err != nil && errors.Is(context.Cause(watch), errHeldUp):
			return c.leaveQueued(ctx, t)
		case err != nil:
			return err
		case event.GetRunCreated() != nil && c.namesContext:
			go c.watchLine(queued, t.contextID, t.messageID, endWatch)
		case event.GetRunStarted() != nil:
			leaveLine()
		}
		if rests, err := c.advance(ctx, t, event); rests || err != nil {
			return err
		}
		c.putOffReply()
	}
	return nil
}

func (c caller) leaveQueued(ctx context.Context, t *task) error {
	if t.started { // meanwhile
		return c.resume(ctx, t, func() (bool, error) { return false, nil })
	}
	t.news = "The task is queued behind one that needs input. It starts once that has ended, so do not send it again."
	return t.sendStatus()
}

// watchLine calls end when another task of a context needs input.
func (c caller) watchLine(ctx context.Context, contextID, messageID string, end context.CancelCauseFunc) {
	ticker := time.NewTicker(lineInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// After a failure it looks again. The task's own watch reports what lasts.
		if waits, err := c.service.SessionWaits(ctx, c.principal, contextID, messageID); waits && err == nil {
			end(errHeldUp)
			return
		}
	}
}
