package ops

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/service/auth"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

type request = runnelv1.CreateRunRequest

const (
	succeeded = runnelv1.RunState_RUN_STATE_SUCCEEDED
	failed    = runnelv1.RunState_RUN_STATE_FAILED
	waiting   = runnelv1.RunState_RUN_STATE_WAITING
)

// With the argument "mcp" the test binary is a stdio MCP server.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "mcp" {
		os.Exit(m.Run())
	}
	if err := server.ServeStdio(newTools(nil)); err != nil {
		os.Exit(1)
	}
}

func self(t *testing.T) string {
	path, err := os.Executable()
	require.NoError(t, err)
	return path
}

// callInfo is what the tool whoami knows of a call.
type callInfo struct {
	Pid       int
	Args      []string
	Variable  string // the value of CHILD_VALUE in the server's environment
	Header    http.Header
	Meta      map[string]any
	Arguments map[string]any
}

// newTools returns an MCP server. onCall, unless nil, is called before whoami answers.
func newTools(onCall func(context.Context, callInfo)) *server.MCPServer {
	s := server.NewMCPServer("tools", "1", server.WithElicitation())
	add := func(name string, run func(context.Context, mcp.CallToolRequest, callInfo) (string, error)) {
		s.AddTool(mcp.NewTool(name, mcp.WithDescription(os.Getenv("CHILD_VALUE")),
			mcp.WithReadOnlyHintAnnotation(true)),
			func(ctx context.Context, call mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				seen := callInfo{
					Pid:       os.Getpid(),
					Args:      os.Args[1:],
					Variable:  os.Getenv("CHILD_VALUE"),
					Header:    call.Header,
					Meta:      call.Params.Meta.AdditionalFields,
					Arguments: call.GetArguments(),
				}
				text, err := run(ctx, call, seen)
				return mcp.NewToolResultText(text), err
			})
	}
	add("whoami", func(ctx context.Context, _ mcp.CallToolRequest, seen callInfo) (string, error) {
		if onCall != nil {
			onCall(ctx, seen)
		}
		text, err := json.Marshal(seen)
		return string(text), err
	})
	add("complain", func(_ context.Context, _ mcp.CallToolRequest, seen callInfo) (string, error) {
		fmt.Fprint(os.Stderr, seen.Variable)
		return "", fmt.Errorf("not accepted: %s%s", seen.Variable, seen.Header.Get("X-Token"))
	})
	add("flood", func(_ context.Context, call mcp.CallToolRequest, _ callInfo) (string, error) {
		return strings.Repeat("x", call.GetInt("bytes", 0)), nil
	})
	add("confirm", func(ctx context.Context, _ mcp.CallToolRequest, _ callInfo) (string, error) {
		_, err := s.RequestElicitation(ctx, mcp.ElicitationRequest{Params: mcp.ElicitationParams{
			Message:         "Sure?",
			RequestedSchema: map[string]any{"type": "object", "properties": map[string]any{}},
		}})
		return "confirmed", err
	})
	return s
}

func toolsHandler(onCall func(context.Context, callInfo)) http.Handler {
	return server.NewStreamableHTTPServer(newTools(onCall), server.WithStateLess(true),
		server.WithDisableStreaming(true))
}

func serve(t testing.TB, handler http.Handler) string {
	web := httptest.NewServer(handler)
	t.Cleanup(func() {
		web.CloseClientConnections()
		web.Close()
	})
	return web.URL
}

// obey is a model that calls the tools which its input lists as "call a b", then says what the last
// one returned. To any other input it answers with the whole conversation.
func obey(_ context.Context, c modeltest.Conversation) modeltest.Reply {
	if names, ok := strings.CutPrefix(c.Input(), "call "); ok {
		tools := strings.Fields(names)
		if len(c.Results()) < len(tools) {
			return modeltest.Call(tools[len(c.Results())], "{}")
		}
		return modeltest.Say(c.Last().Text)
	}
	var texts []string
	for _, message := range c.Messages {
		texts = append(texts, message.Text)
	}
	return modeltest.Say(strings.Join(texts, "|"))
}

// provider configures the provider "test".
func provider(t *testing.T, script modeltest.Script) string {
	return fmt.Sprintf(
		"providers: {test: {type: openai-chat, base_url: %q, models: {m: {price: {input: 1, output: 2}}}}}\n",
		modeltest.Start(t, script).URL)
}

// keys configures API keys. Each key is a text that describes its rights: tenant/scope or tenant/scope/user.
func keys(descriptions ...string) string {
	yaml := "auth:\n  api_keys:\n"
	for _, key := range descriptions {
		parts := strings.Split(key, "/")
		user := ""
		if len(parts) > 2 {
			user = ", user: " + parts[2]
		}
		yaml += fmt.Sprintf("    - {name: %q, hash: %q, tenant: %s, scopes: [%s]%s}\n",
			key, auth.Hash(key), parts[0], parts[1], user)
	}
	return yaml
}

// header is metadata for every call.
type header map[string]string

func (h header) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return h, nil
}

func (header) RequireTransportSecurity() bool { return false }

func as(t testing.TB, address, key string, more ...grpc.DialOption) *apptest.Clients {
	return apptest.Dial(t, address,
		append(more, grpc.WithPerRPCCredentials(header{"authorization": "Bearer " + key}))...)
}

// requireRefusal checks a status and its ErrorInfo, and returns the delay of its RetryInfo.
func requireRefusal(t *testing.T, err error, code codes.Code, reason string) (retry time.Duration) {
	t.Helper()
	require.Equal(t, code, status.Code(err), "%v", err)
	var info *errdetails.ErrorInfo
	for _, detail := range status.Convert(err).Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			info = detail
		case *errdetails.RetryInfo:
			retry = detail.GetRetryDelay().AsDuration()
		}
	}
	require.Equal(t, "runnel.dev/"+reason, info.GetDomain()+"/"+info.GetReason(), "%v", err)
	return retry
}

func requireState(t *testing.T, want runnelv1.RunState, run *runnelv1.Run) *runnelv1.Run {
	t.Helper()
	require.Equal(t, want, run.GetState(), run.GetError())
	return run
}

func resolve(t *testing.T, c *apptest.Clients, run *runnelv1.Run, result string) error {
	calls := run.GetToolCalls()
	answer := &runnelv1.ResolveToolCallRequest{RunId: run.GetId(), CallId: calls[len(calls)-1].GetId()}
	switch result {
	case "approve":
		answer.Answer = &runnelv1.ResolveToolCallRequest_Approve_{Approve: new(runnelv1.ResolveToolCallRequest_Approve)}
	case "deny":
		answer.Answer = &runnelv1.ResolveToolCallRequest_Deny_{Deny: new(runnelv1.ResolveToolCallRequest_Deny)}
	default:
		answer.Answer = &runnelv1.ResolveToolCallRequest_Result_{
			Result: &runnelv1.ResolveToolCallRequest_Result{Text: result},
		}
	}
	_, err := c.ResolveToolCall(t.Context(), answer)
	return err
}

// submit starts a batch of one item.
func submit(t *testing.T, c *apptest.Clients, spec *runnelv1.BatchSpec, input string) *runnelv1.Batch {
	stream, err := c.CreateBatch(t.Context())
	require.NoError(t, err)
	require.NoError(t,
		stream.Send(&runnelv1.CreateBatchRequest{Spec: spec, Items: []*runnelv1.BatchItem{{Input: input}}}))
	batch, err := stream.CloseAndRecv()
	require.NoError(t, err)
	return batch
}

// fetch returns the status and the body of a page, or 0 and the error.
func fetch(client *http.Client, url string) (int, string) {
	response, err := client.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	body, err := io.ReadAll(response.Body)
	if err = errors.Join(err, response.Body.Close()); err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(body)
}

// awaitPage polls a page until its status and body, joined by a newline, contain all the texts.
func awaitPage(t *testing.T, address, path string, texts ...string) (page string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		code, body := fetch(http.DefaultClient, "http://"+address+path)
		page = strconv.Itoa(code) + "\n" + body
		for _, text := range texts {
			require.True(c, strings.Contains(page, text), "%s lacks %q:\n%s", path, text, page)
		}
	}, time.Minute, 50*time.Millisecond)
	return page
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	testkit.Eventually(t, "the test's condition", condition)
}
