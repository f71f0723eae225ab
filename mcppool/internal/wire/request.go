package wire

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

const (
	progressToken = "progressToken"
	cancelTimeout = 5 * time.Second
)

// Request is a tools/call.
type Request struct {
	// Params has every parameter but _meta, whose members are in Meta. Sending the request appends to both.
	Params, Meta rawjson.Object
	Header       http.Header
	// Timeout bounds the call, apart from the time spent in OnInput. Zero means no limit.
	Timeout time.Duration
	// Owner must be comparable. Calls with an equal Owner may be shown each other's input requests.
	Owner      any
	OnProgress func(Progress)
	OnInput    func(context.Context, InputRequest) (json.RawMessage, error)
	// AwaitRoom is called with the size of a large reply, which is read into memory only once it has returned.
	AwaitRoom func(bytes int64)
}

// ReservesMeta reports whether the connection sets this key of _meta itself.
func ReservesMeta(key string) bool {
	return key == progressToken || strings.HasPrefix(key, "io.modelcontextprotocol/")
}

// Call calls a tool and returns its result, which is valid JSON.
func (c *Conn) Call(ctx context.Context, request Request) (json.RawMessage, error) {
	return c.send(ctx, mcp.MethodToolsCall, request)
}

func (c *Conn) send(ctx context.Context, method mcp.MCPMethod, request Request) (json.RawMessage, error) {
	if ctx.Err() != nil {
		return nil, NotSent(contextError(ctx))
	}
	// The request's context does not end with ctx once the request is answered. An HTTP stream can then be read to
	// its end in the background, which lets its socket be reused.
	active := &activeRequest{Request: request, isCall: method == mcp.MethodToolsCall}
	active.Context, active.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := c.begin(active); err != nil {
		active.cancel(nil)
		return nil, NotSent(err)
	}
	defer c.end(active)
	if ctx.Done() != nil {
		stop := context.AfterFunc(ctx, func() { active.cancel(contextError(ctx)) })
		defer stop()
	}

	response, err := c.transport.SendRequest(active, c.encode(active, method))
	large := active.settle()
	if err == nil || large != nil {
		c.answers.Add(1)
	}
	var result json.RawMessage
	switch {
	case large != nil:
		result, err = active.readLarge(large)
	case active.post.refusal != nil:
		err = c.classifyRefusal(active)
		if active.post.refusal.blamesHeaders() {
			c.checkWanted.Notify()
			err = Mark(err, ErrHeaderMismatch)
		}
	case err != nil:
		err = c.classifyFailure(active, err)
	case active.post.result != nil:
		result = active.post.result
	default:
		result, err = resultOf(response)
	}
	if err != nil {
		active.cancel(err)
	}
	return result, err
}

func resultOf(response *transport.JSONRPCResponse) (json.RawMessage, error) {
	switch {
	case response.Error != nil:
		return nil, newRPCError(response.Error)
	case len(response.Result) == 0:
		return nil, errors.New("the reply has neither a result nor an error")
	default:
		return response.Result, nil
	}
}

// contextError returns an error with the text of ctx's cause, which matches both that cause and ctx.Err().
func contextError(ctx context.Context) error { return marked{context.Cause(ctx), ctx.Err()} }

func (c *Conn) encode(active *activeRequest, method mcp.MCPMethod) transport.JSONRPCRequest {
	meta := active.Meta.Merge(c.meta)
	if active.OnProgress != nil {
		meta = meta.String(progressToken, strconv.FormatInt(active.id, 10))
	}
	params := active.Params
	header := active.Header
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
		JSONRPC: mcp.JSONRPC_VERSION,
		ID:      mcp.NewRequestId(active.id),
		Method:  string(method),
		Params:  json.RawMessage(params.Close()),
		Header:  header,
	}
}
