package mcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"

	mcpgo "github.com/mark3labs/mcp-go/mcp"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/api/segment"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// call is one tools/call. It starts a run or picks one up, and follows it for as long as the client will wait.
type call struct {
	*exchange
	tool       string
	isWaitTool bool
	// outwaitsOthers keeps the call open while the run waits for someone other than this client.
	outwaitsOthers bool
	// ownsRun says that the run is this call's alone. A call with a request ID may be the repeat of another.
	ownsRun  bool
	checksum uint32 // of the tool and the arguments, for a request state
	progress progress

	// patience ends when the client should get a result, whatever the run's state. giveUp ends it early.
	patience context.Context
	giveUp   context.CancelFunc

	// unstored is the request for a run, until that run's ID is known. It may be large, so it is kept no longer.
	unstored *runnelv1.CreateRunRequest
	runID    string
	agent    string // the run's; empty until the service has shown the run
	// openForms has what an older client has been asked, until the run no longer waits for it.
	openForms map[subject]*openForm
	// rounds is how often a modern client has been asked in this call.
	rounds int
	// isDismissed says that a modern client's person has closed a form without deciding.
	isDismissed bool
}

func (x *exchange) callTool(ctx context.Context, request message) (*result, error) {
	answer, err := x.carryOut(ctx, request)
	if failure := service.ErrorIn(err); failure.Reason == "AGENT_NOT_FOUND" {
		refusal := refusalOf(failure)
		refusal.code = mcpgo.INVALID_PARAMS
		return nil, refusal
	}
	if isMistake(err) {
		return textResult(err.Error(), true), nil
	}
	return answer, err
}

func (x *exchange) carryOut(ctx context.Context, request message) (*result, error) {
	arguments := request.params.Get("arguments")
	c, err := x.newCall(ctx, request, arguments)
	if err != nil {
		return nil, err
	}
	defer c.close(ctx)

	answer, err := c.reachRun(ctx, request, arguments)
	if err == nil && len(answer.members) > maxEventContent && x.endEvents != nil && x.endEvents() {
		return c.tooLarge(ctx), nil
	}
	return answer, err
}

func (c *call) reachRun(ctx context.Context, request message, arguments gjson.Result) (*result, error) {
	if state := request.params.Get("requestState"); c.isModern && isGiven(state) {
		return c.resume(ctx, state.Str, request.params.Get("inputResponses"))
	}
	if c.isWaitTool {
		c.runID = strings.Clone(arguments.Get("run_id").Str)
		if c.runID == "" {
			return nil, httpcall.Invalid("run_id", "is required, as a string")
		}
		return c.follow(ctx)
	}
	return c.start(ctx, arguments, request.meta)
}

// newCall copies what it keeps of the request, so that a long wait does not keep a large input in memory.
func (x *exchange) newCall(ctx context.Context, request message, arguments gjson.Result) (*call, error) {
	c := &call{exchange: x, tool: strings.Clone(request.params.Get("name").Str)}
	if c.tool == "" {
		return nil, protocolErrorf(mcpgo.INVALID_PARAMS, "name: is required, as a string")
	}
	if isGiven(arguments) && !arguments.IsObject() {
		return nil, protocolErrorf(mcpgo.INVALID_PARAMS, "arguments: must be an object")
	}
	if err := checkResponses(request.params); x.isModern && err != nil {
		return nil, err
	}
	seconds := arguments.Get("wait_seconds")
	wait, err := waitOf(seconds)
	if err != nil {
		return nil, err
	}
	c.isWaitTool, err = x.isWaitTool(ctx, c.tool)
	if err != nil {
		return nil, err
	}
	c.outwaitsOthers = c.isWaitTool && isGiven(seconds)
	c.ownsRun = !c.isWaitTool && arguments.Get("request_id").Str == ""
	x.isForRun = member(request.meta, metaTenant).Exists()
	if x.isModern {
		c.checksum = checksumOf(c.tool, arguments)
	}
	c.progress = newProgress(request.meta, x.send)
	c.patience, c.giveUp = context.WithTimeout(x.cancelled, wait)
	return c, nil
}

func (c *call) start(ctx context.Context, arguments, meta gjson.Result) (*result, error) {
	request, err := runRequestOf(c.tool, arguments)
	if err != nil {
		return nil, err
	}
	request.Labels, err = c.depthLabels(ctx, meta)
	if err != nil {
		return nil, err
	}
	request.OnAsk = c.askPolicy()
	request.RequestId = cmp.Or(request.GetRequestId(), rand.Text())
	c.unstored = request
	return c.create(ctx)
}

// create stores the run and follows it. The request's ID makes it safe to try again, here or in another call.
func (c *call) create(ctx context.Context) (*result, error) {
	isInDoubt := false
	for {
		answer, err := c.watch(ctx, func(ctx context.Context) segment.Events {
			return c.backend.streamRun(ctx, proto.CloneOf(c.unstored)) // the service changes what it is given
		})
		switch {
		case answer != nil:
			return answer, nil
		case c.runID != "" && deniesAccess(err): // the credential has been revoked, so it may read no more
			return c.interrupted(err), nil
		case c.runID != "":
			return c.follow(ctx) // it meets any error again, unless that has passed
		}
		isInDoubt = isInDoubt || leavesInDoubt(err)
		switch {
		case c.pauseAfter(ctx, err):
		case isInDoubt && c.ownsRun: // without the ID, the client's next try could start a second run
			return unconfirmed(c.unstored.GetRequestId(), err), nil
		default:
			return nil, err
		}
	}
}

// close cancels a run that the client no longer wants. To stop waiting for a run leaves that run alone.
func (c *call) close(ctx context.Context) {
	c.giveUp()
	for _, sent := range c.openForms {
		c.formsByID.Delete(sent.id)
	}
	if c.ownsRun && c.runID != "" && errors.Is(context.Cause(c.cancelled), errUnwanted) {
		_ = c.backend.cancelRun(ctx, c.runID) // a cancelled request gets no response to report a failure in
	}
}
