package service_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"iter"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/fleet/peers"
	"github.com/runnel-dev/runnel/internal/service"
	"github.com/runnel-dev/runnel/internal/service/auth"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/authtest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// permissions says what each use case does for each kind of credential. A row is named after a method of
// the service, and a slash begins the name of a variant. Every request is about something that belongs to
// the user "ann" in the default tenant. newCredentials describes the columns. The outcomes are:
//
//	ok     it succeeds, and shows what was asked for
//	empty  it succeeds, but shows nothing of what was asked for
//
// and the errors in the map refusals.
const permissions = `
                        open run   read  approve admin ann   bob    limited rival  nobody token cert  bad    zero
CreateRun               ok   ok    scope scope   ok    ok    user   agent   ok     agent  ok    scope unauth unauth
StreamRun               ok   ok    scope scope   ok    ok    user   agent   ok     agent  ok    scope unauth unauth
CheckRun                ok   ok    scope scope   ok    ok    user   agent   ok     agent  ok    scope unauth unauth
MatchResend             ok   ok    scope scope   ok    ok    user   ok      empty  empty  ok    scope unauth unauth
AgentTraits             ok   ok    scope scope   ok    ok    ok     agent   ok     agent  ok    scope unauth unauth
ReadRunLog              ok   ok    ok    scope   ok    ok    hidden ok      hidden hidden ok    ok    unauth unauth
NextInSession           ok   ok    scope scope   ok    ok    hidden ok      hidden hidden ok    scope unauth unauth
GetRun                  ok   ok    ok    scope   ok    ok    hidden ok      hidden hidden ok    ok    unauth unauth
WatchRun                ok   ok    ok    scope   ok    ok    hidden ok      hidden hidden ok    ok    unauth unauth
WaitRun                 ok   ok    ok    scope   ok    ok    hidden ok      hidden hidden ok    ok    unauth unauth
ReadAttachment          ok   ok    ok    scope   ok    ok    hidden ok      hidden hidden ok    ok    unauth unauth
ReadToolResult          ok   ok    ok    scope   ok    ok    hidden ok      hidden hidden ok    ok    unauth unauth
CancelRun               ok   ok    scope scope   ok    ok    hidden ok      hidden hidden ok    scope unauth unauth
RetryRun                ok   ok    scope scope   ok    ok    hidden agent   hidden hidden ok    scope unauth unauth
UpdateRunBudget         ok   ok    scope scope   ok    ok    hidden agent   hidden hidden ok    scope unauth unauth
UpdateRunBudget/above   ok   scope scope scope   ok    ok    hidden agent   hidden hidden scope scope unauth unauth
ResolveToolCall/approve ok   scope scope empty   ok    ok    hidden ok      hidden hidden scope scope unauth unauth
ResolveToolCall/result  ok   ok    scope scope   ok    ok    hidden ok      hidden hidden ok    scope unauth unauth
CheckAnswer             ok   scope scope ok      ok    ok    hidden ok      hidden hidden scope scope unauth unauth
ClaimToolCall           ok   ok    scope scope   ok    ok    hidden ok      hidden hidden ok    scope unauth unauth
ListRuns                ok   scope ok    scope   ok    ok    empty  ok      empty  empty  scope ok    unauth unauth
ListRuns/user           ok   scope ok    scope   ok    ok    user   ok      empty  empty  scope ok    unauth unauth
ListChanges             ok   scope ok    scope   ok    ok    empty  ok      empty  empty  scope ok    unauth unauth
SessionWaits            ok   ok    scope scope   ok    ok    ok     ok      ok     ok     ok    scope unauth unauth
GetModelRequest         past scope scope scope   past  past  hidden scope   hidden hidden scope scope unauth unauth
DeleteRun               ok   scope scope scope   ok    ok    hidden scope   hidden hidden scope scope unauth unauth
GetSession              ok   scope ok    scope   ok    ok    hidden ok      hidden hidden scope ok    unauth unauth
ListSessions            ok   scope ok    scope   ok    ok    empty  ok      empty  empty  scope ok    unauth unauth
ListSessions/user       ok   scope ok    scope   ok    ok    user   ok      empty  empty  scope ok    unauth unauth
ListMessages            ok   scope ok    scope   ok    ok    hidden ok      hidden hidden scope ok    unauth unauth
ForkSession             ok   ok    scope scope   ok    ok    hidden ok      hidden hidden ok    scope unauth unauth
UpdateSession           ok   ok    scope scope   ok    ok    hidden ok      hidden hidden ok    scope unauth unauth
DeleteSession           ok   scope scope scope   ok    ok    hidden scope   hidden hidden scope scope unauth unauth
CreateBatch             ok   ok    scope scope   ok    ok    user   agent   ok     agent  ok    scope unauth unauth
GetBatch                ok   ok    ok    scope   ok    ok    hidden ok      hidden hidden ok    ok    unauth unauth
WatchBatch              ok   ok    ok    scope   ok    ok    hidden ok      hidden hidden ok    ok    unauth unauth
StreamBatchResults      ok   ok    ok    scope   ok    ok    hidden ok      hidden hidden ok    ok    unauth unauth
UpdateBatch             ok   ok    scope scope   ok    ok    hidden ok      hidden hidden ok    scope unauth unauth
RetryBatch              ok   ok    scope scope   ok    ok    hidden agent   hidden hidden ok    scope unauth unauth
CancelBatch             ok   ok    scope scope   ok    ok    hidden ok      hidden hidden ok    scope unauth unauth
ListBatches             ok   scope ok    scope   ok    ok    empty  ok      empty  empty  scope ok    unauth unauth
DeleteBatch             ok   scope scope scope   ok    ok    hidden scope   hidden hidden scope scope unauth unauth
ListSchedules           ok   scope ok    scope   ok    ok    empty  ok      empty  empty  scope ok    unauth unauth
ListSchedules/all       ok   scope scope scope   ok    empty empty  scope   scope  scope  scope scope unauth unauth
FireSchedule            ok   ok    scope scope   ok    ok    hidden agent   hidden hidden ok    scope unauth unauth
GetUsage                ok   scope ok    scope   ok    ok    empty  ok      empty  empty  scope ok    unauth unauth
GetUsage/user           ok   scope ok    scope   ok    ok    user   ok      empty  empty  scope ok    unauth unauth
GetUsage/other          ok   scope scope scope   ok    scope scope  scope   ok     scope  scope scope unauth unauth
EraseUser               ok   scope scope scope   ok    ok    user   scope   ok     ok     scope scope unauth unauth
ListAgents              ok   ok    ok    scope   ok    ok    ok     empty   ok     empty  ok    ok    unauth unauth
ListTools               ok   ok    ok    scope   ok    ok    ok     empty   ok     empty  ok    ok    unauth unauth
ListTools/agent         ok   ok    ok    scope   ok    ok    user   agent   ok     agent  ok    ok    unauth unauth
ListTools/unused        ok   empty empty scope   ok    ok    ok     empty   empty  empty  empty empty unauth unauth
ListWorkers             ok   scope scope scope   ok    ok    ok     scope   scope  scope  scope scope unauth unauth
ReconnectServer         ok   scope scope scope   ok    ok    ok     scope   scope  scope  scope scope unauth unauth
BeginSignIn             ok   scope scope scope   ok    scope scope  scope   scope  scope  scope scope unauth unauth
FinishSignIn            ok   scope scope scope   ok    scope scope  scope   scope  scope  scope scope unauth unauth
SignOut                 ok   scope scope scope   ok    scope scope  scope   scope  scope  scope scope unauth unauth
`

var refusals = map[string]service.Error{
	"scope":  {Kind: service.PermissionDenied, Reason: "SCOPE_MISSING"},
	"user":   {Kind: service.PermissionDenied, Reason: "OTHER_USER"},
	"hidden": {Kind: service.NotFound, Reason: "NOT_FOUND"},
	"agent":  {Kind: service.NotFound, Reason: "AGENT_NOT_FOUND"},
	"past":   {Kind: service.OutOfRange, Reason: "PAST_END"}, // it is allowed, but no worker has started the run
	"unauth": {Kind: service.Unauthenticated, Reason: "UNAUTHENTICATED"},
}

// newCredentials returns the principal of each column, as package auth makes it.
func newCredentials(t *testing.T) map[string]service.Principal {
	issuer := authtest.NewIssuer(t)
	ca := authtest.Authority(t)
	const own = service.DefaultTenant
	admin := []string{service.ScopeAdmin}
	keys := []auth.APIKey{
		{Name: "run", Tenant: own, Scopes: []string{service.ScopeRun}},
		{Name: "read", Tenant: own, Scopes: []string{service.ScopeRead}},
		{Name: "approve", Tenant: own, Scopes: []string{service.ScopeApprove}},
		{Name: "admin", Tenant: own, Scopes: admin},
		{Name: "ann", Tenant: own, Scopes: admin, User: "ann"},
		{Name: "bob", Tenant: own, Scopes: admin, User: "bob"},
		// This key is used while its tenant is not granted the agent "desk".
		{Name: "limited", Tenant: own, Scopes: []string{service.ScopeRun, service.ScopeRead, service.ScopeApprove}},
		{Name: "rival", Tenant: "rival", Scopes: admin},
		{Name: "nobody", Tenant: "not-in-the-settings", Scopes: admin},
	}
	token := func(tenant, scope string) auth.Credentials {
		signed := issuer.Token(t, map[string]any{"tenant": tenant, "sub": "ann", "scope": scope})
		return auth.Credentials{Authorization: []string{"Bearer " + signed}}
	}
	presented := map[string]auth.Credentials{
		"token": token(own, "runnel:run"),
		"bad":   token("../"+own, "runnel:admin"),
		"cert":  {VerifiedChains: [][]*x509.Certificate{{ca.Issue(t, "reader").Leaf, ca.Leaf}}},
	}
	for i, key := range keys {
		keys[i].Hash = auth.Hash(key.Name)
		presented[key.Name] = auth.Credentials{Authorization: []string{"Bearer " + key.Name}}
	}
	authenticator, err := auth.New(auth.Options{
		APIKeys:     keys,
		ClientCerts: []auth.ClientCert{{Subject: "reader", Tenant: own, Scopes: []string{service.ScopeRead}}},
		ClientCA:    ca.File,
		JWT: &auth.JWT{
			JWKSURL:       issuer.URL,
			Issuer:        "test-issuer",
			Audience:      "runnel",
			TenantClaim:   "tenant",
			UserClaim:     "sub",
			ScopeClaims:   []string{"scope"},
			ScopePrefixes: []string{"runnel:"},
		},
	}, nil, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(authenticator.Close)

	principals := map[string]service.Principal{"zero": {}}
	principals["open"], err = auth.None(auth.Credentials{})
	require.NoError(t, err)
	for name, credentials := range presented {
		principals[name], err = authenticator.Authenticate(credentials)
		require.NoError(t, err, name)
	}
	return principals
}

// attempt is one call of a use case, ready to be made.
type attempt struct {
	call  func(context.Context, service.Principal) (proto.Message, error)
	shows string // a text that the reply has if it shows what was asked for
}

func unary[Request any, Reply proto.Message](
	useCase func(context.Context, service.Principal, Request) (Reply, error), request Request, shows string,
) attempt {
	call := func(ctx context.Context, principal service.Principal) (proto.Message, error) {
		return useCase(ctx, principal, request)
	}
	return attempt{call, shows}
}

func streaming[Request any, Item proto.Message](
	useCase func(context.Context, service.Principal, Request) iter.Seq2[Item, error], request Request, shows string,
) attempt {
	call := func(ctx context.Context, principal service.Principal) (proto.Message, error) {
		return first(useCase(ctx, principal, request))
	}
	return attempt{call, shows}
}

// prepare stores what a row's request is about, and returns the attempt. name is new for each attempt.
func prepare(t *testing.T, f *fixture, row, name string) attempt {
	const input = "Where is it?"
	newRun := &runnelv1.CreateRunRequest{Agent: "desk", User: "ann", Input: input}
	budget := &runnelv1.Budget{Tokens: agentBudget}
	switch row {
	case "CreateRun":
		return unary(f.CreateRun, newRun, input)
	case "StreamRun":
		return streaming(f.StreamRun, newRun, input)
	case "GetRun":
		return unary(f.GetRun, &runnelv1.GetRunRequest{RunId: f.openRun(t)}, input)
	case "WatchRun":
		return streaming(f.WatchRun, &runnelv1.WatchRunRequest{RunId: f.openRun(t)}, input)
	case "WaitRun":
		return unary(f.WaitRun, &runnelv1.WaitRunRequest{RunId: f.failedRun(t, "")}, input)
	case "ReadAttachment":
		newRun.User = "ann"
		newRun.Attachments = []*runnelv1.Attachment{{Name: "order.txt", MediaType: "text/plain", Data: []byte("T-100")}}
		run, err := f.CreateRun(t.Context(), service.Local, newRun)
		require.NoError(t, err)
		return unary(f.ReadAttachment, &runnelv1.ReadAttachmentRequest{RunId: run.GetId()}, "order.txt")
	case "ReadToolResult":
		request := &runnelv1.ReadToolResultRequest{RunId: f.failedRun(t, ""), CallId: awaitsApproval}
		return unary(f.ReadToolResult, request, "content")
	case "GetModelRequest":
		return unary(f.GetModelRequest, &runnelv1.GetModelRequestRequest{RunId: f.openRun(t), Step: 9}, "")
	case "CancelRun":
		return unary(f.CancelRun, &runnelv1.CancelRunRequest{RunId: f.openRun(t)}, "RUN_STATE_CANCELLED")
	case "RetryRun":
		id := f.failedRun(t, "")
		return unary(f.RetryRun, &runnelv1.RetryRunRequest{RunId: id}, id)
	case "UpdateRunBudget":
		return unary(f.UpdateRunBudget, &runnelv1.UpdateRunBudgetRequest{RunId: f.openRun(t), Budget: budget}, "budget")
	case "UpdateRunBudget/above":
		budget.Tokens++
		return unary(f.UpdateRunBudget, &runnelv1.UpdateRunBudgetRequest{RunId: f.openRun(t), Budget: budget}, "budget")
	case "ResolveToolCall/approve":
		answer := &runnelv1.ResolveToolCallRequest_Approve_{Approve: new(runnelv1.ResolveToolCallRequest_Approve)}
		request := &runnelv1.ResolveToolCallRequest{RunId: f.openRun(t), CallId: awaitsApproval, Answer: answer}
		return unary(f.ResolveToolCall, request, input)
	case "ResolveToolCall/result":
		answer := &runnelv1.ResolveToolCallRequest_Result_{Result: &runnelv1.ResolveToolCallRequest_Result{Text: "42"}}
		request := &runnelv1.ResolveToolCallRequest{RunId: f.openRun(t), CallId: awaitsResult, Answer: answer}
		return unary(f.ResolveToolCall, request, input)
	case "CheckAnswer":
		answer := &runnelv1.ResolveToolCallRequest_Approve_{Approve: new(runnelv1.ResolveToolCallRequest_Approve)}
		check := func(ctx context.Context, principal service.Principal, id string) (proto.Message, error) {
			request := &runnelv1.ResolveToolCallRequest{RunId: id, CallId: awaitsApproval, Answer: answer}
			return nil, f.CheckAnswer(ctx, principal, request)
		}
		return unary(check, f.openRun(t), "")
	case "ClaimToolCall":
		request := &runnelv1.ClaimToolCallRequest{RunId: f.openRun(t), CallId: awaitsResult, ClaimId: "mine"}
		return unary(f.ClaimToolCall, request, "")
	case "ListRuns":
		return unary(f.ListRuns, new(runnelv1.ListRunsRequest), f.openRun(t))
	case "ListRuns/user":
		return unary(f.ListRuns, &runnelv1.ListRunsRequest{User: "ann"}, f.openRun(t))
	case "ListChanges":
		list := func(ctx context.Context, principal service.Principal, agent string) (proto.Message, error) {
			page, err := f.ListChanges(ctx, principal, service.ChangesRequest{Agent: agent, PageSize: 500})
			if err != nil {
				return nil, err
			}
			return &runnelv1.Run{Output: fmt.Sprint(page.Changes)}, nil
		}
		return unary(list, "desk", f.openRun(t))
	case "SessionWaits":
		check := func(ctx context.Context, principal service.Principal, session string) (proto.Message, error) {
			_, err := f.SessionWaits(ctx, principal, session, "")
			return nil, err
		}
		return unary(check, name, "")
	case "DeleteRun":
		return unary(f.DeleteRun, &runnelv1.DeleteRunRequest{RunId: f.failedRun(t, "")}, "")

	case "GetSession":
		f.failedRun(t, name)
		return unary(f.GetSession, &runnelv1.GetSessionRequest{SessionId: name}, name)
	case "ListSessions":
		f.failedRun(t, name)
		return unary(f.ListSessions, new(runnelv1.ListSessionsRequest), name)
	case "ListMessages":
		f.failedRun(t, name)
		return unary(f.ListMessages, &runnelv1.ListMessagesRequest{SessionId: name}, input)
	case "ListSessions/user":
		f.failedRun(t, name)
		return unary(f.ListSessions, &runnelv1.ListSessionsRequest{User: "ann", PageSize: 500}, name)
	case "ForkSession":
		f.failedRun(t, name)
		return unary(f.ForkSession, &runnelv1.ForkSessionRequest{SessionId: name}, name)
	case "UpdateSession":
		f.failedRun(t, name)
		return unary(f.UpdateSession, &runnelv1.UpdateSessionRequest{SessionId: name, Title: new("renamed")}, "renamed")
	case "DeleteSession":
		f.failedRun(t, name)
		return unary(f.DeleteSession, &runnelv1.DeleteSessionRequest{SessionId: name}, "")

	case "CreateBatch":
		return unary(f.CreateBatch, sending(firstMessage(name, 1), endOfUpload), "BATCH_STATE_RUNNING")
	case "GetBatch":
		return unary(f.GetBatch, &runnelv1.GetBatchRequest{BatchId: f.storeBatch(t, name, 1)}, name)
	case "WatchBatch":
		return streaming(f.WatchBatch, &runnelv1.WatchBatchRequest{BatchId: f.storeBatch(t, name, 1)}, name)
	case "StreamBatchResults":
		request := &runnelv1.StreamBatchResultsRequest{BatchId: f.storeBatch(t, name, 1)}
		return streaming(f.StreamBatchResults, request, input)
	case "UpdateBatch":
		request := &runnelv1.UpdateBatchRequest{BatchId: f.storeBatch(t, name, 1), Budget: budget}
		return unary(f.UpdateBatch, request, "budget")
	case "RetryBatch":
		return unary(f.RetryBatch, &runnelv1.RetryBatchRequest{BatchId: f.storeBatch(t, name, 1)}, name)
	case "CancelBatch":
		request := &runnelv1.CancelBatchRequest{BatchId: f.storeBatch(t, name, 1)}
		return unary(f.CancelBatch, request, "BATCH_STATE_CANCEL")
	case "ListBatches":
		return unary(f.ListBatches, new(runnelv1.ListBatchesRequest), f.storeBatch(t, name, 1))
	case "DeleteBatch":
		return unary(f.DeleteBatch, &runnelv1.DeleteBatchRequest{BatchId: f.storeBatch(t, name, 2)}, "")

	case "ListSchedules":
		return unary(f.ListSchedules, new(runnelv1.ListSchedulesRequest), "anns-digest")
	case "ListSchedules/all":
		return unary(f.ListSchedules, &runnelv1.ListSchedulesRequest{AllTenants: true}, "rivals-report")
	case "FireSchedule":
		return unary(f.FireSchedule, &runnelv1.FireScheduleRequest{Name: "anns-digest"}, input)

	case "EraseUser":
		return unary(f.EraseUser, &runnelv1.EraseUserRequest{User: "ann"}, "")
	case "GetUsage":
		f.failedRun(t, "")
		return unary(f.GetUsage, &runnelv1.GetUsageRequest{GroupBy: []string{"user"}}, "ann")
	case "GetUsage/user":
		f.failedRun(t, "")
		return unary(f.GetUsage, &runnelv1.GetUsageRequest{User: "ann"}, "runs")
	case "GetUsage/other":
		return unary(f.GetUsage, &runnelv1.GetUsageRequest{Tenant: "rival"}, "")

	case "ListAgents":
		return unary(f.ListAgents, new(runnelv1.ListAgentsRequest), "desk")
	case "ListTools":
		return unary(f.ListTools, new(runnelv1.ListToolsRequest), "shop__find")
	case "ListTools/agent":
		return unary(f.ListTools, &runnelv1.ListToolsRequest{Agent: "desk", User: "ann"}, "shop__find")
	case "ListTools/unused":
		return unary(f.ListTools, new(runnelv1.ListToolsRequest), "vault__find")
	case "ListWorkers":
		return unary(f.ListWorkers, new(runnelv1.ListWorkersRequest), "workers")
	case "ReconnectServer":
		return unary(f.ReconnectServer, &runnelv1.ReconnectServerRequest{Server: "shop"}, "workers")
	case "BeginSignIn":
		return unary(f.BeginSignIn, &runnelv1.BeginSignInRequest{Server: "shop", Port: 1}, "")
	case "FinishSignIn":
		return unary(f.FinishSignIn, &runnelv1.FinishSignInRequest{Server: "shop", RedirectedTo: "/callback"}, "")
	case "SignOut":
		return unary(f.SignOut, &runnelv1.SignOutRequest{Server: "shop"}, "")
	}
	return prepareForTranscripts(t, f, row, name)
}

// permissionTable returns the names of the columns, and the rows, each beginning with its own name.
func permissionTable() (columns []string, rows [][]string) {
	for line := range strings.Lines(strings.TrimSpace(permissions)) {
		rows = append(rows, strings.Fields(line))
	}
	return rows[0], rows[1:]
}

func TestEveryUseCaseHasARowOfPermissions(t *testing.T) {
	t.Parallel()
	listed := []string{"Healthy", "Reload", "Stop"} // these are for the wiring, and no front door serves them
	_, rows := permissionTable()
	for _, row := range rows {
		method, _, _ := strings.Cut(row[0], "/")
		listed = append(listed, method)
	}
	slices.Sort(listed)
	var methods []string
	for method := range reflect.TypeFor[*service.Service]().Methods() {
		methods = append(methods, method.Name)
	}
	require.ElementsMatch(t, methods, slices.Compact(listed))
}

func TestPermissions(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	principals := newCredentials(t)
	columns, rows := permissionTable()
	require.Len(t, principals, len(columns))
	for i, row := range rows {
		t.Run(row[0], func(t *testing.T) {
			t.Parallel()
			outcomes := row[1:]
			require.Len(t, outcomes, len(columns))
			f := startOn(t, store.Options{URL: url, Prefix: fmt.Sprint("row", i)}, service.Options{})
			f.addWorker(t)
			for j, column := range columns {
				t.Run(column, func(t *testing.T) {
					require.Contains(t, principals, column)
					attempt := prepare(t, f, row[0], "for-"+column)
					if column == "limited" {
						f.Reload(settings("chat"))
						defer f.Reload(settings("*"))
					}
					requireOutcome(t, f, attempt, principals[column], outcomes[j])
				})
			}
		})
	}
}

func requireOutcome(t *testing.T, f *fixture, attempt attempt, principal service.Principal, outcome string) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	before := snapshot(t, f)
	reply, err := attempt.call(ctx, principal)
	switch outcome {
	case "ok":
		require.NoError(t, err)
		require.Contains(t, protojson.Format(reply), attempt.shows)
	case "empty":
		require.NoError(t, err)
		require.NotContains(t, protojson.Format(reply), attempt.shows)
	default:
		require.Contains(t, refusals, outcome)
		requireError(t, err, refusals[outcome].Kind, refusals[outcome].Reason)
		require.Nil(t, reply)
		require.Equal(t, before, snapshot(t, f), "a refused call changed something")
	}
}

// snapshot describes the default tenant's latest run and batch, which are those of the current attempt. It
// includes the run's signals, because a cancellation or an answer does not show in a run until it is acted on.
func snapshot(t *testing.T, f *fixture) string {
	batches, err := f.ListBatches(t.Context(), service.Local, &runnelv1.ListBatchesRequest{PageSize: 1})
	require.NoError(t, err)
	described := protojson.Format(batches)
	runs, err := f.ListRuns(t.Context(), service.Local, &runnelv1.ListRunsRequest{PageSize: 1})
	require.NoError(t, err)
	for _, listed := range runs.GetRuns() {
		run, err := f.GetRun(t.Context(), service.Local, &runnelv1.GetRunRequest{RunId: listed.GetId()})
		require.NoError(t, err)
		log, err := f.opts.Storage.Read(t.Context(), service.DefaultTenant, run.GetId(), 0)
		require.NoError(t, err)
		described += protojson.Format(run) + fmt.Sprint(log.Signals)
	}
	return described
}

// actingFor lists principals, the user that each names in a request, and the user that the request then acts for.
var actingFor = map[string]struct{ tenant, boundUser, namedUser, wantUser string }{
	"no user":                   {service.DefaultTenant, "", "", ""},
	"a bound user, left out":    {service.DefaultTenant, "ann", "", "ann"},
	"another tenant":            {"rival", "", "bob", "bob"},
	"another tenant's own user": {"rival", "bob", "", "bob"},
}

func TestANewRunBelongsToThePrincipalsTenantAndUser(t *testing.T) {
	t.Parallel()
	f := start(t)
	// Each of these creates one run, and returns its ID.
	creators := map[string]func(*testing.T, service.Principal, *runnelv1.CreateRunRequest) string{
		"CreateRun": func(t *testing.T, principal service.Principal, request *runnelv1.CreateRunRequest) string {
			run, err := f.CreateRun(t.Context(), principal, request)
			require.NoError(t, err)
			return run.GetId()
		},
		"StreamRun": func(t *testing.T, principal service.Principal, request *runnelv1.CreateRunRequest) string {
			event, err := first(f.StreamRun(t.Context(), principal, request))
			require.NoError(t, err)
			return event.GetRunId()
		},
		"CreateBatch": func(t *testing.T, principal service.Principal, request *runnelv1.CreateRunRequest) string {
			message := firstMessage("", 1)
			message.Spec.Run.User = request.GetUser()
			batch, err := f.CreateBatch(t.Context(), principal, sending(message, endOfUpload))
			require.NoError(t, err)
			results := &runnelv1.StreamBatchResultsRequest{BatchId: batch.GetId()}
			result, err := first(f.StreamBatchResults(t.Context(), principal, results))
			require.NoError(t, err)
			return result.GetRunId()
		},
	}
	for method, create := range creators {
		for name, c := range actingFor {
			t.Run(method+"/"+name, func(t *testing.T) {
				principal := service.Principal{Tenant: c.tenant, User: c.boundUser, Scopes: []string{service.ScopeRun}}
				id := create(t, principal, &runnelv1.CreateRunRequest{Agent: "desk", User: c.namedUser, Input: "Hi"})
				log, err := f.opts.Storage.Read(t.Context(), c.tenant, id, 0)
				require.NoError(t, err)
				origin := log.Entries[0].GetOrigin()
				require.Equal(t, c.tenant, origin.GetTenant())
				require.Equal(t, c.wantUser, origin.GetRequest().GetUser())
			})
		}
	}
}

func TestToolsAreListedForThePrincipalsTenantAndUser(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addWorker(t)
	// The worker describes its tool with the tenant and user that it was sent.
	describe := func(_ context.Context, wanted peers.ToolsRequest) (*runnelv1.ListToolsResponse, error) {
		tool := &runnelv1.Tool{Name: "shop__find", Description: wanted.Tenant + "/" + wanted.User}
		return &runnelv1.ListToolsResponse{Tools: []*runnelv1.Tool{tool}}, nil
	}
	peers.Tools.Handle(f.opts.Peers, describe)
	for name, c := range actingFor {
		t.Run(name, func(t *testing.T) {
			principal := service.Principal{Tenant: c.tenant, User: c.boundUser, Scopes: []string{service.ScopeRun}}
			reply, err := f.ListTools(t.Context(), principal, &runnelv1.ListToolsRequest{User: c.namedUser})
			require.NoError(t, err)
			require.Len(t, reply.GetTools(), 1)
			require.Equal(t, c.tenant+"/"+c.wantUser, reply.GetTools()[0].GetDescription())
		})
	}
}
