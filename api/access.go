package api

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/runnel-dev/runnel/internal/config"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Identity is who is calling.
type Identity struct {
	Name   string // of the credential; recorded with its decisions
	Tenant string
	User   string // if set, the caller acts for this end user and sees no one else's runs
	Scopes []string
}

// Local is the caller of a frontend without authentication.
var Local = &Identity{Name: "local", Tenant: config.DefaultTenant, Scopes: []string{config.ScopeAdmin}}

// Authenticator identifies a caller from its gRPC metadata and peer. Its errors are shown to the
// caller, as UNAUTHENTICATED unless they are statuses.
type Authenticator interface {
	Authenticate(context.Context) (*Identity, error)
	// Track takes the context of a call that Authenticate accepted. The function that it returns says
	// whom the credential names now, or why it is no longer good. One goroutine calls it every second
	// for every open stream, so it must be cheap and never wait for the network.
	Track(context.Context) func() (*Identity, error)
}

// has reports whether the caller has one of the scopes. admin includes all.
func (i *Identity) has(scopes ...string) bool {
	return slices.ContainsFunc(i.Scopes, func(scope string) bool {
		return scope == config.ScopeAdmin || slices.Contains(scopes, scope)
	})
}

// operates reports whether the caller runs the service itself, and may see what all tenants share.
func (i *Identity) operates() bool { return i.Tenant == config.DefaultTenant && i.has() }

// sees reports whether the caller may know of what belongs to an end user of its tenant.
func (i *Identity) sees(user string) bool { return i.User == "" || i.User == user }

var (
	run    = []string{config.ScopeRun}
	read   = []string{config.ScopeRead}
	admin  = []string{config.ScopeAdmin}
	follow = []string{config.ScopeRun, config.ScopeRead} // whoever starts a run must be able to resume its stream
)

// scopes says what each method needs: any one of the scopes listed. A method that is missing here
// is refused.
var scopes = map[string][]string{
	runnelv1.RunService_CreateRun_FullMethodName:       run,
	runnelv1.RunService_StreamRun_FullMethodName:       run,
	runnelv1.RunService_WatchRun_FullMethodName:        follow,
	runnelv1.RunService_GetRun_FullMethodName:          follow,
	runnelv1.RunService_WaitRun_FullMethodName:         follow,
	runnelv1.RunService_ReadToolResult_FullMethodName:  follow,
	runnelv1.RunService_CancelRun_FullMethodName:       run,
	runnelv1.RunService_RetryRun_FullMethodName:        run,
	runnelv1.RunService_UpdateRunBudget_FullMethodName: run,
	// The question decides which.
	runnelv1.RunService_ResolveToolCall_FullMethodName: {config.ScopeRun, config.ScopeApprove},
	runnelv1.RunService_ListRuns_FullMethodName:        read,
	runnelv1.RunService_DeleteRun_FullMethodName:       admin,

	runnelv1.SessionService_GetSession_FullMethodName:    read,
	runnelv1.SessionService_ListSessions_FullMethodName:  read,
	runnelv1.SessionService_ListMessages_FullMethodName:  read,
	runnelv1.SessionService_DeleteSession_FullMethodName: admin,

	runnelv1.BatchService_CreateBatch_FullMethodName:        run,
	runnelv1.BatchService_GetBatch_FullMethodName:           follow,
	runnelv1.BatchService_WatchBatch_FullMethodName:         follow,
	runnelv1.BatchService_StreamBatchResults_FullMethodName: follow,
	runnelv1.BatchService_UpdateBatch_FullMethodName:        run,
	runnelv1.BatchService_RetryBatch_FullMethodName:         run,
	runnelv1.BatchService_CancelBatch_FullMethodName:        run,
	runnelv1.BatchService_ListBatches_FullMethodName:        read,
	runnelv1.BatchService_DeleteBatch_FullMethodName:        admin,

	runnelv1.CatalogService_ListAgents_FullMethodName:      follow,
	runnelv1.CatalogService_ListTools_FullMethodName:       follow,
	runnelv1.CatalogService_ListWorkers_FullMethodName:     admin,
	runnelv1.CatalogService_ReconnectServer_FullMethodName: admin,
	runnelv1.CatalogService_BeginSignIn_FullMethodName:     admin,
	runnelv1.CatalogService_FinishSignIn_FullMethodName:    admin,
	runnelv1.CatalogService_SignOut_FullMethodName:         admin,
}

// admit returns who is calling, if they may. Health and reflection are open to all, and have no caller.
func (s *Server) admit(ctx context.Context, method string) (*Identity, error) {
	if strings.HasPrefix(method, "/grpc.health.") || strings.HasPrefix(method, "/grpc.reflection.") {
		return nil, nil
	}
	who := Local
	if s.opts.Authenticator != nil {
		var err error
		who, err = s.opts.Authenticator.Authenticate(ctx)
		if isStatus(err) {
			return nil, err
		} else if err != nil {
			return nil, refuse(codes.Unauthenticated, "UNAUTHENTICATED", "%v", err)
		}
	}
	// The tenant becomes part of keys and paths, and an empty one means "any" to the queue.
	if !config.ValidName(who.Tenant) || checkName("user", who.User) != nil {
		return nil, refuse(codes.Unauthenticated, "UNAUTHENTICATED", "the credential names no valid tenant and user")
	}
	if needed := scopes[method]; needed == nil || !who.has(needed...) {
		return nil, lacksScope(needed...)
	}
	return who, nil
}

func lacksScope(scopes ...string) *refusal {
	return refuse(codes.PermissionDenied, "SCOPE_MISSING", "the credential needs the scope %s",
		strings.Join(scopes, " or "))
}

type identityKey struct{}

func caller(ctx context.Context) *Identity { return ctx.Value(identityKey{}).(*Identity) }
