package web_test

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/runnel-dev/runnel/api/web"
	"github.com/runnel-dev/runnel/internal/testkit"
)

func TestEveryMethodHasADocumentedRoute(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile(filepath.Join(testkit.Root(), "docs", "http.md"))
	require.NoError(t, err)
	count := 0
	protoregistry.GlobalFiles.RangeFilesByPackage("runnel.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				method := service.Methods().Get(j)
				route := web.Routes()[string(method.Name())]
				require.NotEmpty(t, route, method.FullName())
				require.True(t, strings.Contains(string(manual), fmt.Sprintf("| `%s` | `%s` |", method.Name(), route)),
					"docs/http.md lacks %s", route)
				for _, variable := range regexp.MustCompile(`\{(\w+)}`).FindAllStringSubmatch(route, -1) {
					require.NotNil(t, method.Input().Fields().ByTextName(variable[1]), route)
				}
				count++
			}
		}
		return true
	})
	require.Len(t, web.Routes(), count)
}

func TestConsoleTypesMatchTheProtos(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("console/*.d.ts")
	require.NoError(t, err)
	var types []byte
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		types = append(types, text...)
	}
	renamed := strings.NewReplacer("RunEvent", "Event", "RunWorker", "Worker") // the DOM has these names
	declarations := regexp.MustCompile(`(?s)interface (\w+) \{(.*?)\n}`).FindAllStringSubmatch(string(types), -1)
	require.NotEmpty(t, declarations)
	for _, declaration := range declarations {
		message, err := protoregistry.GlobalTypes.FindMessageByName(
			protoreflect.FullName("runnel.v1." + renamed.Replace(declaration[1])))
		require.NoError(t, err, declaration[1])
		nesting := []protoreflect.MessageDescriptor{message.Descriptor()}
		for _, token := range regexp.MustCompile(`(\w+)\??: (\{)?|}`).FindAllStringSubmatch(declaration[2], -1) {
			if token[0] == "}" {
				nesting = nesting[:len(nesting)-1]
				continue
			}
			field := nesting[len(nesting)-1].Fields().ByTextName(token[1])
			require.NotNil(t, field, "%s has no %s", declaration[1], token[1])
			if token[2] != "" {
				nesting = append(nesting, field.Message())
			}
		}
	}
}

func TestRunsAndSessions(t *testing.T) {
	t.Parallel()
	s := start(t, support, "")
	const session = "a/b:c 100% é"
	const request = `{"agent":"support-agent","input":"When?","sessionId":%q,"request_id":"r","labels":{"a.b":"x"}}`
	id := s.call(t, 200, "POST /v1/runs", fmt.Sprintf(request, session)).Get("id").Str
	run := s.call(t, 200, "GET /v1/runs/"+id+":wait", "")
	require.Equal(t, "It arrives\n\ntomorrow.", run.Get("output").Str)
	require.Equal(t, session, run.Get("session_id").Str)
	require.Equal(t, "r", run.Get("request_id").Str)
	require.JSONEq(t, run.Raw, s.call(t, 200, "GET /v1/runs/"+id, "").Raw)
	result := s.call(t, 200, "GET /v1/runs/"+id+"/calls/"+run.Get("tool_calls.0.id").Str+"/result", "")
	require.Contains(t, result.Get("result_json").Str, "O-100")

	require.Equal(t, id,
		s.call(t, 200, "GET /v1/runs?labels[a.b]=x&state=RUN_STATE_SUCCEEDED&pageSize=5", "").Get("runs.0.id").Str)
	require.Equal(t, "[]", s.call(t, 200, "GET /v1/runs?labels[a.b]=y", "").Get("runs").Raw)

	path := "/v1/sessions/" + url.PathEscape(session)
	require.Equal(t, session, s.call(t, 200, "GET /v1/sessions", "").Get("sessions.0.id").Str)
	require.Equal(t, session, s.call(t, 200, "GET "+path, "").Get("id").Str)
	require.Equal(t, "When?", s.call(t, 200, "GET "+path+"/messages?page_size=1", "").Get("messages.0.text").Str)
	s.call(t, 200, "DELETE /v1/runs/"+id, "")
	s.call(t, 404, "GET /v1/runs/"+id, "")
	require.Contains(t, s.call(t, 404, "DELETE /v1/sessions/100%25", "").Get("error.message").Str, `"100%"`)
}

func TestAnsweringARun(t *testing.T) {
	t.Parallel()
	s := start(t, support, "")
	run, resolve := s.waiting(t)
	s.call(t, 200, resolve, `{"approve":{}}`)
	require.Equal(t, "Saved.",
		last(s.events(t, "GET /v1/runs/"+run.Get("id").Str+":watch", "")).get("run_finished.output"))
	require.Len(t, s.desk.Notes(), 1)

	run, _ = s.waiting(t)
	s.call(t, 200, "POST /v1/runs/"+run.Get("id").Str+":cancel", "")
	require.Equal(t, "RUN_STATE_CANCELLED",
		last(s.events(t, "GET /v1/runs/"+run.Get("id").Str+":watch", "")).get("run_finished.state"))

	id := s.call(t, 200, "POST /v1/runs", `{"agent":"careful","input":"When?","budget":{"tokens":1}}`).Get("id").Str
	require.Equal(t, "WAIT_REASON_BUDGET", s.call(t, 200, "GET /v1/runs/"+id+":wait", "").Get("wait_reason").Str)
	s.call(t, 200, "PATCH /v1/runs/"+id, `{"budget":{"tokens":"1000000"}}`)
	require.Equal(t, "RUN_STATE_SUCCEEDED",
		last(s.events(t, "GET /v1/runs/"+id+":watch", "")).get("run_finished.state"))
}

func TestCatalog(t *testing.T) {
	t.Parallel()
	s := start(t, support, "")
	require.Equal(t, `["careful","support-agent"]`, s.call(t, 200, "GET /v1/agents", "").Get("agents.#.name").Raw)
	require.EqualValues(t, 3, s.call(t, 200, "GET /v1/tools?agent=careful", "").Get("tools.#").Int())
	require.Equal(t, "up", s.call(t, 200, "GET /v1/workers", "").Get("workers.0.servers.0.health").Str)
	require.Equal(t, "support",
		s.call(t, 200, "POST /v1/servers/support:reconnect", "").Get("workers.0.servers.0.name").Str)
}

func TestBatches(t *testing.T) {
	t.Parallel()
	s := start(t, support, "")
	const first = `{"spec":{"run":{"agent":"support-agent"}},"items":[{"input":"a",` +
		`"metadata_json":"9007199254740993"}]}` + "\n"
	padding := strings.Repeat(" ", 9<<20) // with two of these the body is over the limit, but no message is
	batch := "/v1/batches/" + s.call(t, 200, "POST /v1/batches",
		first+padding+`{"items":[{"input":"b"}]}`+padding+`{"items":[{"input":"c"}]}`).Get("id").Str

	end := last(s.events(t, "GET "+batch+":watch", ""))
	require.Equal(t, "batch", end.name)
	require.Equal(t, "3", end.get("succeeded_count"))
	s.call(t, 204, "GET "+batch+":watch", "", "Last-Event-ID", end.id)
	require.Len(t, s.events(t, "GET "+batch+":watch", "", "Last-Event-ID", "BATCH_STATE_RUNNING"), 1)

	results := s.events(t, "GET "+batch+"/results?wait=true", "")
	require.Len(t, results, 3)
	require.Equal(t, "9007199254740993", results[0].get("metadata_json"))
	require.Equal(t, results[1:], s.events(t, "GET "+batch+"/results", "", "Last-Event-ID", results[0].id))
	s.call(t, 204, "GET "+batch+"/results", "", "Last-Event-ID", results[2].id)
	s.call(t, 200, "DELETE "+batch, "")
	s.call(t, 404, "GET "+batch, "")

	// Half of an upload never runs.
	s.call(t, 400, "POST /v1/batches", first+`{"items":[{"input":`)
	s.call(t, 413, "POST /v1/batches", first+padding+padding+`{}`)
	s.call(t, 404, "POST /v1/batches",
		`{"spec":{"run":{"agent":"nobody"}}}`+strings.Repeat(`{"items":[{"input":"a"}]}`, 5000))
	for _, state := range s.call(t, 200, "GET /v1/batches", "").Get("batches.#.state").Array() {
		require.Equal(t, "BATCH_STATE_UPLOADING", state.Str)
	}
	require.Len(t, s.model.Requests(), 9)
}

func TestErrors(t *testing.T) {
	t.Parallel()
	s := start(t, support, "")
	s.call(t, 200, "POST /v1/runs", `{"agent":"careful","input":"a","request_id":"r"}`)
	for _, c := range []struct {
		line, body string
		status     int
		want       string // code, reason and field
	}{
		{"GET /v1/runs/none", "", 404, "NOT_FOUND NOT_FOUND run_id"},
		{"GET /v1/runs/none:watch", "", 404, "NOT_FOUND NOT_FOUND run_id"},
		{"POST /v1/runs:stream", `{"agent":"nobody","input":"a"}`, 404, "NOT_FOUND AGENT_NOT_FOUND agent"},
		{
			"POST /v1/runs", `{"agent":"careful","input":"b","request_id":"r"}`, 409,
			"ALREADY_EXISTS REQUEST_ID_REUSED request_id",
		},
		{"POST /v1/runs", `{"agent":"careful"}`, 400, "INVALID_ARGUMENT INVALID_FIELD input"},
		{
			"POST /v1/runs", `{"agent":"careful","input":"a","sesion_id":"s"}`, 400,
			"INVALID_ARGUMENT INVALID_FIELD body",
		},
		{"POST /v1/runs", "{\"input\":\"\xff\"}", 400, "INVALID_ARGUMENT INVALID_FIELD body"},
		{"POST /v1/runs?session_id=s", `{"agent":"careful","input":"a"}`, 400, "INVALID_ARGUMENT INVALID_FIELD query"},
		{"POST /v1/runs", strings.Repeat(" ", 16<<20+1), 413, "INVALID_ARGUMENT LIMIT_EXCEEDED "},
		{"POST /v1/runs/a:cancel", `{"run_id":"b"}`, 400, "INVALID_ARGUMENT INVALID_FIELD run_id"},
		{"POST /v1/batches", "", 400, "INVALID_ARGUMENT INVALID_FIELD spec"},
		{"POST /v1/batches/none:retry", "", 404, "NOT_FOUND NOT_FOUND batch_id"},
		{"POST /v1/batches/none:cancel", "", 404, "NOT_FOUND NOT_FOUND batch_id"},
		{"PATCH /v1/batches/none", `{"budget":{}}`, 404, "NOT_FOUND NOT_FOUND batch_id"},
		{"GET /v1/runs?agnet=careful", "", 400, "INVALID_ARGUMENT INVALID_FIELD agnet"},
		{"GET /v1/runs?state=DONE", "", 400, "INVALID_ARGUMENT INVALID_FIELD state"},
		{"GET /v1/runs?agent=a&agent=b", "", 400, "INVALID_ARGUMENT INVALID_FIELD agent"},
		{"GET /v1/runs?labels=a", "", 400, "INVALID_ARGUMENT INVALID_FIELD labels"},
		{"GET /v1/runs?agent=%ff", "", 400, "INVALID_ARGUMENT INVALID_FIELD agent"},
		{"GET /v1/runs/%ff", "", 400, "INVALID_ARGUMENT INVALID_FIELD run_id"},
		{"GET /v1/nothing", "", 404, "NOT_FOUND NO_ROUTE "},
		{"GET /console/types.d.ts", "", 404, "NOT_FOUND NO_ROUTE "},
		{"PUT /v1/runs", "", 405, "UNIMPLEMENTED NO_ROUTE "},
	} {
		got := s.call(t, c.status, c.line, c.body).Get("error")
		require.Equal(t, c.want, got.Get("code").Str+" "+got.Get("reason").Str+" "+got.Get("field").Str, c.line)
		require.NotEmpty(t, got.Get("message").Str)
	}
}
