package web

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// routes gives each method its verb and path. They are here and not in the .proto files, which
// import only well-known types so that plain protoc can build them.
var routes = map[string]string{
	runnelv1.RunService_CreateRun_FullMethodName:       "POST /v1/runs",
	runnelv1.RunService_StreamRun_FullMethodName:       "POST /v1/runs:stream",
	runnelv1.RunService_ListRuns_FullMethodName:        "GET /v1/runs",
	runnelv1.RunService_GetRun_FullMethodName:          "GET /v1/runs/{run_id}",
	runnelv1.RunService_WatchRun_FullMethodName:        "GET /v1/runs/{run_id}:watch",
	runnelv1.RunService_WaitRun_FullMethodName:         "GET /v1/runs/{run_id}:wait",
	runnelv1.RunService_CancelRun_FullMethodName:       "POST /v1/runs/{run_id}:cancel",
	runnelv1.RunService_RetryRun_FullMethodName:        "POST /v1/runs/{run_id}:retry",
	runnelv1.RunService_UpdateRunBudget_FullMethodName: "PATCH /v1/runs/{run_id}",
	runnelv1.RunService_DeleteRun_FullMethodName:       "DELETE /v1/runs/{run_id}",
	runnelv1.RunService_ResolveToolCall_FullMethodName: "POST /v1/runs/{run_id}/calls/{call_id}:resolve",
	runnelv1.RunService_ReadToolResult_FullMethodName:  "GET /v1/runs/{run_id}/calls/{call_id}/result",

	runnelv1.SessionService_ListSessions_FullMethodName:  "GET /v1/sessions",
	runnelv1.SessionService_GetSession_FullMethodName:    "GET /v1/sessions/{session_id}",
	runnelv1.SessionService_ListMessages_FullMethodName:  "GET /v1/sessions/{session_id}/messages",
	runnelv1.SessionService_DeleteSession_FullMethodName: "DELETE /v1/sessions/{session_id}",

	runnelv1.BatchService_CreateBatch_FullMethodName:        "POST /v1/batches",
	runnelv1.BatchService_ListBatches_FullMethodName:        "GET /v1/batches",
	runnelv1.BatchService_GetBatch_FullMethodName:           "GET /v1/batches/{batch_id}",
	runnelv1.BatchService_WatchBatch_FullMethodName:         "GET /v1/batches/{batch_id}:watch",
	runnelv1.BatchService_StreamBatchResults_FullMethodName: "GET /v1/batches/{batch_id}/results",
	runnelv1.BatchService_UpdateBatch_FullMethodName:        "PATCH /v1/batches/{batch_id}",
	runnelv1.BatchService_RetryBatch_FullMethodName:         "POST /v1/batches/{batch_id}:retry",
	runnelv1.BatchService_CancelBatch_FullMethodName:        "POST /v1/batches/{batch_id}:cancel",
	runnelv1.BatchService_DeleteBatch_FullMethodName:        "DELETE /v1/batches/{batch_id}",

	runnelv1.CatalogService_ListAgents_FullMethodName:      "GET /v1/agents",
	runnelv1.CatalogService_ListTools_FullMethodName:       "GET /v1/tools",
	runnelv1.CatalogService_ListWorkers_FullMethodName:     "GET /v1/workers",
	runnelv1.CatalogService_ReconnectServer_FullMethodName: "POST /v1/servers/{server}:reconnect",
	runnelv1.CatalogService_BeginSignIn_FullMethodName:     "POST /v1/servers/{server}:beginSignIn",
	runnelv1.CatalogService_FinishSignIn_FullMethodName:    "POST /v1/servers/{server}:finishSignIn",
	runnelv1.CatalogService_SignOut_FullMethodName:         "POST /v1/servers/{server}:signOut",
}

// method is what it takes to call an RPC without its generated client.
type method struct {
	protoreflect.MethodDescriptor
	name           string
	request, reply protoreflect.MessageType
}

func findMethod(name string) (m method, err error) {
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(name[1:], "/",
		".")))
	if err != nil {
		return m, err
	}
	m = method{MethodDescriptor: found.(protoreflect.MethodDescriptor), name: name}
	m.request, err = protoregistry.GlobalTypes.FindMessageByName(m.Input().FullName())
	if err == nil {
		m.reply, err = protoregistry.GlobalTypes.FindMessageByName(m.Output().FullName())
	}
	return m, err
}

// exchange is one HTTP request on its way to the gRPC server.
type exchange struct {
	w      http.ResponseWriter
	r      *http.Request
	path   map[string]string
	bridge *bridge
}

// route adds a handler that calls the gRPC server. It returns an error only if it has written nothing.
func (s *Server) route(pattern string, handle func(context.Context, exchange) error) error {
	verb, path, _ := strings.Cut(pattern, " ")
	return s.mux.HandlePath(verb, path, func(w http.ResponseWriter, r *http.Request, path map[string]string) {
		ctx, end, err := s.bridge.context(r)
		if err == nil {
			defer end()
			err = handle(ctx, exchange{w, r, path, s.bridge})
		}
		if err != nil {
			fail(w, err)
		}
	})
}

func (s *Server) addRoutes() error {
	// The router tries the latest route first, and "{run_id}" would swallow ":watch".
	for _, custom := range []bool{false, true} {
		for name, pattern := range routes {
			if strings.Contains(pattern, ":") != custom {
				continue
			}
			m, err := findMethod(name)
			if err == nil {
				err = s.route(pattern, m.serve)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", pattern, err)
			}
		}
	}
	return nil
}
