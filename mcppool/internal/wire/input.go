package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// InputRequest is a server's request for input during a call.
type InputRequest struct {
	ID, Method, Message string
	Params              json.RawMessage
}

// NewInputRequest returns an InputRequest whose Message is taken from params.
func NewInputRequest(id, method string, params []byte) InputRequest {
	return InputRequest{ID: id, Method: method, Message: gjson.GetBytes(params, "message").Str, Params: params}
}

// elicit passes an input request to the call that it belongs to, and returns the answer. If nobody can answer, the
// answer is "cancel".
func (c *Conn) elicit(ctx context.Context, request transport.JSONRPCRequest) (json.RawMessage, error) {
	cancelled := json.RawMessage(`{"action":"cancel"}`)
	active := activeOf(ctx)
	if active == nil {
		var err error
		active, err = c.callForInput()
		if err != nil {
			return nil, err
		}
	}
	params, err := json.Marshal(request.Params)
	if err != nil {
		return nil, err
	}
	if active == nil || active.OnInput == nil || !active.beginInput() {
		return cancelled, nil
	}
	defer active.endInput()

	input := NewInputRequest(fmt.Sprint(request.ID.Value()), request.Method, rawjson.Repair(params))
	// OnInput gets the plain context, or the requests that it makes would be taken for this one.
	answer, err := active.OnInput(active.Context, input)
	if err != nil {
		return cancelled, nil // The program's own error is not shown to the server.
	}
	if !json.Valid(answer) {
		return nil, errors.New("the client's answer is not JSON")
	}
	return withDefaults(gjson.ParseBytes(answer), gjson.GetBytes(params, "requestedSchema.properties")), nil
}

// callForInput chooses the call for an input request that did not arrive on a call's own stream. The protocol does
// not say which call it is for, and a wrong guess would show one user's input request to another. So it returns
// the newest call if all calls in flight have the same owner, an error if they do not, and nil if there is no
// call.
func (c *Conn) callForInput() (*activeRequest, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var found *activeRequest
	for _, active := range c.requests {
		if !active.isCall {
			continue
		}
		if found != nil && found.Owner != active.Owner {
			return nil, errors.New("several owners share this connection, and the request does not say whose it is")
		}
		if found == nil || active.id > found.id {
			found = active
		}
	}
	return found, nil
}

// beginInput stops the call's timeout while OnInput runs. It returns false if the call has ended.
func (active *activeRequest) beginInput() bool {
	active.mu.Lock()
	defer active.mu.Unlock()
	if active.ended {
		return false
	}
	active.inputs++
	active.callbacks.Add(1)
	if active.timer != nil {
		active.timer.Stop()
	}
	return true
}

// endInput starts the call's timeout afresh once its last input request has been answered.
func (active *activeRequest) endInput() {
	active.mu.Lock()
	defer active.mu.Unlock()
	active.inputs--
	if active.inputs == 0 && !active.ended && active.timer != nil {
		active.timer.Reset(active.Timeout)
	}
	active.callbacks.Done()
}

// withDefaults fills in the schema's default for each field that an accepted answer leaves out.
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
