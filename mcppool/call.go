package mcppool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

// The keys that the pool sets in the _meta of a call.
const (
	MetaOperationID = "dev.runnel/operation_id"
	MetaTenant      = "dev.runnel/tenant"
	MetaUser        = "dev.runnel/user"
)

// maxSends is how many times a call is tried if each connection is lost before the call is sent.
const maxSends = 3

// Call is one call of a tool.
type Call struct {
	// Tool is the tool's Name, or the server's own name for it.
	Tool string
	// Arguments is a JSON object, or empty.
	Arguments json.RawMessage
	// OperationID lets the server recognise a repeated call. It is sent in _meta, and in the tool's
	// OperationIDArgument if it has one. That argument gets a random value if OperationID is empty.
	OperationID string
	// Meta has further members for _meta, such as "traceparent". It cannot replace those that the pool sets.
	Meta map[string]string
	// OnProgress is told of progress, in order, and never after Call returns. If
	// it falls behind, older reports are dropped.
	OnProgress func(Progress)
	// OnInput answers an input request from a server of a revision before 2026-07-28, with an elicitation result
	// such as {"action":"accept","content":{...}}. It must return when its context ends. If it is nil, input
	// requests are cancelled. Servers of later revisions return [InputRequired] instead.
	//
	// Over stdio an input request does not say which call it belongs to, so it is refused while several leases have
	// calls in flight on the connection. The call's timeout starts afresh with the answer. Fields that an accepted
	// answer omits get their defaults from the request's schema.
	OnInput func(context.Context, InputRequest) (json.RawMessage, error)
	// AwaitRoom lets a program bound the memory that results take. A reply of more than 256 KiB is first kept in a
	// temporary file. AwaitRoom is called with its size, and the reply is read once it has returned. The call has
	// been answered by then, so neither its timeout nor its context can fail it, and it holds up no other call.
	AwaitRoom func(bytes int64)
	// Resume continues a call whose result was InputRequired.
	Resume *Resume
	// NoWait makes the call fail at once, with an error that matches [ErrNotSent], unless [Lease.IsReady].
	NoWait bool
}

// Progress is a server's report on a call. Its fields are Progress, Total (0 if
// unknown) and Message.
type Progress = wire.Progress

// InputRequest is a server's request for input during a call. Its fields are ID, Method
// ("elicitation/create"), Message and Params (raw JSON, with the requested schema).
type InputRequest = wire.InputRequest

// Resume answers an [InputRequired]. Send it with the same tool and arguments.
type Resume struct {
	// State is the State of the InputRequired.
	State string
	// Responses holds an elicitation result for each InputRequest.ID.
	Responses map[string]json.RawMessage
}

// Call calls a tool. The package's documentation lists the ways in which it can end. It does not take the write
// lock: see [Lease.Turn]. If ctx ends first, the server is told to stop.
func (l *Lease) Call(ctx context.Context, call Call) (*Result, error) {
	if l.released.Load() {
		return nil, wire.NotSent(ErrClosed)
	}
	for sends := 1; ; sends++ {
		if call.NoWait && !l.IsReady() {
			return nil, l.slot.server.unavailable(l.slot.whyDown())
		}
		state, err := l.slot.connection(ctx)
		if err != nil {
			return nil, wire.NotSent(err)
		}
		raw, err := l.send(ctx, state.conn, state.catalog, &call)
		if errors.Is(err, wire.ErrHeaderMismatch) {
			// The tool's schema decides which headers a call needs, and the server may have changed it without
			// saying so.
			if fresh := l.listAgain(ctx, state.conn); fresh != nil && fresh != state.catalog {
				raw, err = l.send(ctx, state.conn, fresh, &call)
			}
		}
		lostUnsent := errors.Is(err, ErrNotSent) && !state.up()
		if lostUnsent && ctx.Err() == nil && sends < maxSends {
			continue
		}
		var result *Result
		if err == nil {
			result, err = parseResult(raw)
		}
		if err != nil {
			return nil, l.callError(call.Tool, err)
		}
		return result, nil
	}
}

// listAgain returns the server's present catalog, or nil if the server does not list its tools in time.
func (l *Lease) listAgain(ctx context.Context, conn *wire.Conn) *Catalog {
	ctx, cancel := context.WithTimeout(ctx, l.slot.server.ConnectTimeout)
	defer cancel()
	catalog, _ := l.slot.list(ctx, conn) // If this fails, the call's own error is the more useful one.
	return catalog
}

func (l *Lease) send(ctx context.Context, conn *wire.Conn, catalog *Catalog, call *Call) (json.RawMessage, error) {
	request, err := l.request(conn, catalog, call)
	if err != nil {
		return nil, wire.NotSent(wire.Mark(err, ErrBadCall))
	}
	return conn.Call(ctx, request)
}

func (l *Lease) callError(tool string, err error) error {
	return fmt.Errorf("tool %q of MCP server %q: %w", tool, l.slot.server.Name, err)
}

// request builds what is sent for a call.
func (l *Lease) request(conn *wire.Conn, catalog *Catalog, call *Call) (wire.Request, error) {
	t := catalog.byName[call.Tool]
	if t == nil {
		return wire.Request{}, ErrUnknownTool
	}
	arguments, err := t.arguments(call.Arguments, l.owner, call.OperationID)
	if err != nil {
		return wire.Request{}, err
	}
	// The buffer has room for the name and for _meta, which the connection appends, so that it seldom has to grow.
	params := make(rawjson.Object, 0, len(arguments)+256)
	params = params.String("name", t.Tool.Tool).Raw("arguments", arguments)
	params, err = call.Resume.appendTo(params)
	if err != nil {
		return wire.Request{}, err
	}

	request := wire.Request{
		Params:     params,
		Meta:       l.meta(call),
		Timeout:    t.timeout,
		Owner:      l, // Only calls on the same lease may be shown each other's input requests.
		OnProgress: call.OnProgress,
		OnInput:    call.OnInput,
		AwaitRoom:  call.AwaitRoom,
	}
	if conn.MirrorsHeaders() {
		name, _ := mcp.EncodeHeaderValue(t.Tool.Tool)
		request.Header = http.Header{mcp.HeaderName: {name}}
		if t.mirrored != nil {
			onlyArguments := rawjson.Object{}.Raw("arguments", arguments).Close()
			for header, value := range mcp.GenerateParamHeaders(t.mirrored, onlyArguments) {
				request.Header.Set(header, value)
			}
		}
	}
	return request, nil
}

func (l *Lease) meta(call *Call) rawjson.Object {
	meta := make(rawjson.Object, 0, 160).String(MetaTenant, l.owner.Tenant)
	if l.owner.User != "" {
		meta = meta.String(MetaUser, l.owner.User)
	}
	if call.OperationID != "" {
		meta = meta.String(MetaOperationID, call.OperationID)
	}
	for key, value := range call.Meta {
		if key != MetaTenant && key != MetaUser && key != MetaOperationID && !wire.ReservesMeta(key) {
			meta = meta.String(key, value)
		}
	}
	return meta
}

func (r *Resume) appendTo(params rawjson.Object) (rawjson.Object, error) {
	if r == nil {
		return params, nil
	}
	if r.State != "" {
		params = params.String("requestState", r.State)
	}
	if len(r.Responses) == 0 {
		return params, nil
	}
	responses, err := json.Marshal(r.Responses)
	if err != nil {
		return nil, fmt.Errorf("a response to resume with is not JSON: %w", err)
	}
	return params.Raw("inputResponses", responses), nil
}
