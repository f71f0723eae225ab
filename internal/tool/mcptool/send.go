package mcptool

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/tool"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// progressInterval is the least time between two progress events of a call.
const progressInterval = 100 * time.Millisecond

// sendOnce stores the call's intent, sends the call, and gives the write lock back. It returns
// errResend if the call is to be sent once more.
func (j *job) sendOnce(lease *mcppool.Lease, unlock func()) (tool.Outcome, error) {
	defer unlock()
	repeat := repeatOf(lease, j.toolName)
	wasInDoubt := j.log.InDoubt()
	if j.misses.inARow == 0 {
		// After a sending without a result, the delay lasts until one gets through.
		j.wait.delay.End()
	}
	operationID, ok := j.log.Intend(repeat)
	if !ok {
		return tool.Outcome{}, nil
	}

	request := mcppool.Call{
		Tool:        j.toolName,
		Arguments:   json.RawMessage(j.call.Arguments),
		OperationID: operationID,
		OnProgress:  j.progress,
		OnInput:     j.requestLiveInput,
		AwaitRoom:   j.log.AwaitRoom,
		Resume:      resumeWith(j.call.Answer),
		NoWait:      true,
	}
	observed := func(runnelv1.ToolCallState) {}
	if observer := j.servers.shared.Observer; observer != nil {
		request.Meta, observed = observer.Tool(j.ctx.Work, j.call.Name, j.call.ID)
	}
	outcome, err := j.send(lease, request, repeat)
	if err == nil {
		observed(outcome.FinalState())
		return j.fromServer(outcome), nil
	}

	unlock() // the pause before a resend must not keep other writes waiting
	if errors.Is(err, mcppool.ErrNotSent) {
		observed(runnelv1.ToolCallState_TOOL_CALL_STATE_FAILED)
	} else {
		observed(runnelv1.ToolCallState_TOOL_CALL_STATE_UNKNOWN)
	}
	return j.missed(err, repeat, wasInDoubt)
}

// send returns what the server answered. An error means that there was no answer which settles the call.
func (j *job) send(lease *mcppool.Lease, request mcppool.Call, repeat agent.Repeat) (tool.Outcome, error) {
	began := time.Now()
	j.outage.Begin()
	result, err := lease.Call(j.ctx.Sent, request)
	for round := 1; err == nil && wantsOnlyItsState(result) && round < tool.MaxInputRounds; round++ {
		request.Resume = &mcppool.Resume{State: result.InputRequired.State}
		result, err = lease.Call(j.ctx.Sent, request)
	}
	j.outage.End(err == nil)

	redactor := j.servers.shared.Redactor
	answer, isRPCError := errors.AsType[*mcppool.RPCError](err)
	switch {
	case err == nil && result.InputRequired != nil:
		return j.pending(result.InputRequired), nil
	case err == nil:
		return tool.Outcome{Kind: tool.Returned, Result: toStore(result, time.Since(began), redactor)}, nil
	case isRPCError && isFinalAnswer(answer, err, repeat):
		why := fmt.Sprintf("The server answered with an error: %s (code %d) %s",
			answer.Message, answer.Code, answer.Data)
		return tool.Outcome{Kind: tool.Failed, Why: redactor.String(why)}, nil
	default:
		return tool.Outcome{}, err
	}
}

// wantsOnlyItsState reports whether a server asks for nothing but to be called again with its state.
func wantsOnlyItsState(result *mcppool.Result) bool {
	return result.InputRequired != nil && len(result.InputRequired.Requests) == 0
}

// fromServer adds which instance of the server gave an outcome, so that the worker notices a restart.
func (j *job) fromServer(outcome tool.Outcome) tool.Outcome {
	outcome.Server = j.server
	outcome.Instance = j.servers.Instance(j.server)
	return outcome
}

func (j *job) progress(report mcppool.Progress) {
	isLast := report.Total > 0 && report.Progress == report.Total
	if time.Since(j.lastProgress) < progressInterval && !isLast {
		return
	}
	j.lastProgress = time.Now()
	j.log.Progress(report.Progress, report.Total, j.servers.shared.Redactor.String(report.Message))
}
