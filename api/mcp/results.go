package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/runnel-dev/runnel/api/segment"
	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// The keys in the _meta of a result, by which a program can tell an answer from a report on its run.
const (
	metaRunID = "dev.runnel/run_id"
	metaState = "dev.runnel/state"
)

func textResult(text string, isError bool) *result {
	content := rawjson.NewBuilder(len(text) + 32).Raw(`[{"type":"text","text":`).String(text).Raw("}]")
	members := rawjson.Object{}.Raw("content", content.Bytes()).Raw("isError", strconv.AppendBool(nil, isError))
	return &result{members: members}
}

// runResult returns a result that names its run and, if that is known, the run's state.
func (c *call) runResult(state runnelv1.RunState, text string, isError bool) *result {
	answer := textResult(text, isError)
	answer.meta = answer.meta.String(metaRunID, c.runID)
	if state != runnelv1.RunState_RUN_STATE_UNSPECIFIED {
		answer.meta = answer.meta.String(metaState, stateWord(state))
	}
	return answer
}

func stateWord(state runnelv1.RunState) string {
	return strings.ToLower(strings.TrimPrefix(state.String(), "RUN_STATE_"))
}

// ending is a run that has ended, or its last event.
type ending interface {
	GetState() runnelv1.RunState
	GetOutput() string
	GetError() string
}

// ended returns the run's output, and never its deltas, so that no voided text can be part of it.
func (c *call) ended(ctx context.Context, end ending) *result {
	c.withdraw(func(subject) bool { return true })
	state := end.GetState()
	if state != runnelv1.RunState_RUN_STATE_SUCCEEDED {
		text := fmt.Sprintf("Run %s has no answer (%s): %s", c.runID, stateWord(state), end.GetError())
		return c.runResult(state, text, true)
	}
	output := end.GetOutput()
	answer := c.runResult(state, output, false)
	fitsRevision := c.isModern || strings.HasPrefix(output, "{")
	if fitsRevision && json.Valid([]byte(output)) && c.catalog(ctx).hasSchema {
		answer.members = answer.members.Raw("structuredContent", compact(output))
	}
	return answer
}

// unfinished says how a run stands, and how to get its answer.
func (c *call) unfinished(ctx context.Context, run *runnelv1.Run) *result {
	state := run.GetState()
	text := fmt.Sprintf("Run %s has not ended yet, and goes on.", c.runID)
	switch wait := segment.WaitOf(run); {
	case wait != nil && c.isPrivate:
		state = runnelv1.RunState_RUN_STATE_WAITING
		text = fmt.Sprintf("Run %s waits for an answer or for more budget. There is no Runnel server on which to give "+
			"that, so it goes on only if the user answers a form of this client's.", c.runID)
	case wait != nil:
		state = runnelv1.RunState_RUN_STATE_WAITING
		text = segment.ExplainWait(c.runID, wait) + " Tell the user."
	case run.GetDelay() != nil:
		text += " " + explainDelay(run.GetDelay())
	case state == runnelv1.RunState_RUN_STATE_QUEUED && run.GetSessionId() != "":
		text += " It is queued, perhaps behind an earlier run of its session."
	}
	return c.handOver(ctx, state, text)
}

// askedEnough is the result of a call that has had all its rounds.
func (c *call) askedEnough(ctx context.Context) *result {
	text := fmt.Sprintf("Run %s has more to ask the user than one call can.", c.runID)
	return c.handOver(ctx, runnelv1.RunState_RUN_STATE_WAITING, text)
}

// handOver leaves a run to the wait tool.
func (c *call) handOver(ctx context.Context, state runnelv1.RunState, text string) *result {
	catalog := c.catalog(ctx)
	// Clients check every result but an error against the tool's output schema.
	breaksSchema := catalog.hasSchema && !c.isWaitTool
	return c.runResult(state, text+" "+c.howToWait(catalog.waitTool), breaksSchema)
}

// overruled is the result of a call whose person has denied too late. The run's answer would read as a success.
func (c *call) overruled(ctx context.Context) *result {
	text := fmt.Sprintf("The user has denied a call of run %s, but someone else had approved it, and that stands. "+
		"Tell the user. %s", c.runID, c.howToWait(c.catalog(ctx).waitTool))
	return c.runResult(runnelv1.RunState_RUN_STATE_UNSPECIFIED, text, true)
}

// tooLarge replaces a result that fits no event. The wait tool gives it at once, and so as plain JSON.
func (c *call) tooLarge(ctx context.Context) *result {
	text := fmt.Sprintf("The result of run %s is too large for this call's stream. %s",
		c.runID, c.howToWait(c.catalog(ctx).waitTool))
	return c.runResult(runnelv1.RunState_RUN_STATE_UNSPECIFIED, text, true)
}

// unconfirmed is the result of a call that cannot tell whether its run has been stored.
func unconfirmed(requestID string, cause error) *result {
	return textResult(fmt.Sprintf(`The run may or may not have started (%s). Repeat this call with "request_id": %q `+
		"added to the same arguments, so that it cannot start twice.", service.ErrorIn(cause).Reason, requestID), true)
}

// interrupted is the result of a call that can no longer follow its run.
func (c *call) interrupted(cause error) *result {
	text := fmt.Sprintf("This call has lost sight of run %s (%s).", c.runID, service.ErrorIn(cause).Reason)
	if !c.isPrivate { // a private service ends with its client's connection
		text += " The run goes on. " + c.howToWait("the tool that waits for a run")
	}
	return c.runResult(runnelv1.RunState_RUN_STATE_UNSPECIFIED, text, true)
}

func (c *call) howToWait(waitTool string) string {
	return fmt.Sprintf(`To get its answer, call %s with {"run_id": %q}. Do not start it again.`, waitTool, c.runID)
}

func explainDelay(delay *runnelv1.Delay) string {
	return fmt.Sprintf("It is delayed by %s.", delay.GetSubject())
}

// catalogFacts are what a result needs to know of the list of tools.
type catalogFacts struct {
	waitTool  string
	hasSchema bool // the tool of the run's agent has an output schema
}

// catalog assumes a schema if the agents cannot be listed, since what suits a tool with one suits any tool.
func (c *call) catalog(ctx context.Context) catalogFacts {
	agents, err := c.backend.listAgents(ctx)
	return catalogFacts{
		waitTool:  waitToolAmong(agents),
		hasSchema: err != nil || c.takesSchema(findAgent(agents, c.agent).GetOutputSchemaJson()),
	}
}
