package runs_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// With this argument, the test binary is the desk on stdio.
const stdioArgument = "serve-desk"

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == stdioArgument {
		if path := os.Getenv("LOCK"); path != "" { // like a database, it does not start beside another
			lock, err := syscall.Open(path, syscall.O_CREAT|syscall.O_RDWR, 0o600)
			if err != nil || syscall.Flock(lock, syscall.LOCK_EX|syscall.LOCK_NB) != nil {
				os.Exit(1)
			}
		}
		_ = server.ServeStdio(newDesk().MCPServer)
		return
	}
	testkit.LeaveClouds()
	os.Exit(m.Run())
}

// desk is an MCP server whose tools a test can hold up, and that keeps a ledger of its calls.
type desk struct {
	*server.MCPServer
	URL     string
	arrived chan string   // gets the "id" argument of each call of block
	release chan struct{} // closing it lets those calls return
	gaveUp  chan struct{} // gets a value when one is cancelled

	mu       sync.Mutex
	ledger   []mcp.CallToolRequest
	timesOut bool                    // calls are answered as by a proxy that gave up on the server
	cuts     int                     // how many replies are still to be swallowed
	limited  int                     // how many calls are still to run and then be answered with a rate limit
	gateway  func(*http.Request) int // the status with which a gateway answers a request in the server's place, or 0
}

var picture = base64.StdEncoding.EncodeToString([]byte("\x89PNG not much of a picture"))

var largePicture = base64.StdEncoding.EncodeToString([]byte("\x89PNG" + strings.Repeat(" pixel", 20)))

func newDesk() *desk {
	d := &desk{
		MCPServer: server.NewMCPServer("desk", "1", server.WithElicitation()),
		arrived:   make(chan string, 100), release: make(chan struct{}), gaveUp: make(chan struct{}, 100),
	}
	add := func(name string, handle server.ToolHandlerFunc, opts ...mcp.ToolOption) {
		d.AddTool(mcp.NewTool(name, opts...),
			func(ctx context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				d.mu.Lock()
				d.ledger = append(d.ledger, r)
				d.mu.Unlock()
				return handle(ctx, r)
			})
	}
	say := func(name string, answer func(mcp.CallToolRequest) *mcp.CallToolResult, opts ...mcp.ToolOption) {
		add(name, func(_ context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) { return answer(r), nil },
			opts...)
	}
	echo := func(r mcp.CallToolRequest) *mcp.CallToolResult {
		return mcp.NewToolResultText(string(r.Params.RawArguments))
	}
	say("read", echo, mcp.WithReadOnlyHintAnnotation(true))
	say("write", echo, mcp.WithString("op"))
	say("dotted.name", echo)
	say("pid", func(mcp.CallToolRequest) *mcp.CallToolResult {
		return mcp.NewToolResultText(strconv.Itoa(os.Getpid()))
	})
	say("refuse", func(mcp.CallToolRequest) *mcp.CallToolResult { return mcp.NewToolResultError("no such ticket") })
	say("look", func(mcp.CallToolRequest) *mcp.CallToolResult {
		return mcp.NewToolResultImage("a picture", picture, "image/png")
	})
	say("export", func(mcp.CallToolRequest) *mcp.CallToolResult {
		return mcp.NewToolResultImage(`{"png":"`+largePicture+`"}`, largePicture, "image/png")
	})
	say("big", func(r mcp.CallToolRequest) *mcp.CallToolResult {
		return mcp.NewToolResultText(strings.Repeat("é", r.GetInt("characters", 0)))
	})
	say("ask", func(r mcp.CallToolRequest) *mcp.CallToolResult {
		if answer := server.ElicitationResponse(r.Params.InputResponses, "who"); answer != nil {
			content, _ := json.Marshal(answer.Content)
			return mcp.NewToolResultText(fmt.Sprintf("%s %s", answer.Action, content))
		}
		schema := json.RawMessage(`{"type":"object","properties":{"name":{"type":"string"}}}`)
		return server.NewInputRequestBuilder("asked").Elicit("who", mcp.ElicitationParams{
			Message:         "Who are you?",
			RequestedSchema: schema,
		}).ToolResult()
	})
	say("schedule", echo, mcp.WithRawInputSchema(json.RawMessage(
		`{"type":"object","properties":{"due":{"type":"string","format":"date"},"key":{"type":"string"}},`+
			`"required":["due","key"],"additionalProperties":false}`)),
		func(tool *mcp.Tool) { tool.InputSchema = mcp.ToolInputSchema{} })
	// On stdio, where no channel reaches, a call returns once it can read the named pipe to its end.
	say("drain", func(r mcp.CallToolRequest) *mcp.CallToolResult {
		_, _ = os.ReadFile(r.GetString("pipe", ""))
		return mcp.NewToolResultText("drained")
	})
	add("break", func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return nil, errors.New("out of order")
	})
	add("report", func(ctx context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		report := map[string]any{
			"progressToken": r.Params.Meta.ProgressToken, "progress": 1, "total": 2, "message": "half",
		}
		err := d.SendNotificationToClient(ctx, "notifications/progress", report)
		<-d.release
		return mcp.NewToolResultText("reported"), err
	})
	add("block", func(ctx context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		d.arrived <- r.GetString("id", "")
		select {
		case <-d.release:
		case <-ctx.Done():
			d.gaveUp <- struct{}{}
		}
		return mcp.NewToolResultText("released " + r.GetString("id", "")), nil
	})
	return d
}

func startDesk(t *testing.T) *desk {
	d := newDesk()
	handler := server.NewStreamableHTTPServer(d.MCPServer)
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d.mu.Lock()
		cut := d.cuts > 0 && r.Header.Get("Mcp-Method") == "tools/call"
		if cut {
			d.cuts--
		}
		timesOut := d.timesOut && r.Header.Get("Mcp-Method") == "tools/call"
		gateway, limited := d.gateway, d.limited > 0 && isCall(r)
		if limited {
			d.limited--
		}
		d.mu.Unlock()
		if gateway != nil {
			if status := gateway(r); status != 0 {
				http.Error(w, "no healthy upstream", status)
				return
			}
		}
		if limited {
			reply := httptest.NewRecorder()
			handler.ServeHTTP(reply, r)
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusTooManyRequests)
			id := gjson.Get(reply.Body.String(), "id").Raw
			_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"error":{"code":-32603,"message":"upstream limit"}}`, id)
			return
		}
		if timesOut {
			var request struct{ ID json.RawMessage }
			_ = json.NewDecoder(r.Body).Decode(&request)
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"error":{"code":-32001,"message":"Request timed out"}}`,
				request.ID)
			return
		}
		if cut { // the tool runs, and the connection drops before the reply
			handler.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		listener.CloseClientConnections()
		listener.Close()
	})
	d.URL = listener.URL
	return d
}

func (d *desk) cutReplies(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cuts = n
}

func (d *desk) limitResults(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.limited = n
}

func (d *desk) behind(gateway func(*http.Request) int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.gateway = gateway
}

func isCall(r *http.Request) bool { return r.Header.Get("Mcp-Method") == "tools/call" }

func (d *desk) calls(tool string) (calls []mcp.CallToolRequest) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, call := range d.ledger {
		if call.Params.Name == tool {
			calls = append(calls, call)
		}
	}
	return calls
}

// scene is a service with the agent "a", a scripted model and the desk.
type scene struct {
	*apptest.Service
	t     *testing.T
	desk  *desk
	model *modeltest.Server
	yaml  string
}

// settings are pieces of the configuration, in YAML's flow style.
type settings struct {
	provider, server, agent string
	kind                    string // the provider's type
	servers                 string // replaces the desk
	redis                   string
}

func start(t *testing.T, script modeltest.Script, with settings) *scene {
	s := &scene{t: t, desk: startDesk(t), model: modeltest.Start(t, script)}
	if with.kind == "" {
		with.kind = "openai-chat"
	}
	if (providers.Config{Type: with.kind}).IsCloud() { // with a key, it signs in nowhere
		with.provider = "api_key: test-key-of-a-cloud, " + with.provider
	}
	if with.servers == "" {
		with.servers = fmt.Sprintf("desk: {url: %q, %s}", s.desk.URL, with.server)
	}
	s.yaml = fmt.Sprintf("providers: {p: {type: %s, base_url: %q, %s}}\nmcp_servers: {%s}\n"+
		"agents: {a: {model: p/m, tools: ['*'], %s}, bare: {model: p/m}}",
		with.kind, s.model.URL, with.provider, strings.ReplaceAll(with.servers, "DESK", s.desk.URL), with.agent)
	s.Service = apptest.Start(t, s.yaml, app.Options{Redis: with.redis})
	return s
}

func stdioDesk(more string) string {
	return fmt.Sprintf("desk: {command: %q, args: [%s], %s}", os.Args[0], stdioArgument, more)
}

func question() *runnelv1.CreateRunRequest {
	return &runnelv1.CreateRunRequest{Agent: "a", Input: "question"}
}

func inSession(input string) *runnelv1.CreateRunRequest {
	return &runnelv1.CreateRunRequest{Agent: "a", Input: input, SessionId: "s"}
}

// reportResults makes calls, and then answers with their results.
func reportResults(calls modeltest.Reply) modeltest.Script {
	return func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
		var texts []string
		for _, result := range c.Results() {
			texts = append(texts, result.Text)
		}
		if texts == nil {
			return calls
		}
		return modeltest.Say(strings.Join(texts, "|"))
	}
}

func (s *scene) notices(id string, kind runnelv1.NoticeKind) (notices []*runnelv1.Notice) {
	for _, event := range s.Events(s.t, id, nil) {
		if event.GetNotice().GetKind() == kind {
			notices = append(notices, event.GetNotice())
		}
	}
	return notices
}

// streamed returns the text of a run as a client that honours voids would have it.
func streamed(events []*runnelv1.Event) (text string, voids int) {
	kept := 0
	for _, event := range events {
		text += event.GetTextDelta().GetText()
		switch {
		case event.GetTurnVoided() != nil:
			text, voids = text[:kept], voids+1
		case event.GetTurnFinished() != nil:
			kept = len(text)
		}
	}
	return text, voids
}

func callStates(run *runnelv1.Run) (states []string) {
	for _, call := range run.GetToolCalls() {
		states = append(states, strings.TrimPrefix(call.GetState().String(), "TOOL_CALL_STATE_"))
	}
	return states
}

func approval(runID, callID string) *runnelv1.ResolveToolCallRequest {
	return &runnelv1.ResolveToolCallRequest{
		RunId:  runID,
		CallId: callID,
		Answer: &runnelv1.ResolveToolCallRequest_Approve_{Approve: &runnelv1.ResolveToolCallRequest_Approve{}},
	}
}

func result(runID, callID, text string) *runnelv1.ResolveToolCallRequest {
	return &runnelv1.ResolveToolCallRequest{
		RunId:  runID,
		CallId: callID,
		Answer: &runnelv1.ResolveToolCallRequest_Result_{Result: &runnelv1.ResolveToolCallRequest_Result{Text: text}},
	}
}

// reload gives the service its configuration with some texts replaced.
func (s *scene) reload(oldNew ...string) {
	s.t.Helper()
	s.yaml = strings.NewReplacer(oldNew...).Replace(s.yaml)
	require.NoError(s.t, s.Reload(apptest.Config(s.t, s.yaml)))
}

// awaitDelay returns once a run says that it waits for a cause, in words that hold a text.
func (s *scene) awaitDelay(id string, cause runnelv1.DelayCause, words string) *runnelv1.Delay {
	s.t.Helper()
	events := s.Events(s.t, id, func(e *runnelv1.Event) bool {
		return e.GetRunDelayed().GetCause() == cause && strings.Contains(e.GetRunDelayed().GetMessage(), words)
	})
	last := events[len(events)-1]
	require.NotNil(s.t, last.GetRunDelayed(), "the run ended first: %v", last)
	return last.GetRunDelayed()
}

func (s *scene) get(id string) *runnelv1.Run {
	s.t.Helper()
	run, err := s.GetRun(s.t.Context(), &runnelv1.GetRunRequest{RunId: id})
	require.NoError(s.t, err)
	return run
}

func (s *scene) approve(id, call string) *runnelv1.Run {
	s.t.Helper()
	_, err := s.ResolveToolCall(s.t.Context(), approval(id, call))
	require.NoError(s.t, err)
	return s.Wait(s.t, id)
}

// retry continues a failed run, and waits for the new one.
func (s *scene) retry(id string) *runnelv1.Run {
	s.t.Helper()
	run, err := s.RetryRun(s.t.Context(), &runnelv1.RetryRunRequest{RunId: id})
	require.NoError(s.t, err)
	return s.Wait(s.t, run.GetId())
}

func (s *scene) submit(count int) string { return s.submitTo("a", count) }

func (s *scene) submitTo(agent string, count int) string {
	s.t.Helper()
	upload, err := s.CreateBatch(s.t.Context())
	require.NoError(s.t, err)
	request := &runnelv1.CreateBatchRequest{Spec: &runnelv1.BatchSpec{Run: &runnelv1.CreateRunRequest{Agent: agent}}}
	for i := range count {
		request.Items = append(request.Items, &runnelv1.BatchItem{Input: fmt.Sprint("row ", i)})
	}
	require.NoError(s.t, upload.Send(request))
	batch, err := upload.CloseAndRecv()
	require.NoError(s.t, err)
	return batch.GetId()
}

// watchBatch returns a batch once until is true of it, or else once it has ended.
func (s *scene) watchBatch(id string, until func(*runnelv1.Batch) bool) (batch *runnelv1.Batch) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	stream, err := s.WatchBatch(ctx, &runnelv1.WatchBatchRequest{BatchId: id})
	require.NoError(s.t, err)
	for batch.GetEndTime() == nil && (batch == nil || until == nil || !until(batch)) {
		batch, err = stream.Recv()
		require.NoError(s.t, err)
	}
	return batch
}

const (
	modelUnavailable  = runnelv1.DelayCause_DELAY_CAUSE_MODEL_UNAVAILABLE
	serverUnavailable = runnelv1.DelayCause_DELAY_CAUSE_SERVER_UNAVAILABLE
	serverBusy        = runnelv1.DelayCause_DELAY_CAUSE_SERVER_BUSY
)
