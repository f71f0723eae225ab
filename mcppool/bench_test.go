package mcppool_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/mcppool"
)

// BenchmarkCall compares a bare mcp-go call with all that a worker does for one: Acquire, Ready, Turn, Call and
// Release. The HTTP server's work is in both figures.
func BenchmarkCall(b *testing.B) {
	for _, transport := range []string{"http", "stdio"} {
		for _, protocol := range []string{legacy, modern} {
			s := child("server")
			s.Protocol = protocol
			if transport == "http" {
				s = remote(b, protocol, newHTTPHandler())
			}
			for _, size := range []int{100, 20 << 10, 1 << 20} {
				name := fmt.Sprintf("%s/%s/%dB", transport, protocol, size)
				b.Run(name+"/bare", func(b *testing.B) { benchmarkBare(b, s, size) })
				b.Run(name+"/pool", func(b *testing.B) { benchmarkPool(b, s, size) })
			}
		}
	}
}

func benchmarkBare(b *testing.B, s mcppool.Server, size int) {
	open := func() (*client.Client, error) { return client.NewStreamableHttpClient(s.URL) }
	if s.Command != "" {
		open = func() (*client.Client, error) { return client.NewStdioMCPClient(s.Command, nil, s.Args...) }
	}
	bare, err := open()
	require.NoError(b, err)
	defer bare.Close()
	ctx := b.Context()
	require.NoError(b, bare.Start(ctx))
	_, err = bare.Initialize(ctx, mcp.InitializeRequest{Params: mcp.InitializeParams{ProtocolVersion: s.Protocol}})
	require.NoError(b, err)

	request := mcp.CallToolRequest{Params: mcp.CallToolParams{
		Name:      "big",
		Arguments: json.RawMessage(fmt.Sprintf(`{"bytes":%d}`, size)),
	}}
	b.ReportAllocs()
	for b.Loop() {
		result, err := bare.CallTool(ctx, request)
		if err != nil || len(result.Content[0].(mcp.TextContent).Text) != size {
			b.Fatal("wrong result: ", err)
		}
	}
}

func benchmarkPool(b *testing.B, s mcppool.Server, size int) {
	pool := warmPool(b, s)
	ctx := b.Context()
	call := mcppool.Call{
		Tool:        "big",
		Arguments:   json.RawMessage(fmt.Sprintf(`{"bytes":%d}`, size)),
		OperationID: "operation-1",
	}
	b.ReportAllocs()
	for b.Loop() {
		lease, err := pool.Acquire(ctx, "s", mcppool.Caller{Run: "run-1"})
		if err != nil {
			b.Fatal(err)
		}
		if err := lease.Ready(ctx); err != nil {
			b.Fatal(err)
		}
		done, err := lease.Turn(ctx, call.Tool)
		if err != nil {
			b.Fatal(err)
		}
		result, err := lease.Call(ctx, call)
		if err != nil || len(result.Text) != size {
			b.Fatal("wrong result: ", err)
		}
		done()
		lease.Release()
	}
}
