package web_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/api/web"
	"github.com/runnel-dev/runnel/internal/service/auth"
)

// describedAPI calls a service as its OpenAPI document says, and checks each exchange against that document.
type describedAPI struct {
	*service
	t          *testing.T
	document   gjson.Result
	schemas    *jsonschema.Compiler
	operations map[string]describedOperation
	called     map[string]bool
}

type describedOperation struct {
	gjson.Result
	verb, path string
	pointer    string // where it is in the document
}

func describe(t *testing.T, s *service) *describedAPI {
	api := &describedAPI{
		service: s, t: t, document: s.call(t, 200, "GET /openapi.json", ""), schemas: jsonschema.NewCompiler(),
		operations: map[string]describedOperation{}, called: map[string]bool{},
	}
	for path, item := range api.document.Get("paths").Map() {
		for verb, operation := range item.Map() {
			api.operations[operation.Get("operationId").Str] = describedOperation{
				Result: operation, verb: strings.ToUpper(verb), path: path, pointer: "/paths" + step(path) + step(verb),
			}
		}
	}
	// The document lets a later release add fields, but this release must have none that it lacks.
	closed := regexp.MustCompile(`"properties":\s*\{`).ReplaceAllString(api.document.Raw,
		`"additionalProperties":false,$0`)
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(closed))
	require.NoError(t, err)
	api.schemas.AssertFormat()
	api.schemas.AssertContent()
	require.NoError(t, api.schemas.AddResource("urn:openapi", document))
	return api
}

// step returns a name as a part of a JSON pointer in a URL.
func step(name string) string { return "/" + url.PathEscape(strings.ReplaceAll(name, "/", "~1")) }

func (a *describedAPI) validate(pointer, text string) error {
	schema, err := a.schemas.Compile("urn:openapi#" + pointer + "/schema")
	require.NoError(a.t, err)
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	require.NoError(a.t, err)
	return schema.Validate(value)
}

// exchange calls an operation with the values of its path's variables. It returns the status, and the reply or the
// data of its last event.
func (a *describedAPI) exchange(id, body string, variables ...string) (status int, reply gjson.Result) {
	a.t.Helper()
	operation := a.operations[id]
	a.called[id] = true
	path := operation.path
	for i, name := range operation.Get(`parameters.#(in=="path")#.name`).Array() {
		path = strings.Replace(path, "{"+name.Str+"}", variables[i], 1)
	}
	require.NotContains(a.t, path, "{")
	contentType := "application/x-www-form-urlencoded"
	if strings.HasPrefix(body, "--") {
		contentType = multipartType
	}
	if strings.HasPrefix(body, "{") {
		contentType = "application/json"
		require.NoError(a.t, a.validate(operation.pointer+"/requestBody/content"+step(contentType), body), id)
	}
	response := a.open(a.t, operation.verb+" "+path, body, "Content-Type", contentType)
	pointer := operation.pointer + "/responses/" + strconv.Itoa(response.StatusCode)
	if response.StatusCode >= 400 {
		pointer = operation.Get("responses.default.$ref").Str[1:]
	}
	pointer += "/content" + step(response.Header.Get("Content-Type"))

	if response.Header.Get("Content-Type") != "text/event-stream" {
		data, err := io.ReadAll(response.Body)
		require.NoError(a.t, err)
		if response.Header.Get("Content-Disposition") != "" {
			data, err = json.Marshal(string(data)) // a file is described as a string
			require.NoError(a.t, err)
		}
		require.NoError(a.t, a.validate(pointer, string(data)), id)
		return response.StatusCode, gjson.ParseBytes(data)
	}
	events := readEvents(a.t, response.Body)
	for _, e := range events {
		data, err := json.Marshal(map[string]string{"id": e.id, "event": e.name, "data": e.data})
		require.NoError(a.t, err)
		require.NoError(a.t, a.validate(pointer, string(data)), id)
	}
	return response.StatusCode, gjson.Parse(last(events).data)
}

func (a *describedAPI) ok(id, body string, variables ...string) gjson.Result {
	a.t.Helper()
	status, reply := a.exchange(id, body, variables...)
	require.Less(a.t, status, 300, "%s: %s", id, reply.Raw)
	return reply
}

func TestOpenAPIDescribesRealReplies(t *testing.T) {
	t.Parallel()
	api := describe(t, start(t, support, "schedules: {yearly: {cron: '@yearly', agent: support-agent, input: When}}"))

	run := api.ok("StreamRun", `{"agent":"support-agent","input":"When?","session_id":"s","labels":{"a":"b"},
		"timeout":"90.5s","budget":{"tokens":"100000"},"on_busy":"BUSY_POLICY_REJECT",
		"start_time":"2020-01-01T00:00:00Z",
		"attachments":[{"media_type":"text/plain","data":"aGk="}]}`).Get("run_id").Str
	api.ok("WatchRun", "", run)
	api.ok("ReadAttachment", "", run, "0")
	api.ok("ReadToolResult", "", run, api.ok("GetRun", "", run).Get("tool_calls.0.id").Str)
	api.ok("ForkSession", `{"new_session_id":"fork"}`, "s")
	api.ok("UpdateSession", `{"title":"Parcel","remove_labels":["a"]}`, "s")
	api.ok("GetSession", "", "s")
	api.ok("ListMessages", "", "s")
	api.ok("DeleteSession", "", "fork")

	waiting := api.ok("CreateRun", `{"agent":"careful","input":"Save a note."}`).Get("id").Str
	call := api.ok("WaitRun", "", waiting).Get("tool_calls.0.id").Str
	api.ok("UpdateRunBudget", `{"budget":{"cost_usd":1.5}}`, waiting)
	api.exchange("ClaimToolCall", `{"claim_id":"c","lease":"30s"}`, waiting, call)
	api.ok("ResolveToolCall", `{"approve":{"for_session":true}}`, waiting, call)
	api.ok("WatchRun", "", waiting)
	api.ok("CancelRun", "", waiting)
	api.ok("GetModelRequest", "", waiting, "1")
	api.exchange("RetryRun", "", waiting)
	api.ok("DeleteRun", "", waiting)

	batch := api.ok("CreateBatch", `{"spec":{"run":{"agent":"careful"}},"items":[{"input":"When?"}]}`).Get("id").Str
	for _, id := range []string{"WatchBatch", "StreamBatchResults", "GetBatch", "RetryBatch", "CancelBatch"} {
		api.ok(id, "", batch)
	}
	api.ok("DownloadBatchResults", "", batch)
	for _, dryRun := range []string{"dry_run=true", "dry_run=false"} {
		form := batchForm(t, "a.csv", "A title\n\ninput,n\nWhen?,1\n,2\n", "skip_invalid=true", dryRun)
		api.ok("SubmitBatchForm", form, "support-agent")
	}
	api.ok("SubmitBatchForm", batchForm(t, "a.xlsx", shopWorkbook(t), "dry_run=true"), "support-agent")
	api.ok("UpdateBatch", `{"budget":{}}`, batch)
	api.ok("FireSchedule", `{"request_id":"r"}`, "yearly")
	for _, id := range []string{
		"ListRuns", "ListSessions", "ListBatches", "ListSchedules", "GetUsage",
		"ListAgents", "ListTools", "ListWorkers",
	} {
		api.ok(id, "")
	}
	api.ok("DeleteBatch", "", batch)
	api.ok("EraseUser", `{"user":"ann"}`)
	api.ok("ReconnectServer", "", "support")
	api.exchange("BeginSignIn", `{"port":1}`, "nowhere")
	api.exchange("FinishSignIn", `{"redirected_to":"nowhere"}`, "nowhere")
	api.exchange("SignOut", "", "support")
	for _, fields := range []string{"", "&stream=false", "&background=true"} {
		api.ok("SubmitRunForm", "message=When"+fields, "support-agent")
	}
	require.ElementsMatch(t, slices.Collect(maps.Keys(api.operations)), slices.Collect(maps.Keys(api.called)))

	request := api.operations["CreateRun"].pointer + "/requestBody/content/application~1json"
	for _, wrong := range []string{`{"x":1}`, `{"budget":{"tokens":5}}`, `{"timeout":"5m"}`, `{"on_ask":"DENY"}`} {
		require.Error(t, api.validate(request, wrong), wrong)
	}
}

func TestOpenAPIParametersAreThoseThatAreDecoded(t *testing.T) {
	t.Parallel()
	api := describe(t, start(t, support, ""))
	samples := map[string]string{
		"string": "=x", "integer": "=1", "boolean": "=true", "object": "[key]=1", "array": "=x",
		"int64": "=1", "date-time": "=2020-01-01T00:00:00Z",
	}
	for method, pattern := range web.Routes() {
		operation := api.operations[method]
		require.Equal(t, pattern, operation.verb+" "+operation.path)
		var query []string
		for _, parameter := range operation.Get(`parameters.#(in=="query")#`).Array() {
			schema := parameter.Get("schema")
			sample, hasFormat := samples[schema.Get("format").Str]
			if name, isEnum := strings.CutPrefix(schema.Get("$ref").Str, "#/components/schemas/"); isEnum {
				sample = "=" + api.document.Get("components.schemas."+name+".enum.1").Str
			} else if !hasFormat {
				sample = samples[schema.Get("type").Str]
			}
			query = append(query, parameter.Get("name").Str+sample)
		}
		if len(query) == 0 {
			continue
		}
		path := regexp.MustCompile(`\{\w+}`).ReplaceAllString(pattern, "1") + "?" + strings.Join(query, "&")
		reply, err := io.ReadAll(api.open(t, path, "").Body)
		require.NoError(t, err)
		require.NotRegexp(t, "not a parameter|parsing", string(reply), path)
	}
	require.Equal(t, "deepObject", api.operations["ListRuns"].Get(`parameters.#(name=="labels").style`).Str)

	fields := api.operations["SubmitRunForm"].Get("requestBody.content.multipart/form-data.schema.properties").Map()
	refusal := api.call(t, 400, "POST /agents/careful/runs", "colour=red",
		"Content-Type", "application/x-www-form-urlencoded").Get("error.message").Str
	_, known, _ := strings.Cut(refusal, "which has ")
	require.ElementsMatch(t, regexp.MustCompile(", | and ").Split(known, -1), slices.Collect(maps.Keys(fields)))
}

func TestOpenAPIHasTheProtosCommentsAndNeedsNoKey(t *testing.T) {
	t.Parallel()
	_, hash := auth.NewKey()
	s := start(t, support, fmt.Sprintf("auth: {api_keys: [{name: k, hash: %q, scopes: [read]}]}", hash))
	s.call(t, 401, "GET /v1/runs", "")
	document := s.call(t, 200, "GET /openapi.json", "")
	require.NotRegexp(t, "\"description\": \"(\"|\\\\n)|`: (\"|\\\\n)", document.Raw, "a comment was not found")
	for path, start := range map[string]string{
		`paths./v1/runs.post`: "Stores a run and returns at once.",
		`components.schemas.ResolveToolCallRequest\.Deny.properties.reason`: "Passed on to the model.",
		`components.schemas.Event.properties.run_finished`:                  "Always last.",

		`components.schemas.Role`: "Who a message is from.\n\n- `ROLE_UNSPECIFIED`: Never sent.",
	} {
		require.Regexp(t, "^"+regexp.QuoteMeta(start), document.Get(path+".description").Str)
	}
}
