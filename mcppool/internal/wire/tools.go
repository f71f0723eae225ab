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
	"github.com/runnel-dev/runnel/internal/base/sleep"
)

const maxToolPages = 1000

// ListTools returns the definitions of all tools. It sorts them by name, because some servers list them in a new
// order each time, which would look like a change.
func (c *Conn) ListTools(ctx context.Context) ([]gjson.Result, error) {
	tools, err := c.listPages(ctx)
	slices.SortStableFunc(tools, func(a, b gjson.Result) int { return strings.Compare(nameOf(a), nameOf(b)) })
	return tools, err
}

func nameOf(tool gjson.Result) string { return tool.Get("name").Str }

// listPages requests page after page. From revision 2026-07-28 on, "" is a cursor like any other, so it is
// followed. Some servers still use it to mean that there are no more pages. If such a server then refuses the
// cursor, or lists nothing new, the list is taken to be complete.
func (c *Conn) listPages(ctx context.Context) ([]gjson.Result, error) {
	var tools []gjson.Result
	var params rawjson.Object
	var size int64
	emptyCursor := false
	for range maxToolPages {
		raw, err := c.send(ctx, mcp.MethodToolsList, Request{Params: params})
		failure, refused := errors.AsType[*RPCError](err)
		switch {
		case refused && emptyCursor:
			return tools, nil
		case refused && failure.Code == mcp.METHOD_NOT_FOUND && params == nil:
			return nil, nil // The server has no tools, only prompts or resources.
		case err != nil:
			return nil, err
		}
		size += int64(len(raw))
		if size > maxMessageBytes {
			return nil, ErrTooLarge
		}
		page := gjson.ParseBytes(rawjson.Repair(raw))
		listed := page.Get("tools").Array()
		cursor := page.Get("nextCursor")
		emptyPage := len(listed) == 0 && cursor.Str == ""
		if emptyCursor && (emptyPage || startsOver(tools, listed)) {
			return tools, nil
		}
		tools = append(tools, listed...)
		emptyCursor = cursor.Str == ""
		if cursor.Type != gjson.String || (emptyCursor && !c.modern) {
			return tools, nil
		}
		params = rawjson.Object{}.String("cursor", cursor.Str)
	}
	return nil, errors.New("the list does not end")
}

// startsOver reports whether a page begins with a tool that an earlier page has listed.
func startsOver(earlier, page []gjson.Result) bool {
	return len(page) > 0 &&
		slices.ContainsFunc(earlier, func(tool gjson.Result) bool { return nameOf(tool) == nameOf(page[0]) })
}

// listen subscribes to changes of the tools, which from revision 2026-07-28 on a server announces only to
// subscribers. It subscribes again whenever the stream ends, unless the server declines.
func (c *Conn) listen() {
	for {
		_, err := c.send(c.usable, mcp.MethodSubscriptionsListen, Request{
			Params: rawjson.Object{}.Raw("notifications", []byte(`{"toolsListChanged":true}`)),
		})
		if _, declined := errors.AsType[*RPCError](err); declined {
			return
		}
		if sleep.For(c.usable, time.Second) != nil {
			return
		}
	}
}
