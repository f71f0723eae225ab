package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

const maxQueuedReports = 64

// Progress is a server's report on a call.
type Progress struct {
	Progress, Total float64
	Message         string
}

// InputRequest is a server's question.
type InputRequest struct {
	ID, Method, Message string
	Params              json.RawMessage
}

// NewInputRequest reads the message out of params.
func NewInputRequest(id, method string, params []byte) InputRequest {
	return InputRequest{ID: id, Method: method, Message: gjson.GetBytes(params, "message").Str, Params: params}
}

// onNotification runs on the transport's read loop, so it never blocks.
func (c *Conn) onNotification(notification mcp.JSONRPCNotification) {
	switch notification.Method {
	// A change may have come between the last listing and the subscription.
	case mcp.MethodNotificationToolsListChanged, "notifications/subscriptions/acknowledged":
		c.markStale()
	case "notifications/progress":
		fields := notification.Params.AdditionalFields
		token, _ := fields[progressToken].(string)
		id, _ := strconv.ParseInt(token, 10, 64)
		c.mu.Lock()
		x := c.requests[id]
		c.mu.Unlock()
		if x != nil && x.OnProgress != nil {
			var report Progress
			report.Progress, _ = fields["progress"].(float64)
			report.Total, _ = fields["total"].(float64)
			report.Message, _ = fields["message"].(string)
			x.report(report)
		}
	}
}

// report queues progress for a goroutine of the call's own, so that a slow
// callback delays no other call.
func (x *exchange) report(report Progress) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.ended {
		return
	}
	x.reports = append(x.reports, report)
	if len(x.reports) > maxQueuedReports {
		x.reports = x.reports[1:]
	}
	if !x.reporting {
		x.reporting = true
		x.callbacks.Go(x.deliverReports)
	}
}

func (x *exchange) deliverReports() {
	for {
		x.mu.Lock()
		reports := x.reports
		x.reports, x.reporting = nil, len(reports) > 0
		x.mu.Unlock()
		if len(reports) == 0 {
			return
		}
		for _, report := range reports {
			x.OnProgress(report)
		}
	}
}

// onRequest answers a server's request, on a goroutine of its own.
func (c *Conn) onRequest(ctx context.Context, request transport.JSONRPCRequest) (*transport.JSONRPCResponse, error) {
	switch mcp.MCPMethod(request.Method) {
	case mcp.MethodPing:
		return transport.NewJSONRPCResultResponse(request.ID, json.RawMessage("{}")), nil
	case mcp.MethodElicitationCreate:
		result, err := c.elicit(ctx, request)
		response := transport.NewJSONRPCResultResponse(request.ID, result)
		if err != nil {
			response = transport.NewJSONRPCErrorResponse(request.ID, mcp.INTERNAL_ERROR, err.Error(), nil)
		}
		if c.http != nil {
			// mcp-go would send it on ctx, which ends with the stream that brought the question.
			// Proxies cut a quiet stream sooner than a person answers.
			return nil, c.postResponse(response)
		}
		return response, nil
	}
	return transport.NewJSONRPCErrorResponse(request.ID, mcp.METHOD_NOT_FOUND, "method not found", nil), nil
}

func (c *Conn) elicit(ctx context.Context, request transport.JSONRPCRequest) (json.RawMessage, error) {
	cancelled := json.RawMessage(`{"action":"cancel"}`)
	x := exchangeOf(ctx)
	if x == nil {
		var err error
		x, err = c.asker()
		if err != nil {
			return nil, err
		}
	}
	params, err := json.Marshal(request.Params)
	if err != nil {
		return nil, err
	}
	if x == nil || x.OnInput == nil || !x.beginAsking() {
		return cancelled, nil
	}
	defer x.endAsking()

	// The inner context, since what OnInput does with it is no part of this exchange.
	answer, err := x.OnInput(x.Context,
		NewInputRequest(fmt.Sprint(request.ID.Value()), request.Method, rawjson.Repair(params)))
	if err != nil {
		return cancelled, nil // Why there is no answer is not the server's business.
	}
	if !json.Valid(answer) {
		return nil, errors.New("the client's answer is not JSON")
	}
	return withDefaults(gjson.ParseBytes(answer), gjson.GetBytes(params, "requestedSchema.properties")), nil
}

// asker finds the call behind a request that came on no call's own stream. The
// protocol does not say, and a wrong guess would put one user's question to
// another, so all calls in flight must have one owner.
func (c *Conn) asker() (*exchange, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var found *exchange
	for _, x := range c.requests {
		if !x.isCall {
			continue
		}
		if found != nil && found.Owner != x.Owner {
			return nil, errors.New("several callers share this connection, and the request does not say whose it is")
		}
		if found == nil || x.id > found.id {
			found = x
		}
	}
	return found, nil
}

// beginAsking stops the call's clock, unless the call has ended.
func (x *exchange) beginAsking() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.ended {
		return false
	}
	x.asking++
	x.callbacks.Add(1)
	if x.timer != nil {
		x.timer.Stop()
	}
	return true
}

func (x *exchange) endAsking() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.asking--
	if x.asking == 0 && !x.ended && x.timer != nil {
		x.timer.Reset(x.Timeout)
	}
	x.callbacks.Done()
}

// withDefaults gives the fields that an accepted form left out their defaults.
func withDefaults(answer, properties gjson.Result) json.RawMessage {
	if answer.Get("action").Str != "accept" || !properties.IsObject() {
		return json.RawMessage(answer.Raw)
	}
	var out, content rawjson.Object
	given := answer.Get("content").Map()
	for key, value := range answer.ForEach {
		if key.Str != "content" {
			out = out.Member(key, value)
		} else if value.IsObject() {
			for name, field := range value.ForEach {
				content = content.Member(name, field)
			}
		}
	}
	for name, property := range properties.ForEach {
		if value := property.Get("default"); value.Exists() && !given[name.Str].Exists() {
			content = content.Member(name, value)
		}
	}
	return out.Raw("content", content.Close()).Close()
}
