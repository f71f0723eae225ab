package signin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/fleet/peers"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// tryTimeout bounds the first connection with a new sign-in.
const tryTimeout = 15 * time.Second

// Steps are the operator's requests about sign-ins. A worker carries them out for the API, and the
// command line does so itself when it talks to no service. What they return is redacted.
type Steps struct {
	Pool     *mcppool.Pool
	Redactor *secret.Redactor
	// Server returns the settings of an MCP server that are in force.
	Server func(name string) (mcppool.Server, error)
	// CheckTenant says why a tenant cannot have a sign-in. An empty name is the default tenant.
	CheckTenant func(name string) error
}

// Serve has this process take the steps that frontends send it.
func (s Steps) Serve(p *peers.Peers) {
	peers.BeginSignIn.Handle(p, s.Begin)
	peers.FinishSignIn.Handle(p, s.Finish)
	peers.SignOut.Handle(p, s.SignOut)
	peers.RecheckSignIn.Handle(p, func(ctx context.Context, account peers.Account) (struct{}, error) {
		return struct{}{}, s.Recheck(ctx, account.Server, account.Tenant)
	})
}

// Begin starts a sign-in.
func (s Steps) Begin(ctx context.Context, request *runnelv1.BeginSignInRequest) (*runnelv1.BeginSignInResponse, error) {
	if err := s.check(request.GetServer(), request.GetTenant()); err != nil {
		return nil, err
	}
	redirectURL := fmt.Sprintf("http://127.0.0.1:%d/callback", request.GetPort())
	address, err := s.Pool.BeginSignIn(ctx, request.GetServer(), request.GetTenant(), redirectURL)
	if err != nil {
		return nil, s.redacted(err)
	}
	// The address is for the operator's browser, and would not work with its client ID masked.
	return &runnelv1.BeginSignInResponse{AuthorizationUrl: address}, nil
}

// check refuses what would store a sign-in that no run uses, or that more tenants use than was meant.
func (s Steps) check(name, tenant string) error {
	server, err := s.Server(name)
	switch {
	case err != nil:
		return err
	case server.OAuth != nil && server.OAuth.StoredSignIn == nil:
		return fmt.Errorf("MCP server %q uses client credentials: set its oauth.sign_in to have a person sign in", name)
	case server.ShareAcrossTenants && tenant != "":
		return fmt.Errorf("MCP server %q has share_across_tenants, so its sign-in serves all tenants: name none", name)
	case !server.ShareAcrossTenants:
		return s.CheckTenant(tenant)
	}
	return nil
}

// Finish stores a sign-in, and tries it.
func (s Steps) Finish(
	ctx context.Context, request *runnelv1.FinishSignInRequest,
) (*runnelv1.FinishSignInResponse, error) {
	server, tenant := request.GetServer(), request.GetTenant()
	if err := s.check(server, tenant); err != nil {
		return nil, err
	}
	ends, err := s.Pool.FinishSignIn(ctx, server, tenant, request.GetRedirectedTo())
	if err != nil {
		return nil, s.redacted(err)
	}
	reply := new(runnelv1.FinishSignInResponse)
	if !ends.IsZero() {
		warning := "the authorization server gave no refresh token, so the sign-in ends at " + ends.Format(time.RFC3339)
		reply.Warnings = append(reply.Warnings, warning)
	}

	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	// A tenant's users share its sign-in, so any name will do for a server that needs a user.
	catalog, err := s.Pool.Probe(ctx, server, mcppool.Caller{Tenant: tenant, User: "operator"})
	if err != nil {
		reply.Warnings = append(reply.Warnings,
			"the sign-in is stored, but connecting with it failed: "+s.Redactor.String(err.Error()))
		return reply, nil
	}
	reply.ToolCount = int32(len(catalog.Tools))
	return reply, nil
}

// SignOut removes a sign-in, even if the configuration no longer has its server or its tenant.
func (s Steps) SignOut(ctx context.Context, request *runnelv1.SignOutRequest) (*runnelv1.SignOutResponse, error) {
	out, err := s.Pool.SignOut(ctx, request.GetServer(), request.GetTenant())
	if err != nil {
		return nil, s.redacted(err)
	}
	reply := &runnelv1.SignOutResponse{Found: out.Found}
	if out.NotRevoked != nil {
		reply.Warnings = append(reply.Warnings,
			"the tokens are deleted, but not revoked: "+s.Redactor.String(out.NotRevoked.Error()))
	}
	return reply, nil
}

// Recheck has the pool take up what another process has stored, and returns why it cannot.
func (s Steps) Recheck(ctx context.Context, server, tenant string) error {
	if settings, err := s.Server(server); err != nil || !settings.TakesStoredSignIn() {
		return nil // This process has no use for the sign-in.
	}
	if err := s.Pool.RecheckSignIn(ctx, server, tenant); err != nil {
		return s.redacted(err)
	}
	return nil
}

func (s Steps) redacted(err error) error { return errors.New(s.Redactor.String(err.Error())) }
