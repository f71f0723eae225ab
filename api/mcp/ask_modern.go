package mcp

import (
	"context"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	mcpgo "github.com/mark3labs/mcp-go/mcp"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/api/segment"
	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A modern client is asked by the result of its call. It repeats the call with the responses and the request state.
//
// The state is not signed, since frontends share no secret and it grants nothing: a caller who makes one up reaches
// only the runs that its credential lets it read and answer anyway. The checksum is against a state that is damaged
// or sent with another call.

// maxRounds is how often one call asks. The official SDKs raise an error after ten rounds, which would lose the run's
// ID. So the call returns that ID before then, and the wait tool begins a new count.
const maxRounds = 8

func (c *call) inputRequired(questions []question) *result {
	var requests rawjson.Object
	for _, q := range questions {
		for i, f := range q.forms {
			request := rawjson.Object{}.String("method", methodElicit).Raw("params", f.params)
			requests = requests.Raw(q.keyOfForm(i), request.Close())
		}
	}
	state := c.sealed(fmt.Sprintf("%s.%d", c.runID, c.rounds+1))
	return &result{
		kind:    mcpgo.ResultTypeInputRequired,
		members: rawjson.Object{}.Raw("inputRequests", requests.Close()).String("requestState", state),
		meta:    rawjson.Object{}.String(metaRunID, c.runID),
	}
}

// keyOfForm names the subject, so that a response can answer no other question than the one that was shown.
func (q question) keyOfForm(index int) string {
	return fmt.Sprintf("%s/%d/%s/%d", q.callID, q.round, q.digest, index)
}

// checkResponses refuses responses to this door's forms that come without their state, since the call would otherwise
// start a second run. It leaves other responses to be ignored.
func checkResponses(params gjson.Result) error {
	responses := params.Get("inputResponses")
	if isGiven(responses) && !responses.IsObject() {
		return protocolErrorf(mcpgo.INVALID_PARAMS, "inputResponses: must be an object")
	}
	if isGiven(params.Get("requestState")) {
		return nil
	}
	for key := range responses.ForEach {
		if strings.Count(key.Str, "/") == 3 {
			return protocolErrorf(mcpgo.INVALID_PARAMS, "requestState: is required with inputResponses")
		}
	}
	return nil
}

func checksumOf(tool string, arguments gjson.Result) uint32 {
	return crc32.ChecksumIEEE([]byte(tool + "\n" + arguments.Get("run_id").Str + "\n" + arguments.Get("input").Str))
}

func (c *call) sealed(position string) string {
	return fmt.Sprintf("%s~%08x", position, crc32.Update(c.checksum, crc32.IEEETable, []byte(position)))
}

func (c *call) readState(state string) error {
	position, _, _ := strings.Cut(state, "~")
	runID, count, _ := strings.Cut(position, ".")
	rounds, err := strconv.Atoi(count)
	if err != nil || state != c.sealed(position) {
		return protocolErrorf(mcpgo.INVALID_PARAMS, "requestState: is damaged, or belongs to another call")
	}
	c.runID = strings.Clone(runID)
	c.rounds = rounds
	return nil
}

// resume continues a call that has asked.
func (c *call) resume(ctx context.Context, state string, responses gjson.Result) (*result, error) {
	if err := c.readState(state); err != nil {
		return nil, err
	}
	for {
		isOverruled, err := c.takeResponses(ctx, responses)
		switch {
		case err == nil && isOverruled:
			return c.overruled(ctx), nil
		case err == nil:
			return c.follow(ctx)
		case isMistake(err) || deniesAccess(err):
			return nil, err
		case !c.pauseAfter(ctx, err):
			// The client keeps the state from its model, so an error would lose the run's ID.
			return c.interrupted(err), nil
		}
	}
}

// takeResponses answers each pending question that has a response to every form. The others are asked again. It
// reports whether the person has denied a call that someone else had approved.
func (c *call) takeResponses(ctx context.Context, byKey gjson.Result) (isOverruled bool, _ error) {
	run, err := c.backend.getRun(ctx, c.runID)
	if err != nil {
		return false, err
	}
	c.agent = run.GetAgent()
	isOverruled, err = c.deniesApprovedCall(ctx, byKey, run)
	if err != nil {
		return false, err
	}
	for _, q := range pendingQuestions(run) {
		var responses []response
		for i, f := range q.forms {
			if result := member(byKey, q.keyOfForm(i)); result.Exists() {
				responses = append(responses, response{formName: f.name, result: result})
			}
		}
		if len(responses) < len(q.forms) {
			continue
		}
		decided, err := storeAnswer(ctx, c.backend, q, responses)
		if err != nil && !isTooLate(err) {
			return false, err
		}
		if service.ErrorIn(err).Reason == "CALL_ALREADY_ANSWERED" && q.isApproval() && denies(responses[0].result) {
			isOverruled = true
		}
		c.isDismissed = c.isDismissed || !decided
	}
	return isOverruled, nil
}

// deniesApprovedCall reports whether a response denies a call that no longer waits, because it has been approved.
func (c *call) deniesApprovedCall(ctx context.Context, byKey gjson.Result, run *runnelv1.Run) (bool, error) {
	denied := map[string]bool{}
	for key, result := range byKey.ForEach {
		callID, rest, _ := strings.Cut(key.Str, "/")
		if strings.HasPrefix(rest, "0/") && denies(result) {
			denied[callID] = true
		}
	}
	for _, toolCall := range run.GetToolCalls() {
		if !denied[toolCall.GetId()] {
			continue
		}
		if isApproved, err := c.isApproved(ctx, toolCall); isApproved || err != nil {
			return isApproved, err
		}
	}
	return false, nil
}

// isApproved reports whether a call that the person has denied is let through all the same.
func (c *call) isApproved(ctx context.Context, toolCall *runnelv1.ToolCall) (bool, error) {
	switch state := toolCall.GetState(); {
	case state == segment.AwaitingApproval, state == runnelv1.ToolCallState_TOOL_CALL_STATE_DENIED,
		state == runnelv1.ToolCallState_TOOL_CALL_STATE_CANCELLED:
		return false, nil
	case state != runnelv1.ToolCallState_TOOL_CALL_STATE_REQUESTED, toolCall.GetInputRound() > 0:
		return true, nil
	case toolCall.GetResolvedBy() == "":
		return false, nil
	}
	// Until a worker acts on its answer, an approved call looks like a denied one. The service tells them apart, since
	// it takes a second denial only after a first.
	request := subject{runID: c.runID, callID: toolCall.GetId()}.request()
	setDenial(request)
	err := c.backend.resolve(ctx, request)
	if isTooLate(err) {
		return service.ErrorIn(err).Reason == "CALL_ALREADY_ANSWERED", nil
	}
	return false, err
}
