package ops

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/authtest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestAgentsAreGrantedPerTenant(t *testing.T) {
	t.Parallel()
	issuer := authtest.NewIssuer(t)
	service := apptest.Start(t, provider(t, obey)+fmt.Sprintf(`
mcp_servers: {tools: {url: %q}}
agents: {public: {model: test/m}, private: {model: test/m, tools: [tools]}}
tenants: {acme: {agents: [public]}, globex: {agents: ["*"]}}
auth: {jwt: {%s}}
`, serve(t, toolsHandler(nil)), issuer.Settings()), app.Options{})

	for tenant, granted := range map[string][]string{
		"acme":     {"public"},
		"globex":   {"private", "public"},
		"unlisted": nil,
	} {
		c := as(t, service.Addr, issuer.Token(t, map[string]any{"tenant": tenant, "scope": "runnel:admin"}))
		agents, err := c.ListAgents(t.Context(), new(runnelv1.ListAgentsRequest))
		require.NoError(t, err)
		require.Len(t, agents.GetAgents(), len(granted))
		for _, agent := range granted {
			requireState(t, succeeded, c.Do(t, &request{Agent: agent, Input: "hello"}))
		}
		tools, err := c.ListTools(t.Context(), new(runnelv1.ListToolsRequest))
		require.NoError(t, err)
		require.Equal(t, tenant == "globex", len(tools.GetTools()) > 0)
		if tenant != "globex" {
			_, err = c.CreateRun(t.Context(), &request{Agent: "private", Input: "hello"})
			requireRefusal(t, err, codes.NotFound, "AGENT_NOT_FOUND")
		}
	}
	for _, tenant := range []any{nil, "../acme", "acme:x"} {
		_, err := as(t, service.Addr, issuer.Token(t, map[string]any{"tenant": tenant, "scope": "runnel:admin"})).
			ListAgents(t.Context(), new(runnelv1.ListAgentsRequest))
		requireRefusal(t, err, codes.Unauthenticated, "UNAUTHENTICATED")
	}
}

func TestTenantsNameTheirOwnSessionsAndRequests(t *testing.T) {
	t.Parallel()
	service := apptest.Start(t,
		provider(t, obey)+keys("acme/run", "globex/run", "acme/run/bob")+"agents: {a: {model: test/m}}", app.Options{})
	var batches []string
	for _, tenant := range []string{"acme", "globex"} {
		c := as(t, service.Addr, tenant+"/run")
		for _, session := range []string{"", "same"} {
			run := c.Do(t, &request{
				Agent: "a", Input: "from " + tenant, User: "ann", SessionId: session, RequestId: "same",
			})
			require.Equal(t, "from "+tenant, run.GetOutput(), "the model saw nothing else")
		}
		batches = append(batches,
			submit(t, c, &runnelv1.BatchSpec{RequestId: "same", Run: &request{Agent: "a"}}, "hello").GetId())
	}
	require.NotEqual(t, batches[0], batches[1])

	// The session is Ann's, so a request for another user is refused, whichever credential makes it.
	acme := as(t, service.Addr, "acme/run")
	bob := as(t, service.Addr, "acme/run/bob")
	for _, user := range []string{"bob", ""} {
		_, err := acme.CreateRun(t.Context(), &request{Agent: "a", Input: "hello", SessionId: "same", User: user})
		requireRefusal(t, err, codes.PermissionDenied, "SESSION_OF_OTHER_USER")
	}
	_, err := bob.CreateRun(t.Context(), &request{Agent: "a", Input: "hello", SessionId: "same", User: "ann"})
	requireRefusal(t, err, codes.PermissionDenied, "OTHER_USER")
	_, err = bob.CreateRun(t.Context(), &request{Agent: "a", Input: "from acme", RequestId: "same"})
	require.Error(t, err, "Ann's request ID does not hand Bob her run")
}

func callInfoOf(t *testing.T, run *runnelv1.Run) (seen callInfo) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(requireState(t, succeeded, run).GetOutput()), &seen), run.GetOutput())
	return seen
}

func TestTenantsHaveTheirOwnConnections(t *testing.T) {
	t.Parallel()
	service := apptest.Start(t, provider(t, obey)+keys("acme/run", "globex/run")+fmt.Sprintf(`
mcp_servers:
  plain: {command: %[1]q, args: [mcp], lazy: true}
  named: {command: %[1]q, args: [mcp, "/data/${tenant}"], env: {CHILD_VALUE: "${tenant}"}, lazy: true}
  common: {command: %[1]q, args: [mcp], share_across_tenants: true}
  remote: {url: %[2]q, headers: {X-Tenant: "${tenant}"}}
agents:
  plain: {model: test/m, tools: [plain]}
  named: {model: test/m, tools: [named]}
  common: {model: test/m, tools: [common]}
  remote: {model: test/m, tools: [remote]}
`, self(t), serve(t, toolsHandler(nil))), app.Options{})
	whoami := func(tenant, server string) callInfo {
		seen := callInfoOf(t,
			as(t, service.Addr, tenant+"/run").
				Do(t, &request{Agent: server, Input: "call " + server + "__whoami", User: "ann"}))
		require.Equal(t, tenant, seen.Meta["dev.runnel/tenant"])
		require.Equal(t, "ann", seen.Meta["dev.runnel/user"])
		return seen
	}
	require.Equal(t, whoami("acme", "plain").Pid, whoami("acme", "plain").Pid)
	require.NotEqual(t, whoami("acme", "plain").Pid, whoami("globex", "plain").Pid)
	require.Equal(t, whoami("acme", "common").Pid, whoami("globex", "common").Pid)
	for _, tenant := range []string{"acme", "globex"} {
		named := whoami(tenant, "named")
		require.Equal(t, []string{"mcp", "/data/" + tenant}, named.Args)
		require.Equal(t, tenant, named.Variable)
		catalog, err := as(t, service.Addr, tenant+"/run").ListTools(t.Context(),
			&runnelv1.ListToolsRequest{Server: "named"})
		require.NoError(t, err)
		require.Equal(t, tenant, catalog.GetTools()[0].GetDescription())
		require.Equal(t, tenant, whoami(tenant, "remote").Header.Get("X-Tenant"))
	}
}

func TestTwoUsersAtOnceEachActAsThemselves(t *testing.T) {
	t.Parallel()
	var owners sync.Map // the user of each token
	var issued, arrived atomic.Int64
	tokens := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body struct{ User string }
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&body))
		token := fmt.Sprintf("user-token-%d-f81d4fae7dec", issued.Add(1))
		owners.Store("Bearer "+token, body.User)
		fmt.Fprintf(w, `{"access_token":%q}`, token)
	}))
	both := make(chan struct{})
	tools := serve(t, toolsHandler(func(ctx context.Context, seen callInfo) {
		if arrived.Add(1) == 2 {
			close(both)
		}
		select {
		case <-both:
		case <-ctx.Done():
		}
		seen.Meta["owner"], _ = owners.Load(seen.Header.Get("Authorization"))
	}))
	store := redistest.Start(t)
	service := apptest.Start(t, provider(t, obey)+keys("acme/run/ann", "acme/run/bob")+fmt.Sprintf(`
mcp_servers: {tools: {url: %q, user_token_url: %q, inject: {account: "${user}"}}}
agents: {a: {model: test/m, tools: [tools]}}
`, tools, tokens), app.Options{Redis: store.URL()})

	runs := map[string]string{}
	for _, user := range []string{"ann", "bob"} {
		runs[user] = as(t, service.Addr, "acme/run/"+user).Begin(t, &request{Agent: "a", Input: "call tools__whoami"})
	}
	for user, id := range runs {
		seen := callInfoOf(t, as(t, service.Addr, "acme/run/"+user).Wait(t, id))
		require.Equal(t, user, seen.Meta["owner"])
		require.Equal(t, user, seen.Arguments["account"])
		require.Equal(t, "Bearer [runnel:redacted]", seen.Header.Get("Authorization"))
	}
	require.NotContains(t, everWritten(t, store), "user-token-")
}

func TestARequestNarrowsAndNeverWidens(t *testing.T) {
	t.Parallel()
	script := func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		if c.Input() == "describe" {
			return modeltest.Say(c.Model + ": " + strings.Join(c.ToolNames(), " "))
		}
		return obey(ctx, c)
	}
	var calls atomic.Int64
	service := apptest.Start(t, provider(t, script)+fmt.Sprintf(`
mcp_servers: {tools: {url: %[1]q}, other: {url: %[1]q}}
agents:
  a: {model: test/m, models: [test/listed], tools: [tools__whoami, tools__flood],
      max_steps: 9, timeout: 10m, budget: {tokens: 5000}}
  careful: {model: test/m, tools: [tools], ask: [tools], on_ask: deny}
`, serve(t, toolsHandler(func(context.Context, callInfo) { calls.Add(1) }))), app.Options{})

	for want, r := range map[string]*request{
		"m: tools__flood tools__whoami":      {Tools: []string{"*"}},
		"listed: tools__flood tools__whoami": {Tools: []string{"tools"}, Model: "test/listed"},
		"m: tools__whoami":                   {Tools: []string{"tools__whoami"}},
		"m: tools__flood":                    {Tools: []string{"!tools__whoami"}},
	} {
		r.Agent = "a"
		r.Input = "describe"
		require.Equal(t, want, service.Do(t, r).GetOutput())
	}
	for _, r := range []*request{
		{Tools: []string{"other"}}, {Tools: []string{"tools__complain"}}, {Model: "test/unlisted"},
		{Variables: map[string]string{"model": "unlisted"}},
		{MaxSteps: 10}, {Timeout: durationpb.New(time.Hour)}, {Budget: &runnelv1.Budget{Tokens: 5001}},
		{CallerTools: []*runnelv1.CallerTool{{Name: "tools__whoami"}}},
	} {
		r.Agent = "a"
		r.Input = "describe"
		_, err := service.CreateRun(t.Context(), r)
		requireRefusal(t, err, codes.InvalidArgument, "INVALID_FIELD")
	}
	run := service.Do(t, &request{Agent: "a", Input: "call tools__flood tools__flood", MaxSteps: 1})
	require.Equal(t, runnelv1.EndReason_END_REASON_STEP_LIMIT, run.GetEndReason())

	// A model that calls a tool which it was not offered does not get it.
	requireState(t, succeeded,
		service.Do(t, &request{Agent: "a", Input: "call tools__whoami other__whoami", Tools: []string{"tools__flood"}}))
	requireState(t, succeeded, service.Do(t, &request{Agent: "careful", Input: "call tools__whoami"}))
	require.Zero(t, calls.Load())
}
