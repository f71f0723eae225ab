package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
)

// classifyRefusal returns the error of a request that got an HTTP status of 300 or more.
func (c *Conn) classifyRefusal(active *activeRequest) error {
	status := active.post.refusal
	clientError := status.Code >= http.StatusBadRequest && status.Code < http.StatusInternalServerError
	if clientError && c.instance != "" && status.endsSession() {
		c.stopRequests(errSessionExpired)
		return NotSent(fmt.Errorf("%w: %w", errSessionExpired, status))
	}

	// A JSON-RPC error with this request's ID is the server's own answer, unless the reply demands a token.
	reply := gjson.ParseBytes(status.body)
	failure := reply.Get("error")
	forThisRequest := json.Valid(status.body) && reply.Get("id").Int() == active.id
	isAnswer := forThisRequest && failure.Get("code").Type == gjson.Number
	if isAnswer && !status.wantsToken {
		answer := &RPCError{Code: int(failure.Get("code").Int()), Message: failure.Get("message").Str}
		if data := failure.Get("data"); data.Exists() {
			answer.Data = json.RawMessage(data.Raw)
		}
		if status.Temporary() {
			// The status tells the program that a later call may work. The tool may have run, so it is not NotSent.
			return alsoStatus{answer, status}
		}
		return answer
	}
	if active.isCall && status.Code != http.StatusTooManyRequests {
		c.raiseDoubt(status)
	}
	if clientError || status.Code == http.StatusTemporaryRedirect || status.Code == http.StatusPermanentRedirect {
		return NotSent(status)
	}
	return status // A gateway's 5xx can come after the tool has run.
}

// alsoStatus is a JSON-RPC error that also matches the HTTP status which it came with.
type alsoStatus struct { //nolint:errname // it only joins two errors
	*RPCError
	status *StatusError
}

func (e alsoStatus) Unwrap() []error { return []error{e.RPCError, e.status} }

// classifyFailure returns the error of a request that got no answer, and notes what the failure says about the
// connection.
func (c *Conn) classifyFailure(active *activeRequest, err error) error {
	abandoned := active.Err() != nil // It timed out or was cancelled, or the connection ended.
	switch {
	case abandoned:
		err = context.Cause(active)
	case errors.Is(err, transport.ErrMessageTooLarge):
		return ErrTooLarge
	case errors.Is(err, transport.ErrSessionTerminated):
		err = errSessionExpired
		c.stopRequests(err)
	default:
		err = auth.WithoutURL(err)
	}
	if active.isCall && !abandoned && c.http != nil {
		c.raiseDoubt(err)
	} else if active.isCall {
		c.checkWanted.Notify()
	}
	if !active.sent.Load() {
		if !abandoned && active.post.unreachable {
			c.stopRequests(err)
		}
		return NotSent(err)
	}
	// Tell the server to stop. On the newest revision over HTTP, closing the call's stream has told it already.
	if abandoned && active.isCall && c.life.Err() == nil && !c.MirrorsHeaders() {
		c.calls.Go(func() { c.sendCancellation(active.id) })
	}
	return err
}

func (c *Conn) sendCancellation(id int64) {
	ctx, cancel := context.WithTimeout(c.life, cancelTimeout)
	defer cancel()
	// The call has already returned, so there is nobody to report a failure to.
	_ = c.transport.SendNotification(ctx, mcp.JSONRPCNotification{
		JSONRPC: mcp.JSONRPC_VERSION,
		Notification: mcp.Notification{
			Method: string(mcp.MethodNotificationCancelled),
			Params: mcp.NotificationParams{AdditionalFields: map[string]any{"requestId": id}},
		},
	})
}
