package faults

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const mib = 1 << 20

// memoryStage is a frontend with a memory limit, a scripted model, and MCP servers whose one tool returns as many
// bytes as it is asked for. Each server is named after its transport, and has an agent of the same name.
type memoryStage struct {
	*apptest.Clients
	t        testing.TB
	project  *e2etest.Project
	redis    *redistest.Server
	history  []string // the flag, if there is one
	frontend *e2etest.Server
}

var bulkTransports = []string{"json", "events", "stdio"}

// withHistory makes runs move to SQLite as soon as they have ended.
func withHistory(s *memoryStage) { s.history = []string{"--history", historytest.SQLite(s.t)} }

type stageOption func(*memoryStage)

func newMemoryStage(t testing.TB, frontendMiB int, script scripted.Script, options ...stageOption) *memoryStage {
	serve := func(handler http.Handler) string {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		return server.URL
	}
	s := &memoryStage{t: t, redis: redistest.Start(t, "--appendfsync", "no", "--auto-aof-rewrite-percentage", "0")}
	for _, option := range options {
		option(s)
	}
	s.project = e2etest.New(t, fmt.Sprintf(`
providers:
  scripted: {type: anthropic, base_url: '%s/v1'}
agents:
  plain:  {model: scripted/m}
  json:   {model: scripted/m, tools: [json]}
  events: {model: scripted/m, tools: [events]}
  stdio:  {model: scripted/m, tools: [stdio]}
mcp_servers:
  json:   {url: '%[2]s/json'}
  events: {url: '%[2]s/events'}
  stdio:  {command: %q, env: {%s: '1'}}
store: {lease: 30s, move_after: 1ms}
`, serve(scripted.Handler{Script: script}), serve(http.HandlerFunc(serveBulk)), os.Args[0], bulkVariable))
	s.frontend = s.serve("api", frontendMiB)
	s.Clients = s.frontend.Dial()
	return s
}

func (s *memoryStage) serve(role string, limitMiB int) *e2etest.Server {
	limit := fmt.Sprintf("RUNNEL_MEMORY_LIMIT=%dMiB", limitMiB)
	args := []string{"--role", role, "--redis", s.redis.URL(), "--http", s.project.FreeAddr()}
	return s.project.With(limit).Serve(append(args, s.history...)...)
}

// awaitMoved returns once every run is in the history, if there is one.
func (s *memoryStage) awaitMoved() {
	client := s.redis.Client()
	testkit.Eventually(s.t, "every run has moved", func() bool {
		keys, err := client.Keys(s.t.Context(), "*:log:*").Result()
		return s.history == nil || err == nil && len(keys) == 0
	})
}

func (s *memoryStage) allSucceed(ids ...string) {
	s.t.Helper()
	for _, id := range ids {
		events := s.Events(s.t, id, nil)
		end := events[len(events)-1].GetRunFinished()
		require.Equal(s.t, runnelv1.RunState_RUN_STATE_SUCCEEDED, end.GetState(), end.GetError())
	}
}

// staysWithin requires that a process has never been above its limit. A benchmark also reports the peak.
func (s *memoryStage) staysWithin(server *e2etest.Server, limitMiB int) {
	s.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.Pid()))
	require.NoError(s.t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	require.NoError(s.t, err)
	if b, ok := s.t.(*testing.B); ok {
		b.ReportMetric(float64(kib>>10), "peak-MiB")
	}
	s.t.Logf("the peak was %d of %d MiB", kib>>10, limitMiB)
	require.Less(s.t, kib>>10, limitMiB)
}

// admitted returns how many bytes a process has admitted to one of its allowances just now.
func (s *memoryStage) admitted(server *e2etest.Server, allowance string) float64 {
	s.t.Helper()
	response, err := http.Get("http://" + server.HTTPAddr + "/metrics")
	require.NoError(s.t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	match := regexp.MustCompile(`(?m)^runnel_memory_admitted_bytes{.*"` + allowance + `".*} (.+)$`).FindSubmatch(page)
	require.NotNil(s.t, match, "%s", page)
	bytes, err := strconv.ParseFloat(string(match[1]), 64)
	require.NoError(s.t, err)
	return bytes
}

// fetching is a model that calls its tool so often at once, for so many bytes each, and then answers.
func fetching(calls, bytes int) scripted.Script {
	return func(_ context.Context, c scripted.Conversation) (reply scripted.Reply) {
		if len(c.Tools) == 0 || len(c.Results()) > 0 {
			return scripted.Say("Done.")
		}
		for n := range calls {
			reply = reply.Call(c.Tools[0].Name, fmt.Sprintf(`{"bytes": %d, "n": %d}`, bytes, n))
		}
		return reply
	}
}

var noise = sync.OnceValue(func() string { return testkit.Noise(32 * mib) })

func withPDF(bytes int) *runnelv1.CreateRunRequest {
	pdf := &runnelv1.Attachment{Name: "a.pdf", MediaType: "application/pdf", Data: []byte("%PDF-" + noise()[:bytes])}
	return &runnelv1.CreateRunRequest{Agent: "plain", Input: "Read it.", Attachments: []*runnelv1.Attachment{pdf}}
}

// bulkVariable makes the test binary the stdio server.
const bulkVariable = "BE_BULK_SERVER"

func init() {
	if os.Getenv(bulkVariable) == "" {
		return
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if request := gjson.Parse(lines.Text()); request.Get("id").Exists() {
			answerBulk(os.Stdout, request)
		}
	}
	os.Exit(0)
}

func serveBulk(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // A request that is cut short has no ID.
	request := gjson.ParseBytes(body)
	switch {
	case r.Method != http.MethodPost:
		w.WriteHeader(http.StatusMethodNotAllowed)
	case !request.Get("id").Exists():
		w.WriteHeader(http.StatusAccepted)
	case strings.HasSuffix(r.URL.Path, "events"):
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "event: message\ndata: ")
		answerBulk(w, request)
		fmt.Fprintln(w)
	default:
		w.Header().Set("Content-Type", "application/json")
		answerBulk(w, request)
	}
}

// answerBulk writes a reply as one line. It is written by hand, since an SDK would copy each result many times.
func answerBulk(w io.Writer, request gjson.Result) {
	fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,`, request.Get("id").Raw)
	switch request.Get("method").Str {
	case "initialize":
		fmt.Fprint(w, `"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},`+
			`"serverInfo":{"name":"bulk","version":"1"}}`)
	case "tools/list":
		fmt.Fprint(w, `"result":{"tools":[{"name":"fetch","inputSchema":{"type":"object"},`+
			`"annotations":{"readOnlyHint":true}}]}`)
	case "tools/call":
		fmt.Fprint(w, `"result":{"content":[{"type":"text","text":"`)
		_, _ = io.WriteString(w, noise()[:request.Get("params.arguments.bytes").Int()]) // The worker may have gone.
		fmt.Fprint(w, `"}]}`)
	default:
		fmt.Fprint(w, `"error":{"code":-32601,"message":"unknown method"}`)
	}
	fmt.Fprintln(w, "}")
}
