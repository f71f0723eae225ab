package mcp

import (
	"context"
	"time"

	"github.com/runnel-dev/runnel/api/segment"
	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A call answers with the run as it is now, and not with a part of its log. So an event that asks for something only
// makes the call read the run: the event may be a replay, or someone else may have answered it already.

const reconnectPause = 250 * time.Millisecond

// follow returns when the run has ended or needs someone, or when the client's patience is over.
func (c *call) follow(ctx context.Context) (*result, error) {
	for {
		answer, err := c.advance(ctx)
		switch {
		case answer != nil:
			return answer, nil
		case err == nil:
		case c.pauseAfter(ctx, err):
		case c.agent == "" || isMistake(err):
			return nil, err
		default:
			// An error would lose the run's ID, and invite the client to start the run again.
			return c.interrupted(err), nil
		}
	}
}

// pauseAfter reports whether to try again after an error, and has paused if so. Only a frontend that is away is waited
// for. In this process, the service has already tried again itself, or is stopping.
func (c *call) pauseAfter(ctx context.Context, err error) bool {
	if !c.outlivesFrontend || service.ErrorIn(err).Kind != service.Unavailable {
		return false
	}
	return sleep.For(c.patience, reconnectPause) == nil && ctx.Err() == nil
}

// advance reads the run, and then watches it. It returns neither a result nor an error if the run must be read again.
func (c *call) advance(ctx context.Context) (*result, error) {
	run, err := c.backend.getRun(ctx, c.runID)
	if err != nil {
		return nil, err
	}
	c.agent = run.GetAgent()
	if run.GetEndTime() != nil {
		return c.ended(ctx, run), nil
	}
	questions, err := c.questionsOf(ctx, run)
	if err != nil {
		return nil, err
	}
	if c.isModern && len(questions) > 0 {
		if c.rounds >= maxRounds {
			return c.askedEnough(ctx), nil
		}
		return c.inputRequired(questions), nil
	}
	c.withdraw(func(asked subject) bool { return indexOf(questions, asked) < 0 })
	needsOthers := len(questions) == 0 && segment.WaitOf(run) != nil
	if c.patience.Err() != nil || needsOthers && !c.outwaitsOthers {
		return c.unfinished(ctx, run), nil
	}
	c.elicit(questions)
	request := &runnelv1.WatchRunRequest{RunId: c.runID, AfterSequence: run.GetLastSequence()}
	return c.watch(ctx, func(ctx context.Context) segment.Events { return c.backend.watchRun(ctx, request) })
}

// watch reports a run's progress, and returns the result if the run ends. It returns neither a result nor an error
// if the run may need someone, or if the client's patience is over.
func (c *call) watch(ctx context.Context, open func(context.Context) segment.Events) (*result, error) {
	c.stayConnected()
	watching, stop := context.WithCancel(ctx)
	defer stop()
	// Patience counts only once the run's ID is known. Otherwise a run could be stored that nobody hears of.
	if c.runID != "" {
		context.AfterFunc(c.patience, stop)
	}
	var finished *runnelv1.RunFinished
	for event, err := range open(watching) {
		if err != nil && watching.Err() != nil && ctx.Err() == nil {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		if c.runID == "" {
			c.runID = event.GetRunId()
			c.agent = c.tool
			c.unstored = nil
			c.stayConnected()
			context.AfterFunc(c.patience, stop)
		}
		c.progress.report(event)
		if resolved := event.GetToolCallResolved(); resolved != nil {
			c.withdraw(func(asked subject) bool { return asked.callID == resolved.GetCallId() })
		}
		finished = event.GetRunFinished()
		if segment.Asks(event) {
			return nil, nil
		}
	}
	if finished == nil {
		return nil, nil
	}
	return c.ended(ctx, finished), nil
}

func (c *call) stayConnected() {
	if c.keepAlive != nil {
		c.keepAlive(c.runID != "")
	}
}
