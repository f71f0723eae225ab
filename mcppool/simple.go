package mcppool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

// Tools lists the tools of every server for the zero [Caller]. It leaves out
// optional servers that are down.
func (p *Pool) Tools(ctx context.Context) ([]Tool, error) {
	var tools []Tool
	for _, name := range p.Names() {
		lease, err := p.Acquire(ctx, name, Caller{})
		if down, ok := errors.AsType[*UnavailableError](err); ok && down.Optional {
			continue
		}
		if err != nil {
			return nil, err
		}
		tools = append(tools, lease.Catalog().Tools...)
		lease.Release()
	}
	return tools, nil
}

// Call calls the tool "server__tool" or "mcp__server__tool" for the zero
// [Caller], taking the write lock if the tool needs it.
func (p *Pool) Call(ctx context.Context, name string, arguments json.RawMessage) (*Result, error) {
	server, tool, ok := strings.Cut(name, nameSeparator)
	if ok && server == "mcp" && (*p.servers.Load())[server] == nil {
		server, tool, ok = strings.Cut(tool, nameSeparator)
	}
	if !ok {
		return nil, wire.NotSent(fmt.Errorf("%w %q: a name has the form server__tool", ErrUnknownTool, name))
	}
	lease, err := p.Acquire(ctx, server, Caller{})
	if err != nil {
		return nil, wire.NotSent(err)
	}
	defer lease.Release()

	tool = server + nameSeparator + tool
	done, err := lease.Turn(ctx, tool)
	if err != nil {
		return nil, err
	}
	defer done()
	return lease.Call(ctx, Call{Tool: tool, Arguments: arguments})
}
