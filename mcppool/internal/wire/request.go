package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/mcppool/internal/auth"
)

const (
	progressToken = "progressToken"
	cancelTimeout = 5 * time.Second
)

// Request is a tools/call.
type Request struct {
	// Params lacks _meta, whose members are in Meta. Both are consumed.
	Params, Meta rawjson.Object
	Header       http.Header
	// Timeout does not run during OnInput. Zero means none.
	Timeout time.Duration
	// Owner is comparable, and equal for calls that may see each other's requests for input.
	Owner      any
	OnProgress func(Progress)
	OnInput    func(context.Context, InputRequest) (json.RawMessage, error)
}

// ReservesMeta reports whether the connection sets this key of _meta itself.
func ReservesMeta(key string) bool {
	return key == progressToken || strings.HasPrefix(key, "io.modelcontextprotocol/")
}

// exchange is one request in flight. As a context it is what the transport gets,
// which lets the layers below find it and note how far the request went.
type exchange struct {
	context.Context
	cancel context.CancelCauseFunc
	Request
	id     int64
	isCall bool

	// sent is set once the server may have seen the request, and cleared if it
	// provably did not act on it.
	sent atomic.Bool
	post httpState

	mu        sync.Mutex
	timer     *time.Timer
	ended     bool
	callbacks sync.WaitGroup // added to under mu, until ended
	reports   []Progress
	reporting bool
	asking    int
}

type exchangeKey struct{}

func (x *exchange) Value(key any) any {
	if key == (exchangeKey{}) {
		return x
	}
	return x.Context.Value(key)
}

func exchangeOf(ctx context.Context) *exchange {
	x, _ := ctx.Value(exchangeKey{}).(*exchange)
	return x
}

// Call calls a tool and returns its result, which is valid JSON.
func (c *Conn) Call(ctx context.Context, request Request) (json.RawMessage, error) {
	return c.send(ctx, mcp.MethodToolsCall, request)
}

func (c *Conn) send(ctx context.Context, method mcp.MCPMethod, request Request) (json.RawMessage, error) {
	if ctx.Err() != nil {
		return nil, NotSent(contextError(ctx))
	}
	// The exchange is detached from ctx so that, once answered, it can outlast
	// the caller long enough to read an HTTP body to its end.
	x := &exchange{Request: request, isCall: method == mcp.MethodToolsCall}
	x.Context, x.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := c.begin(x); err != nil {
		x.cancel(nil)
		return nil, NotSent(err)
	}
	defer c.end(x)
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, func() { x.cancel(contextError(ctx)) })()
	}

	response, err := c.transport.SendRequest(x, c.encode(x, method))
	if err == nil {
		c.answers.Add(1)
	}
	switch {
	case x.post.refusal != nil:
		err = c.refused(x)
		if x.post.refusal.blamesHeaders() {
			c.markStale()
			err = Mark(err, ErrHeaderMismatch)
		}
	case err != nil:
		err = c.failed(x, err)
	case response.Error != nil:
		err = newRPCError(response.Error)
	case len(response.Result) == 0:
		err = errors.New("the reply has neither a result nor an error")
	default:
		return response.Result, nil
	}
	x.cancel(err)
	return nil, err
}

// contextError matches both ctx.Err and the cause.
func contextError(ctx context.Context) error { return marked{context.Cause(ctx), ctx.Err()} }

func (c *Conn) begin(x *exchange) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The end of life reaches abortRequests and usable in no fixed order.
	if c.life.Err() != nil {
		return context.Cause(c.life)
	}
	if err := c.Err(); err != nil {
		return err
	}
	c.lastID++
	x.id = c.lastID
	c.requests[x.id] = x
	if x.isCall {
		c.calls.Add(1)
	}
	if x.Timeout > 0 {
		x.timer = time.AfterFunc(x.Timeout, func() { x.cancel(fmt.Errorf("%w after %v", ErrTimeout, x.Timeout)) })
	}
	return nil
}

func (c *Conn) end(x *exchange) {
	c.mu.Lock()
	delete(c.requests, x.id)
	c.mu.Unlock()

	x.mu.Lock()
	x.ended = true
	linger := x.post.unread() && x.asking == 0
	if x.timer != nil {
		x.timer.Stop()
	}
	x.mu.Unlock()
	if linger {
		time.AfterFunc(drainTimeout, func() { x.cancel(nil) })
	} else {
		x.cancel(nil)
	}
	x.callbacks.Wait()
	if x.isCall {
		c.calls.Done()
	}
}

func (c *Conn) encode(x *exchange, method mcp.MCPMethod) transport.JSONRPCRequest {
	meta := x.Meta.Merge(c.meta)
	if x.OnProgress != nil {
		meta = meta.String(progressToken, strconv.FormatInt(x.id, 10))
	}
	params, header := x.Params, x.Header
	if len(meta) > 0 {
		params = params.Raw("_meta", meta.Close())
	}
	if c.MirrorsHeaders() {
		if header == nil {
			header = http.Header{}
		}
		header.Set(mcp.HeaderMethod, string(method))
	}
	return transport.JSONRPCRequest{
		JSONRPC: mcp.JSONRPC_VERSION, ID: mcp.NewRequestId(x.id), Method: string(method),
		Params: json.RawMessage(params.Close()), Header: header,
	}
}

// failed classifies a request that got no answer.
func (c *Conn) failed(x *exchange, err error) error {
	abandoned := x.Err() != nil
	switch {
	case abandoned:
		err = context.Cause(x)
	case errors.Is(err, transport.ErrMessageTooLarge):
		return ErrTooLarge
	case errors.Is(err, transport.ErrSessionTerminated):
		err = errSessionExpired
		c.retire(err)
	default:
		err = auth.WithoutURL(err)
	}
	if x.isCall && !abandoned && c.http != nil {
		c.raiseDoubt(err)
	} else if x.isCall {
		c.markStale()
	}
	if !x.sent.Load() {
		if !abandoned && x.post.unreachable {
			c.retire(err)
		}
		return NotSent(err)
	}
	// Where headers are mirrored, closing the stream has said it already.
	if abandoned && x.isCall && c.life.Err() == nil && !c.MirrorsHeaders() {
		c.calls.Go(func() { c.sendCancellation(x.id) })
	}
	return err
}

func (c *Conn) sendCancellation(id int64) {
	ctx, cancel := context.WithTimeout(c.life, cancelTimeout)
	defer cancel()
	_ = c.transport.SendNotification(ctx, mcp.JSONRPCNotification{ // A courtesy: the caller has its answer.
		JSONRPC: mcp.JSONRPC_VERSION,
		Notification: mcp.Notification{
			Method: string(mcp.MethodNotificationCancelled),
			Params: mcp.NotificationParams{AdditionalFields: map[string]any{"requestId": id}},
		},
	})
}

// Answers counts the requests that the server has answered.
func (c *Conn) Answers() int64 { return c.answers.Load() }

// AwaitCalls waits for the calls that are in flight now, or until ctx ends or the
// connection takes no more requests.
func (c *Conn) AwaitCalls(ctx context.Context) {
	c.mu.Lock()
	requests := slices.Collect(maps.Values(c.requests))
	c.mu.Unlock()
	for _, x := range requests {
		if x.isCall {
			select {
			case <-x.Done():
			case <-ctx.Done():
			case <-c.Done():
			}
		}
	}
}
