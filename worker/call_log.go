package worker

import (
	"context"
	"errors"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/tool"
)

// callLog is a call whose job is running. It implements [tool.Log], through which the job writes to
// the run's log.
type callLog struct {
	dispatcher *dispatcher
	call       *agent.Call
	job        tool.Job
	ctx        tool.Contexts
	delay      *delay
	// room is the share for the call's result. It is nil unless that is large.
	room *allowance.Share
	// awaitsInput is true while the job is in RequestInput. The journal's mutex guards it.
	awaitsInput bool
}

func (c *callLog) lock() *lockedLog { return c.dispatcher.run.journal.lock() }

// Intend commits the call's intent and waits until it is stored. If this worker then dies, the next
// one knows that the call may have been sent.
func (c *callLog) Intend(repeat agent.Repeat) (operationID string, ok bool) {
	c.room.Release() // an earlier sending may have had a large reply that was of no use
	operationID, ok = c.commitIntent(repeat)
	if !ok || c.dispatcher.run.claim.Sync() != nil {
		return "", false
	}
	return operationID, true
}

func (c *callLog) commitIntent(repeat agent.Repeat) (operationID string, ok bool) {
	log := c.lock()
	defer log.unlock()
	if c.dispatcher.failure(log) != nil || c.ctx.Work.Err() != nil {
		return "", false
	}
	if c.call.InFlight() && !log.machine.MayResend(c.call, repeat) {
		log.commit(c.call.Unknown("its result was never recorded"))
		return "", false
	}
	if hold := log.machine.HoldAfterRestore(c.call, repeat); hold != nil {
		log.commit(hold)
		return "", false
	}
	intent := log.machine.Intent(c.call, repeat)
	if intent == nil {
		return "", false
	}
	log.commit(intent)
	return c.call.OperationID, true
}

func (c *callLog) InDoubt() bool {
	log := c.lock()
	defer log.unlock()
	return c.call.InFlight()
}

func (c *callLog) Unsent(why string) {
	c.dispatcher.run.journal.commit(c.call.Unsent(why))
}

// AwaitRoom waits even if the run is stopping. The results ahead only have to be stored, so the wait is short unless
// the store is down, and then this result could not be stored either.
func (c *callLog) AwaitRoom(bytes int64) {
	if c.room == nil {
		c.room = c.dispatcher.run.worker.opts.ResultMemory.NewShare()
	}
	if c.room.Try(bytes) {
		return
	}
	defer c.dispatcher.run.clocks.hold()()                    // the wait must not make the run time out
	_ = c.room.Wait(context.WithoutCancel(c.ctx.Sent), bytes) // only its context could fail it
}

// releaseRoom gives up the share for the call's result, once the store has that.
func (c *callLog) releaseRoom() {
	if c.room.Held() > 0 {
		_ = c.dispatcher.run.claim.Sync() // a lost claim has dropped the result
		c.room.Release()
	}
}

func (c *callLog) Progress(done, total float64, message string) {
	c.dispatcher.run.journal.commit(c.call.Progress(done, total, message))
}

func (c *callLog) Delay() tool.Delay { return c.delay }

// RequestInput makes the call pending while its job goes on running. If no one answers in time, the
// request is denied.
func (c *callLog) RequestInput(ctx context.Context, requestJSON string) (*agent.InputAnswer, error) {
	c.delay.End()
	denial, err := c.beginInput(requestJSON)
	if err != nil {
		return nil, err
	}
	defer c.endInput()
	c.dispatcher.changed.Notify()

	timeout := time.NewTimer(agent.LiveInputTimeout)
	defer timeout.Stop()
	for {
		input, answered := c.input()
		if input != nil {
			return input, nil
		}
		select {
		case <-answered:
		case <-timeout.C:
			if err := c.dispatcher.run.signal(ctx, denial); err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-c.ctx.Work.Done():
			return nil, context.Cause(c.ctx.Work)
		}
	}
}

// beginInput records an input request, and returns the signal that denies it.
func (c *callLog) beginInput(requestJSON string) (denial runsignal.Signal, _ error) {
	log := c.lock()
	defer log.unlock()
	earlier := c.call.InputAnswer()
	if c.awaitsInput || earlier != nil && earlier.Round >= tool.MaxInputRounds {
		return denial, errors.New("the server asks too often")
	}
	c.awaitsInput = true
	log.commit(c.call.InputRequested(agent.InputRequest{JSON: requestJSON, Live: true}))
	return c.call.Expiry(agent.LiveInputTimeout), nil
}

func (c *callLog) endInput() {
	log := c.lock()
	defer log.unlock()
	c.awaitsInput = false
}

// input returns the answer to the latest input request. If there is none yet, it returns a channel
// that says when to look again.
func (c *callLog) input() (*agent.InputAnswer, <-chan struct{}) {
	log := c.lock()
	defer log.unlock()
	return c.call.InputAnswer(), c.dispatcher.answered.Next()
}
