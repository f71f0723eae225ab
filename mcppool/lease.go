package mcppool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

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

// maxSends bounds the tries of a call that one connection after another turns away.
const maxSends = 3

// Call is one call of a tool.
type Call struct {
	// Tool is the tool's Name, or the server's own name for it.
	Tool string
	// Arguments is a JSON object, or empty.
	Arguments json.RawMessage
	// OperationID lets the server recognise a repeat. It goes in _meta and in the
	// tool's OperationIDArgument, which gets a random one if this is empty.
	OperationID string
	// Meta is added to _meta: "traceparent", say. The pool's own keys win.
	Meta map[string]string
	// OnProgress is told of progress, in order, and never after Call returns. If
	// it falls behind, older reports are dropped.
	OnProgress func(Progress)
	// OnInput answers a request for input on the revisions that have initialize,
	// with an elicitation result such as {"action":"accept","content":{...}}. It
	// must return when its context ends. Without it the request is cancelled.
	OnInput func(context.Context, InputRequest) (json.RawMessage, error)
	// Resume continues a call whose result was InputRequired.
	Resume *Resume
	// NoWait makes the call fail with [ErrNotSent], and not wait, unless the lease is ready: see [Lease.Ready].
	NoWait bool
}

// Progress is a server's report on a call. Its fields are Progress, Total (0 if
// unknown) and Message.
type Progress = wire.Progress

// InputRequest is a server's question. Its fields are ID, Method
// ("elicitation/create"), Message and Params (raw JSON, with the requested schema).
type InputRequest = wire.InputRequest

// Resume answers an [InputRequired]. Send it with the same tool and arguments.
type Resume struct {
	State string
	// Responses holds an elicitation result for each InputRequest.ID.
	Responses map[string]json.RawMessage
}

// Lease is one caller's hold on a connection. It follows reconnections, and is
// safe for concurrent use.
type Lease struct {
	slot     *slot
	caller   Caller
	released atomic.Bool
}

// Release ends the lease; later calls do nothing. A session's or a run's
// connection stays until it idles out or [Pool.EndSession] or [Pool.EndRun].
func (l *Lease) Release() {
	if !l.released.Swap(true) {
		l.slot.server.release(l.slot)
	}
}

// Scope returns the server's scope.
func (l *Lease) Scope() Scope { return l.slot.server.Scope }

// Retired reports whether an update has changed or removed the server since the lease began.
func (l *Lease) Retired() bool {
	select {
	case <-l.slot.server.retiring:
		return true
	default:
		return false
	}
}

// Catalog returns the server's tools. The pointer changes only when they do.
func (l *Lease) Catalog() *Catalog { return l.slot.state.Load().catalog }

// Instance names the process or session behind the lease, uniquely across hosts:
// when it differs from before, whatever the server kept for the caller is gone.
// It is empty for an HTTP server without sessions, which has no such state.
func (l *Lease) Instance() string { return l.slot.state.Load().instance }

// WriteLimit returns how many calls may have the write lock at once, or 0 if the tool needs no write lock.
func (l *Lease) WriteLimit(tool string) int {
	if t := l.Catalog().byName[tool]; l.slot.turn == nil || t != nil && t.ReadOnly {
		return 0
	}
	return l.slot.server.MaxConcurrentWrites
}

// Turn waits until the tool may be called without overlapping other writes to its
// server: for at most WaitTimeout, unless ctx has a [Wait]. Call done after the call. It
// returns at once for a tool that needs no turn. Its errors match [ErrNotSent].
func (l *Lease) Turn(ctx context.Context, tool string) (done func(), err error) {
	if l.WriteLimit(tool) == 0 {
		return func() {}, nil
	}
	s, wait := l.slot.server, waitOf(ctx)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(l.slot.ctx, func() { cancel(nil) })()
	if wait == nil {
		defer time.AfterFunc(s.WaitTimeout, func() { cancel(errWaitedOut) }).Stop()
	}

	done, err = l.slot.turn.Take(ctx, wait != nil && wait.Background, func() {
		wait.report(fmt.Errorf("MCP server %q takes its writes in turns, and %w", s.Name, ErrBusy))
	})
	switch {
	case err == nil:
		return done, nil
	case l.slot.ctx.Err() != nil:
		err = ErrClosed
	case errors.Is(context.Cause(ctx), errWaitedOut):
		err = fmt.Errorf("other writes kept the turn for %v", s.WaitTimeout)
	}
	return nil, l.callError(tool, wire.NotSent(err))
}

// Call calls a tool; the package's documentation lists the outcomes. It does not
// take the write turn: see [Lease.Turn]. Ending ctx tells the server to stop.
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
			// The tool's schema may have changed unannounced, and with it the headers to send.
			if fresh := l.listAgain(ctx, state.conn); fresh != nil && fresh != state.catalog {
				raw, err = l.send(ctx, state.conn, fresh, &call)
			}
		}
		if errors.Is(err, ErrNotSent) && !state.up() && ctx.Err() == nil && sends < maxSends {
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

// listAgain returns nil if the server does not list its tools in time.
func (l *Lease) listAgain(ctx context.Context, conn *wire.Conn) *Catalog {
	ctx, cancel := context.WithTimeout(ctx, l.slot.server.ConnectTimeout)
	defer cancel()
	catalog, _ := l.slot.list(ctx, conn) // The call's own error says more.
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

func (l *Lease) request(conn *wire.Conn, catalog *Catalog, call *Call) (wire.Request, error) {
	t := catalog.byName[call.Tool]
	if t == nil {
		return wire.Request{}, ErrUnknownTool
	}
	arguments, err := t.arguments(call.Arguments, l.caller, call.OperationID)
	if err != nil {
		return wire.Request{}, err
	}
	// The spare room is for _meta, so that the request takes one allocation.
	params := make(rawjson.Object, 0, len(arguments)+256).String("name", t.Tool.Tool).Raw("arguments", arguments)
	params, err = call.Resume.appendTo(params)
	if err != nil {
		return wire.Request{}, err
	}

	request := wire.Request{
		Params: params, Meta: l.meta(call), Timeout: t.timeout,
		Owner: &l.caller, OnProgress: call.OnProgress, OnInput: call.OnInput,
	}
	if conn.MirrorsHeaders() {
		name, _ := mcp.EncodeHeaderValue(t.Tool.Tool)
		request.Header = http.Header{mcp.HeaderName: {name}}
		if t.mirrored != nil {
			for header, value := range mcp.GenerateParamHeaders(t.mirrored,
				rawjson.Object{}.Raw("arguments", arguments).Close()) {
				request.Header.Set(header, value)
			}
		}
	}
	return request, nil
}

func (l *Lease) meta(call *Call) rawjson.Object {
	meta := make(rawjson.Object, 0, 160).String(MetaTenant, l.caller.Tenant)
	if l.caller.User != "" {
		meta = meta.String(MetaUser, l.caller.User)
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
