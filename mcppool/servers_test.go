package mcppool_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/tidwall/gjson"
)

// newToolServer is a well-behaved MCP server.
func newToolServer() *server.MCPServer {
	s := server.NewMCPServer("tools", "1", server.WithToolCapabilities(true), server.WithElicitation(),
		server.WithPaginationLimit(5))
	add := func(
		name string, handle func(context.Context, mcp.CallToolRequest) (string, error), opts ...mcp.ToolOption,
	) {
		s.AddTool(mcp.NewTool(name, opts...),
			func(ctx context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				text, err := handle(ctx, r)
				return mcp.NewToolResultText(text), err
			})
	}
	say := func(name string, answer func(mcp.CallToolRequest) string, opts ...mcp.ToolOption) {
		add(name, func(_ context.Context, r mcp.CallToolRequest) (string, error) { return answer(r), nil }, opts...)
	}
	readOnly := mcp.WithReadOnlyHintAnnotation(true)

	say("echo", func(r mcp.CallToolRequest) string { return string(r.Params.RawArguments) },
		readOnly, mcp.WithDescription("Returns its arguments."), mcp.WithString("account", mcp.Required()),
		mcp.WithString("note"))
	say("meta", func(r mcp.CallToolRequest) string { meta, _ := json.Marshal(r.Params.Meta); return string(meta) })
	say("pid", func(mcp.CallToolRequest) string { return strconv.Itoa(os.Getpid()) })
	say("process", func(mcp.CallToolRequest) string { return strings.Join(append(os.Environ(), os.Args...), "\n") })
	say("header", func(r mcp.CallToolRequest) string { return r.Header.Get(r.GetString("name", "")) })
	say("big", func(r mcp.CallToolRequest) string { return strings.Repeat("x", r.GetInt("bytes", 0)) }, readOnly)
	say("grow", func(mcp.CallToolRequest) string {
		say("grown", func(mcp.CallToolRequest) string { return "new" })
		return ""
	})
	add("fail", func(context.Context, mcp.CallToolRequest) (string, error) { return "", errors.New("out of order") })

	var memory sync.Map
	say("set", func(r mcp.CallToolRequest) string { memory.Store("x", r.GetString("x", "")); return "" })
	say("get", func(mcp.CallToolRequest) string { x, _ := memory.LoadOrStore("x", ""); return x.(string) }, readOnly)

	// increment loses updates when calls overlap, like a server that rewrites one file.
	add("increment", func(_ context.Context, r mcp.CallToolRequest) (string, error) {
		path := r.GetString("path", "")
		old, _ := os.ReadFile(path)
		time.Sleep(time.Millisecond) // The slow write is the fault: it makes calls that overlap lose an update.
		return "", os.WriteFile(path, append(old, '+'), 0o600)
	})

	// block reports progress, then waits for unblock or for its cancellation.
	unblocked := make(chan struct{})
	cancelled := make(chan struct{}, 1)
	add("block", func(ctx context.Context, r mcp.CallToolRequest) (string, error) {
		for step := 1; step <= 3 && r.Params.Meta.ProgressToken != nil; step++ {
			_ = s.SendNotificationToClient(ctx, "notifications/progress", map[string]any{
				"progressToken": r.Params.Meta.ProgressToken, "progress": step, "total": 3, "message": "working",
			})
		}
		select {
		case <-unblocked:
		case <-ctx.Done():
			select {
			case cancelled <- struct{}{}:
			default:
			}
		}
		return "unblocked", ctx.Err()
	})
	say("unblock", func(mcp.CallToolRequest) string { close(unblocked); return "" })
	say("await_cancellation", func(mcp.CallToolRequest) string {
		select {
		case <-cancelled:
			return "cancelled"
		case <-time.After(patience):
			return "never cancelled"
		}
	})

	// On the initialize revisions, mcp-go turns this into a live request.
	s.AddTool(mcp.NewTool("ask"), func(_ context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if answer := server.ElicitationResponse(r.Params.InputResponses, "who"); answer != nil {
			content, _ := json.Marshal(answer.Content)
			return mcp.NewToolResultText(fmt.Sprintf("%s %s %s", r.Params.RequestState, answer.Action, content)), nil
		}
		return server.NewInputRequestBuilder("step-1").Elicit("who", mcp.ElicitationParams{
			Message: "Who are you?",
			RequestedSchema: json.RawMessage(
				`{"type":"object","properties":{"name":{"type":"string"},"age":{"type":"integer","default":30}}}`),
		}).ToolResult(), nil
	})
	return s
}

// script is an MCP server written by hand, for the bytes and faults that a
// library would not produce. It answers the handshake and lists Tools.
type script struct {
	Tools string
	// Call returns the reply's "result" or "error" member, or "" for no reply.
	Call func(request gjson.Result) string
}

func toolsNamed(names ...string) string {
	return `[{"name":"` + strings.Join(names, `"},{"name":"`) + `"}]`
}

func textResult(text string) string {
	return `"result":{"content":[{"type":"text","text":"` + text + `"}]}`
}

func (s script) reply(request gjson.Result) string {
	member := `"error":{"code":-32601,"message":"method not found"}`
	switch request.Get("method").Str {
	case "initialize":
		member = `"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},` +
			`"serverInfo":{"name":"script","version":"1"}}`
	case "tools/list":
		member = `"result":{"tools":` + s.Tools + `}`
	case "tools/call":
		member = s.Call(request)
	}
	if member == "" || !request.Get("id").Exists() {
		return ""
	}
	return `{` + member + `,"jsonrpc":"2.0","id":` + request.Get("id").Raw + "}\n"
}

func (s script) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	}
	body, _ := io.ReadAll(r.Body)
	reply := s.reply(gjson.ParseBytes(body))
	if reply == "" {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, reply)
}

// serveFaulty is a stdio server that handles one request at a time. Each of its tools misbehaves in the way that
// its name says. Its argument, if any, names a way to misbehave when it starts or stops.
func serveFaulty(args []string) {
	mode := strings.Join(args, "")
	switch mode {
	case "crash":
		fmt.Fprintln(os.Stderr, "fatal: no API key \xe2\x4d")
		os.Exit(2)
	case "mute":
		fmt.Fprintln(os.Stderr, "waiting for a licence")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	case "banner":
		fmt.Print("Welcome!\n{not json\n[1,2]\n{\"level\":\"info\"}\n\nLoading...")
	case "stubborn":
		signal.Ignore(syscall.SIGTERM)
		defer stayUntilKilled()
	}

	input := bufio.NewReader(os.Stdin)
	s := script{
		Tools: toolsNamed("ok", "pid", "hang", "wedge", "slow", "flood", "noise", "die", "orphan", "last_words", "huge",
			"huge_id_first", "error"),
		Call: misbehave,
	}
	for {
		line, err := input.ReadString('\n')
		if err != nil {
			return
		}
		request := gjson.Parse(line)
		probe := request.Get("method").Str == "server/discover"
		if probe && mode == "strict" {
			os.Exit(1)
		}
		if !probe || mode != "deaf" {
			fmt.Print(s.reply(request))
		}
	}
}

func misbehave(request gjson.Result) string {
	switch name := request.Get("params.name").Str; name {
	case "pid":
		return textResult(strconv.Itoa(os.Getpid()))
	case "hang":
		return ""
	case "wedge":
		fmt.Printf(`{"jsonrpc":"2.0","id":%s,%s}`+"\n", request.Get("id").Raw, textResult("no longer reading"))
		stayUntilKilled()
	case "slow": // The tool's slowness is what is tested.
		time.Sleep(time.Duration(request.Get("params.arguments.ms").Int()) * time.Millisecond)
	case "flood":
		_, _ = os.Stderr.WriteString(strings.Repeat("so much to say\n", 1<<20))
	case "noise":
		fmt.Print("debug: no line break")
	case "orphan":
		orphan := exec.Command("sleep", "120")
		orphan.Stdin = os.Stdin
		orphan.Stdout = os.Stdout
		orphan.Stderr = os.Stderr
		_ = orphan.Start()
		fallthrough
	case "die":
		fmt.Fprintln(os.Stderr, "panic: lost my mind")
		os.Exit(3)
	case "last_words":
		fmt.Printf(`{"jsonrpc":"2.0","id":%s,%s}`, request.Get("id").Raw, textResult("farewell"))
		os.Exit(0)
	case "huge", "huge_id_first":
		before := ""
		after := `,"jsonrpc":"2.0","id":` + request.Get("id").Raw
		if name == "huge_id_first" {
			before = after[1:] + ","
			after = ""
		}
		fmt.Print(`{` + before + `"result":{"id":1,"content":[{"type":"text","text":"`)
		writeMegabytes(os.Stdout, 100)
		fmt.Print(`"}]}` + after + "}\n")
		return ""
	case "error":
		return `"error":{"code":-31000,"message":"quota","data":{"id":9007199254740993}}`
	}
	return textResult("ok")
}

func writeMegabytes(w io.Writer, n int) {
	megabyte := strings.Repeat("x", 1<<20)
	for range n {
		if _, err := io.WriteString(w, megabyte); err != nil {
			return
		}
	}
}
