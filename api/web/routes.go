package web

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/service"
)

// route serves one method of the API at a verb and a path. Each variable of the path names a field of
// the method's request.
type route struct {
	method  string
	pattern string
	handler handler
}

// routes are listed here and not as annotations in the .proto files, so that those files import only
// well-known types and plain protoc can build them.
var routes = []route{
	{"CreateRun", "POST /v1/runs", unary((*service.Service).CreateRun)},
	{"StreamRun", "POST /v1/runs:stream", streaming((*service.Service).StreamRun)},
	{"ListRuns", "GET /v1/runs", unary((*service.Service).ListRuns)},
	{"GetRun", "GET /v1/runs/{run_id}", unary((*service.Service).GetRun)},
	{"WatchRun", "GET /v1/runs/{run_id}:watch", streaming((*service.Service).WatchRun)},
	{"WaitRun", "GET /v1/runs/{run_id}:wait", unary((*service.Service).WaitRun)},
	{"CancelRun", "POST /v1/runs/{run_id}:cancel", unary((*service.Service).CancelRun)},
	{"RetryRun", "POST /v1/runs/{run_id}:retry", unary((*service.Service).RetryRun)},
	{"UpdateRunBudget", "PATCH /v1/runs/{run_id}", unary((*service.Service).UpdateRunBudget)},
	{"DeleteRun", "DELETE /v1/runs/{run_id}", unary((*service.Service).DeleteRun)},
	{"ResolveToolCall", "POST /v1/runs/{run_id}/calls/{call_id}:resolve", unary((*service.Service).ResolveToolCall)},
	{"ClaimToolCall", "POST /v1/runs/{run_id}/calls/{call_id}:claim", unary((*service.Service).ClaimToolCall)},
	{"GetModelRequest", "GET /v1/runs/{run_id}/steps/{step}/request", unary((*service.Service).GetModelRequest)},
	{"ReadToolResult", "GET /v1/runs/{run_id}/calls/{call_id}/result", unary((*service.Service).ReadToolResult)},
	{"ReadAttachment", "GET /v1/runs/{run_id}/attachments/{index}", unary((*service.Service).ReadAttachment)},

	{"ListSessions", "GET /v1/sessions", unary((*service.Service).ListSessions)},
	{"GetSession", "GET /v1/sessions/{session_id}", unary((*service.Service).GetSession)},
	{"ListMessages", "GET /v1/sessions/{session_id}/messages", unary((*service.Service).ListMessages)},
	{"ForkSession", "POST /v1/sessions/{session_id}:fork", unary((*service.Service).ForkSession)},
	{"UpdateSession", "PATCH /v1/sessions/{session_id}", unary((*service.Service).UpdateSession)},
	{"DeleteSession", "DELETE /v1/sessions/{session_id}", unary((*service.Service).DeleteSession)},

	{"CreateBatch", "POST /v1/batches", serveUpload},
	{"ListBatches", "GET /v1/batches", unary((*service.Service).ListBatches)},
	{"GetBatch", "GET /v1/batches/{batch_id}", unary((*service.Service).GetBatch)},
	{"WatchBatch", "GET /v1/batches/{batch_id}:watch", streaming((*service.Service).WatchBatch)},
	{"StreamBatchResults", "GET /v1/batches/{batch_id}/results", streaming((*service.Service).StreamBatchResults)},
	{"UpdateBatch", "PATCH /v1/batches/{batch_id}", unary((*service.Service).UpdateBatch)},
	{"RetryBatch", "POST /v1/batches/{batch_id}:retry", unary((*service.Service).RetryBatch)},
	{"CancelBatch", "POST /v1/batches/{batch_id}:cancel", unary((*service.Service).CancelBatch)},
	{"DeleteBatch", "DELETE /v1/batches/{batch_id}", unary((*service.Service).DeleteBatch)},

	{"ListSchedules", "GET /v1/schedules", unary((*service.Service).ListSchedules)},
	{"FireSchedule", "POST /v1/schedules/{name}:fire", unary((*service.Service).FireSchedule)},

	{"GetUsage", "GET /v1/usage", unary((*service.Service).GetUsage)},
	{"EraseUser", "POST /v1/users:erase", unary((*service.Service).EraseUser)},

	{"ListAgents", "GET /v1/agents", unary((*service.Service).ListAgents)},
	{"ListTools", "GET /v1/tools", unary((*service.Service).ListTools)},
	{"ListWorkers", "GET /v1/workers", unary((*service.Service).ListWorkers)},
	{"ReconnectServer", "POST /v1/servers/{server}:reconnect", unary((*service.Service).ReconnectServer)},
	{"BeginSignIn", "POST /v1/servers/{server}:beginSignIn", unary((*service.Service).BeginSignIn)},
	{"FinishSignIn", "POST /v1/servers/{server}:finishSignIn", unary((*service.Service).FinishSignIn)},
	{"SignOut", "POST /v1/servers/{server}:signOut", unary((*service.Service).SignOut)},
}

// formRoute starts a run from a form. It is no method of the API, but made of several.
var formRoute = route{"form", "POST /agents/{agent}/runs", serveForm}

// These read and write a batch's files. They are no methods of the API either.
const (
	batchFormPattern = "POST /agents/{agent}/batches"
	downloadPattern  = "GET /v1/batches/{batch_id}:download"
)

func (s *Server) addRoutes() error {
	// The router tries the latest route first. A path that ends in "{run_id}" also matches "ID:watch",
	// so the paths with a colon are added last.
	var plain, withColon []route
	for _, r := range routes {
		if strings.Contains(r.pattern, ":") {
			withColon = append(withColon, r)
		} else {
			plain = append(plain, r)
		}
	}
	files := newBatchFiles()
	others := []route{
		formRoute,
		{"markdown", markdownPattern, newMarkdownParser().serve},
		openAPIRoute,
		{"batch form", batchFormPattern, files.serveForm},
		{"download", downloadPattern, files.serveDownload},
	}
	for _, r := range slices.Concat(plain, withColon, others) {
		verb, path, _ := strings.Cut(r.pattern, " ")
		serve := func(w http.ResponseWriter, request *http.Request, variables map[string]string) {
			s.calls.Serve(r.method, routeDoor{handler: r.handler, path: variables}, w, request)
		}
		if err := s.mux.HandlePath(verb, path, serve); err != nil {
			return fmt.Errorf("%s: %w", r.pattern, err)
		}
	}
	return nil
}
