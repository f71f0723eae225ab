package wire

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/mcppool/internal/rawjson"
)

const maxToolPages = 1000

// ListTools returns the definitions on all pages, sorted by name: some servers
// list in a new order each time, which would look like a change.
func (c *Conn) ListTools(ctx context.Context) ([]gjson.Result, error) {
	var tools []gjson.Result
	var params rawjson.Object
	size := int64(0)
	for range maxToolPages {
		raw, err := c.send(ctx, mcp.MethodToolsList, Request{Params: params})
		if failure, ok := errors.AsType[*RPCError](err); ok && failure.Code == mcp.METHOD_NOT_FOUND && params == nil {
			return nil, nil // It offers only prompts or resources.
		}
		if err != nil {
			return nil, err
		}
		if size += int64(len(raw)); size > maxMessageBytes {
			return nil, ErrTooLarge
		}
		page := gjson.ParseBytes(rawjson.Repair(raw))
		tools = append(tools, page.Get("tools").Array()...)
		cursor := page.Get("nextCursor").Str
		if cursor == "" {
			slices.SortStableFunc(tools, func(a, b gjson.Result) int { return strings.Compare(a.Get("name").Str, b.Get("name").Str) })
			return tools, nil
		}
		params = rawjson.Object{}.String("cursor", cursor)
	}
	return nil, errors.New("the list does not end")
}

// listen subscribes to changes of the tools, on revisions where a server sends
// none unasked, and subscribes again whenever the stream ends.
func (c *Conn) listen() {
	for {
		_, err := c.send(c.usable, mcp.MethodSubscriptionsListen, Request{
			Params: rawjson.Object{}.Raw("notifications", []byte(`{"toolsListChanged":true}`)),
		})
		if _, declined := errors.AsType[*RPCError](err); declined {
			return
		}
		select {
		case <-time.After(time.Second):
		case <-c.Done():
			return
		}
	}
}
