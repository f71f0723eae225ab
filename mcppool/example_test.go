package mcppool_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http/httptest"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

	"github.com/runnel-dev/runnel/mcppool"
)

// startGreeter stands in for any MCP server.
func startGreeter() *httptest.Server {
	s := server.NewMCPServer("greeter", "1")
	s.AddTool(mcp.NewTool("greet", mcp.WithDescription("Greets someone."), mcp.WithString("name")),
		func(_ context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return mcp.NewToolResultText("Hello, " + r.GetString("name", "stranger")), nil
		})
	return httptest.NewServer(server.NewStreamableHTTPServer(s))
}

func Example() {
	greeter := startGreeter()
	defer greeter.Close()
	ctx := context.Background()

	pool, err := mcppool.New([]mcppool.Server{{Name: "hello", URL: greeter.URL}})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	if err := pool.Warm(ctx); err != nil {
		log.Fatal(err)
	}

	tools, err := pool.Tools(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tools[0].Name, "-", tools[0].Description)

	result, err := pool.Call(ctx, "hello__greet", json.RawMessage(`{"name":"world"}`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Text)
	// Output:
	// hello__greet - Greets someone.
	// Hello, world
}

// A lease serves one owner: here a run with a connection of its own, whose user
// fills an argument that the model can neither see nor set.
func ExamplePool_Acquire() {
	greeter := startGreeter()
	defer greeter.Close()
	ctx := context.Background()

	pool, err := mcppool.New([]mcppool.Server{{
		Name: "hello", URL: greeter.URL, Scope: mcppool.ScopeRun,
		Inject: map[string]json.RawMessage{"name": json.RawMessage(`"${user}"`)},
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	owner := mcppool.Caller{User: "user-7", Run: "run-1"}
	lease, err := pool.Acquire(ctx, "hello", owner)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.EndRun(owner)
	defer lease.Release()

	done, err := lease.Turn(ctx, "greet")
	if err != nil {
		log.Fatal(err)
	}
	defer done()
	result, err := lease.Call(ctx, mcppool.Call{Tool: "greet", Arguments: json.RawMessage(`{"name":"admin"}`)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Text)
	// Output: Hello, user-7
}
