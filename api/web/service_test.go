package web_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/cli/demo/supportdesk"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

const noteArguments = `{"operation_id":"note-1","ticket_id":"T-100","note":"Told the customer."}`

// support reads a ticket and its order, or saves a note if the input speaks of one.
func support(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
	if strings.Contains(c.Input(), "note") {
		return modeltest.Steps(modeltest.Call("support__save_note", noteArguments), modeltest.Say("Saved."))(ctx, c)
	}
	return modeltest.Steps(
		modeltest.Call("support__get_ticket", `{"ticket_id":"T-100"}`),
		modeltest.Call("support__get_order", `{"order_id":"O-100"}`),
		modeltest.Say("It arrives\n\n", "tomorrow."),
	)(ctx, c)
}

// service is the whole of Runnel, with a client for its HTTP listener.
type service struct {
	*apptest.Service
	url, yaml string
	client    *http.Client
	model     *modeltest.Server
	desk      *supportdesk.Desk
}

// start runs a service. more is YAML that is added after the agents: further agents, or other sections.
func start(t testing.TB, script modeltest.Script, more string) *service {
	t.Helper()
	return startWith(t, script, more, app.Options{})
}

// startWith is start with a choice of role and store.
func startWith(t testing.TB, script modeltest.Script, more string, opts app.Options) *service {
	t.Helper()
	opts.HTTP = "127.0.0.1:0"
	s := &service{
		model:  modeltest.Start(t, script),
		desk:   supportdesk.New(),
		client: &http.Client{Transport: new(http.Transport)},
	}
	desk := httptest.NewServer(s.desk)
	t.Cleanup(desk.Close)
	s.yaml = fmt.Sprintf(`
providers:
  local: {type: anthropic, base_url: %q, api_key: unused-key, models: {scripted: {price: {input: 3, output: 15}}}}
mcp_servers:
  support: {url: %q}
agents:
  support-agent: {model: local/scripted, tools: [support]}
  careful:
    {model: local/scripted, tools: [support], ask: [support__save_note], description: Asks before it saves a note.}
%s`, s.model.URL, desk.URL, more)
	s.Service = apptest.Start(t, s.yaml, opts)
	s.url = "http://" + s.HTTPAddr
	t.Cleanup(s.client.CloseIdleConnections)
	return s
}

// open sends a request such as "GET /v1/runs". Headers are given as name, value, name, value.
func (s *service) open(t testing.TB, line, body string, headers ...string) *http.Response {
	t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, s.url+path, strings.NewReader(body))
	require.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := s.client.Do(request)
	require.NoError(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

// call requires a status and returns the reply.
func (s *service) call(t testing.TB, status int, line, body string, headers ...string) gjson.Result {
	t.Helper()
	response := s.open(t, line, body, headers...)
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, status, response.StatusCode, "%s: %.500s", line, data)
	return gjson.ParseBytes(data)
}

// waiting returns a run that awaits approval, and the path that resolves its call.
func (s *service) waiting(t testing.TB) (run gjson.Result, resolve string) {
	t.Helper()
	id := s.call(t, 200, "POST /v1/runs", `{"agent":"careful","input":"Save a note."}`).Get("id").Str
	run = s.call(t, 200, "GET /v1/runs/"+id+":wait", "")
	require.Equal(t, "RUN_STATE_WAITING", run.Get("state").Str)
	return run, "POST /v1/runs/" + id + "/calls/" + run.Get("tool_calls.0.id").Str + ":resolve"
}

type event struct{ id, name, data string }

func (e event) get(path string) string { return gjson.Get(e.data, path).String() }

// readEvents reads a stream to its end.
func readEvents(t testing.TB, stream io.Reader) (events []event) {
	t.Helper()
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, 8<<20)
	for next := (event{}); lines.Scan(); {
		switch field, value, _ := strings.Cut(lines.Text(), ": "); field {
		case "id":
			next.id = value
		case "event":
			next.name = value
		case "data":
			next.data = value
		default:
			require.Empty(t, field, "only a comment or an empty line is left")
			if next.data != "" {
				events = append(events, next)
			}
			next = event{}
		}
	}
	require.NoError(t, lines.Err())
	return events
}

func (s *service) events(t testing.TB, line, body string, headers ...string) []event {
	t.Helper()
	response := s.open(t, line, body, headers...)
	require.Equal(t, "text/event-stream", response.Header.Get("Content-Type"), response.Status)
	return readEvents(t, response.Body)
}

func last(events []event) event { return events[len(events)-1] }
