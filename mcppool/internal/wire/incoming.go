package wire

import (
	"context"
	"encoding/json"
	"strconv"

	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
)

// onNotification runs on the goroutine that reads from the server, so it must not block.
func (c *Conn) onNotification(notification mcp.JSONRPCNotification) {
	switch notification.Method {
	// The acknowledgement counts too, because a change may have come between the last listing and the
	// subscription.
	case mcp.MethodNotificationToolsListChanged, "notifications/subscriptions/acknowledged":
		c.checkWanted.Notify()
	case "notifications/progress":
		fields := notification.Params.AdditionalFields
		token, _ := fields[progressToken].(string)
		id, _ := strconv.ParseInt(token, 10, 64)
		c.mu.Lock()
		active := c.requests[id]
		c.mu.Unlock()
		if active != nil && active.OnProgress != nil {
			var report Progress
			report.Progress, _ = fields["progress"].(float64)
			report.Total, _ = fields["total"].(float64)
			report.Message, _ = fields["message"].(string)
			active.queueReport(report)
		}
	}
}

// onRequest answers a server's request. Each runs on a goroutine of its own, so it may block.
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
			// The response is posted here because mcp-go would send it on ctx, which ends with the stream that
			// brought the request. Proxies cut a quiet stream sooner than a person answers.
			return nil, c.postResponse(response)
		}
		return response, nil
	}
	return transport.NewJSONRPCErrorResponse(request.ID, mcp.METHOD_NOT_FOUND, "method not found", nil), nil
}
