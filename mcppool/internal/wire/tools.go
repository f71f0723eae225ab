package wire

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

const maxToolPages = 1000

// ListTools returns the definitions on all pages, sorted by name: some servers
// list in a new order each time, which would look like a change.
func (c *Conn) ListTools(ctx context.Context) ([]gjson.Result, error) {
	tools, err := c.listPages(ctx)
	slices.SortStableFunc(tools, func(a, b gjson.Result) int { return strings.Compare(nameOf(a), nameOf(b)) })
	return tools, err
}

func nameOf(tool gjson.Result) string { return tool.Get("name").Str }

// listPages follows an empty cursor from revision 2026-07-28 on, where that is a cursor like any
// other. Some servers still mean "no more" by it, and then refuse it or give nothing new.
func (c *Conn) listPages(ctx context.Context) ([]gjson.Result, error) {
	var tools []gjson.Result
	var params rawjson.Object
	size, emptyCursor := int64(0), false
	for range maxToolPages {
		raw, err := c.send(ctx, mcp.MethodToolsList, Request{Params: params})
		failure, refused := errors.AsType[*RPCError](err)
		switch {
		case refused && emptyCursor:
			return tools, nil
		case refused && failure.Code == mcp.METHOD_NOT_FOUND && params == nil:
			return nil, nil // It offers only prompts or resources.
		case err != nil:
			return nil, err
		}
		size += int64(len(raw))
		if size > maxMessageBytes {
			return nil, ErrTooLarge
		}
		page := gjson.ParseBytes(rawjson.Repair(raw))
		listed, cursor := page.Get("tools").Array(), page.Get("nextCursor")
		if emptyCursor && (len(listed) == 0 && cursor.Str == "" || startsOver(tools, listed)) {
			return tools, nil
		}
		tools = append(tools, listed...)
		emptyCursor = cursor.Str == ""
		if cursor.Type != gjson.String || emptyCursor && !c.modern {
			return tools, nil
		}
		params = rawjson.Object{}.String("cursor", cursor.Str)
	}
	return nil, errors.New("the list does not end")
}

// startsOver reports whether a page begins with a tool of the earlier ones.
func startsOver(earlier, page []gjson.Result) bool {
	return len(page) > 0 &&
		slices.ContainsFunc(earlier, func(tool gjson.Result) bool { return nameOf(tool) == nameOf(page[0]) })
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
