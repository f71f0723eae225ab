package ops

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// allowed lists the scopes besides admin that may call each method. The test takes the methods from
// the descriptors, so a new one fails until it is entered here.
var allowed = map[protoreflect.Name]string{
	"CreateRun": "run", "StreamRun": "run", "CancelRun": "run", "RetryRun": "run", "UpdateRunBudget": "run",
	"ResolveToolCall": "approve", "ClaimToolCall": "run",
	"GetRun": "run read", "WatchRun": "run read", "WaitRun": "run read", "ReadToolResult": "run read",
	"ReadAttachment": "run read",
	"ListRuns":       "read", "DeleteRun": "", "GetModelRequest": "",
	"GetSession": "read", "ListSessions": "read", "ListMessages": "read", "DeleteSession": "",
	"CreateBatch": "run", "UpdateBatch": "run", "RetryBatch": "run", "CancelBatch": "run", "ListBatches": "read",
	"DeleteBatch": "",
	"GetBatch":    "run read", "WatchBatch": "run read", "StreamBatchResults": "run read",
	"ListAgents": "run read", "ListTools": "run read", "ListWorkers": "", "ReconnectServer": "",
	"BeginSignIn": "", "FinishSignIn": "", "SignOut": "",
	"GetUsage": "read", "EraseUser": "",
	"ForkSession": "run", "UpdateSession": "run", "ListSchedules": "read", "FireSchedule": "run",
}

func methods() (all []protoreflect.MethodDescriptor) {
	protoregistry.GlobalFiles.RangeFilesByPackage("runnel.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				all = append(all, service.Methods().Get(j))
			}
		}
		return true
	})
	return all
}

// resources are what a test tries to reach: a waiting run in a session, and a waiting batch. Their user is called
// "owner".
type resources struct {
	run   *runnelv1.Run
	batch string
}

func newResources(t *testing.T, owner *apptest.Clients, name string) resources {
	const input = "call tools__whoami owner"
	run := owner.Do(t, &request{
		Agent: "careful", Input: input, User: "owner", SessionId: name, RequestId: name,
		Attachments: []*runnelv1.Attachment{{MediaType: "application/pdf", Data: []byte("%PDF-1.7")}},
	})
	spec := &runnelv1.BatchSpec{
		RequestId: name,
		Run:       &request{Agent: "careful", User: "owner", OnAsk: runnelv1.AskPolicy_ASK_POLICY_WAIT},
	}
	return resources{requireState(t, waiting, run), submit(t, owner, spec, input).GetId()}
}

// request makes a valid request for a method, which names whichever of the resources it can.
func (b resources) request(t *testing.T, method protoreflect.MethodDescriptor) proto.Message {
	values := map[protoreflect.Name]any{
		"run_id": b.run.GetId(), "call_id": b.run.GetToolCalls()[0].GetId(), "session_id": b.run.GetSessionId(),
		"batch_id":   b.batch,
		"request_id": b.run.GetRequestId() + "-2", "agent": "careful", "input": "hello", "server": "tools",
		"before_run_id": "", "new_session_id": "", "parent_run_id": "", "claim_id": "claim", "name": "yearly",
		"settings_from_run_id": "",
	}
	switch method.Name() {
	case "EraseUser": // Elsewhere the user is optional.
		values["user"] = b.run.GetUser()
	case "ListRuns": // No run is in both the session and the batch.
		values["session_id"] = ""
	}
	texts := map[protoreflect.Name]string{
		"budget": `{"tokens":1000000}`, "approve": `{}`, "spec": `{"run":{"agent":"careful"}}`,
		"items": `[{"input":"hello"}]`,
		"port":  "1", "step": "1", "redirected_to": `"/callback"`,
	}
	var members []string
	fields := method.Input().Fields()
	for i := range fields.Len() {
		name := fields.Get(i).Name()
		switch {
		case values[name] != nil:
			members = append(members, fmt.Sprintf("%q:%q", name, values[name]))
		case texts[name] != "":
			members = append(members, fmt.Sprintf("%q:%s", name, texts[name]))
		default:
			require.False(t, strings.HasSuffix(string(name), "_id"), "teach this test what %s names", name)
		}
	}
	message := dynamicpb.NewMessage(method.Input())
	require.NoError(t, protojson.Unmarshal([]byte("{"+strings.Join(members, ",")+"}"), message))
	return message
}

// call returns a method's first replies as JSON.
func call(
	t *testing.T, c *apptest.Clients, method protoreflect.MethodDescriptor, message proto.Message, most int,
) (replies string, err error) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream, err := c.Conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true},
		fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()))
	require.NoError(t, err)
	// RecvMsg reports any failure to send.
	_ = stream.SendMsg(message)
	_ = stream.CloseSend()
	for range most {
		reply := dynamicpb.NewMessage(method.Output())
		err := stream.RecvMsg(reply)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return replies, err
		}
		replies += protojson.Format(reply)
	}
	return replies, nil
}

func TestEveryMethodGuardsItself(t *testing.T) {
	t.Parallel()
	// The resources are the default tenant's, because only its admin may call every method.
	service := apptest.Start(t, provider(t, obey)+
		keys("default/run", "default/read", "default/approve", "default/admin", "default/admin/neighbour",
			"rival/admin")+fmt.Sprintf(`
mcp_servers: {tools: {url: %q}}
agents: {careful: {model: test/m, tools: [tools], ask: [tools]}}
schedules: {yearly: {cron: "@yearly", agent: careful, input: hello, user: owner, overlap: allow}}
`, serve(t, toolsHandler(nil))), app.Options{})
	owner := as(t, service.Addr, "default/admin")
	require.Len(t, methods(), len(allowed))

	for _, method := range methods() {
		t.Run(string(method.Name()), func(t *testing.T) {
			scopes, listed := allowed[method.Name()]
			require.True(t, listed, "say which scopes may call it")
			own := newResources(t, owner, string(method.Name()))
			message := own.request(t, method)

			for _, stranger := range []*apptest.Clients{service.Clients, as(t, service.Addr, "a-wrong-key")} {
				_, err := call(t, stranger, method, message, 1)
				requireRefusal(t, err, codes.Unauthenticated, "UNAUTHENTICATED")
			}
			for _, scope := range []string{"run", "read", "approve"} {
				if !slices.Contains(strings.Fields(scopes), scope) {
					_, err := call(t, as(t, service.Addr, "default/"+scope), method, message, 1)
					requireRefusal(t, err, codes.PermissionDenied, "SCOPE_MISSING")
				}
			}
			for _, key := range []string{"rival/admin", "default/admin/neighbour"} {
				requireHidden(t, as(t, service.Addr, key), method, message, own)
			}
			if source := method.Input().Fields().ByName("settings_from_run_id"); source != nil {
				copying := proto.Clone(message)
				copying.ProtoReflect().Set(source, protoreflect.ValueOfString(own.run.GetId()))
				for _, key := range []string{"rival/admin", "default/admin/neighbour"} {
					_, err := call(t, as(t, service.Addr, key), method, copying, 1)
					requireRefusal(t, err, codes.NotFound, "NOT_FOUND")
				}
			}
			run, err := owner.GetRun(t.Context(), &runnelv1.GetRunRequest{RunId: own.run.GetId()})
			require.NoError(t, err)
			require.True(t, proto.Equal(own.run, run), "a refused call changed the run")
			batch, err := owner.GetBatch(t.Context(), &runnelv1.GetBatchRequest{BatchId: own.batch})
			require.NoError(t, err)
			require.Equal(t, runnelv1.BatchState_BATCH_STATE_RUNNING, batch.GetState())
			require.Zero(t, batch.GetSpec().GetBudget().GetTokens())

			// The same request works for those who may make it, which shows that it was not refused for being
			// malformed.
			if user := method.Input().Fields().ByName("user"); user != nil {
				message.ProtoReflect().Set(user, protoreflect.ValueOfString("owner"))
			}
			for _, scope := range append(strings.Fields(scopes), "admin") {
				_, err := call(t, as(t, service.Addr, "default/"+scope), method, message, 1)
				require.Contains(t, []codes.Code{codes.OK, codes.FailedPrecondition}, status.Code(err), "%s: %v",
					scope, err)
			}
		})
	}
}

// requireHidden checks that a method shows an outsider nothing of the resources.
func requireHidden(
	t *testing.T, outsider *apptest.Clients, method protoreflect.MethodDescriptor, message proto.Message,
	own resources,
) {
	fields := method.Input().Fields()
	// A request that names a run, a batch or a session must get NOT_FOUND. The exception is one that also has an
	// agent: its IDs are names that the caller chooses, or filters.
	namesOne := fields.ByName("run_id") != nil || fields.ByName("batch_id") != nil || fields.ByName("session_id") != nil
	if namesOne && fields.ByName("agent") == nil || method.Name() == "FireSchedule" {
		_, err := call(t, outsider, method, message, 1)
		requireRefusal(t, err, codes.NotFound, "NOT_FOUND")
		return
	}
	replies, err := call(t, outsider, method, message, 1000)
	require.Contains(t, []codes.Code{codes.OK, codes.PermissionDenied}, status.Code(err), "%v", err)
	for _, private := range []string{"owner", own.run.GetId(), own.batch} {
		require.NotContains(t, fmt.Sprint(replies, err), private)
	}
}

func TestRunAnswersButDoesNotApprove(t *testing.T) {
	t.Parallel()
	service := apptest.Start(t, provider(t, obey)+keys("acme/run", "acme/approve")+fmt.Sprintf(`
mcp_servers: {tools: {command: %q, args: [mcp], protocol: "2025-06-18"}}
agents: {a: {model: test/m, tools: [tools], ask: [tools__whoami]}}
`, self(t)), app.Options{})
	runner := as(t, service.Addr, "acme/run")
	approver := as(t, service.Addr, "acme/approve")
	denied := func(err error) { requireRefusal(t, err, codes.PermissionDenied, "SCOPE_MISSING") }

	run := requireState(t, waiting,
		runner.Do(t, &request{
			Agent:       "a",
			Input:       "call mine tools__whoami tools__confirm",
			CallerTools: []*runnelv1.CallerTool{{Name: "mine"}},
		}))
	denied(resolve(t, approver, run, "42"))
	require.NoError(t, resolve(t, runner, run, "42"))

	run = requireState(t, waiting, runner.Wait(t, run.GetId()))
	for _, answer := range []string{"approve", "deny", "a made-up result"} {
		denied(resolve(t, runner, run, answer))
	}
	require.NoError(t, resolve(t, approver, run, "approve"))

	eventually(t, func() bool {
		run, _ = runner.GetRun(t.Context(), &runnelv1.GetRunRequest{RunId: run.GetId()})
		return len(run.GetToolCalls()) == 3 &&
			run.GetToolCalls()[2].GetState() == runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_INPUT
	})
	denied(resolve(t, approver, run, "{}"))
	require.NoError(t, resolve(t, runner, run, "{}"))
	runner.Events(t, run.GetId(), nil)
	run = requireState(t, succeeded, runner.Wait(t, run.GetId()))
	require.Equal(t, "confirmed", run.GetOutput())
	require.Equal(t, "acme/approve", run.GetToolCalls()[1].GetResolvedBy())
}

func TestOnlyTheOperatorSeesTheWorkers(t *testing.T) {
	t.Parallel()
	service := apptest.Start(t, keys("acme/admin")+"mcp_servers: {tools: {url: "+serve(t, toolsHandler(nil))+"}}",
		app.Options{Redis: app.Memory})
	admin := as(t, service.Addr, "acme/admin")
	_, err := admin.ListWorkers(t.Context(), new(runnelv1.ListWorkersRequest))
	requireRefusal(t, err, codes.PermissionDenied, "SCOPE_MISSING")
	_, err = admin.ReconnectServer(t.Context(), &runnelv1.ReconnectServerRequest{Server: "tools"})
	requireRefusal(t, err, codes.PermissionDenied, "SCOPE_MISSING")
	_, err = admin.BeginSignIn(t.Context(), &runnelv1.BeginSignInRequest{Server: "tools", Tenant: "acme", Port: 1})
	requireRefusal(t, err, codes.PermissionDenied, "SCOPE_MISSING")
	_, err = admin.FinishSignIn(t.Context(), &runnelv1.FinishSignInRequest{
		Server:       "tools",
		Tenant:       "acme",
		RedirectedTo: "/",
	})
	requireRefusal(t, err, codes.PermissionDenied, "SCOPE_MISSING")
	_, err = admin.SignOut(t.Context(), &runnelv1.SignOutRequest{Server: "tools", Tenant: "acme"})
	requireRefusal(t, err, codes.PermissionDenied, "SCOPE_MISSING")
}

func TestWithoutAuthenticationOnlyLoopbackIsBound(t *testing.T) {
	t.Parallel()
	for _, opts := range []app.Options{
		{Listen: ":0"}, {Listen: "0.0.0.0:0"}, {Listen: "[::]:0"}, {Listen: "127.0.0.1:0", HTTP: "0.0.0.0:0"},
	} {
		opts.Redis = app.Memory
		_, err := app.Start(t.Context(), apptest.Config(t, ""), opts)
		require.ErrorContains(t, err, "binds loopback only")
		require.ErrorContains(t, err, "--trust-proxy")
	}
}
