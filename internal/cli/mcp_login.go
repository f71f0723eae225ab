package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/fleet/signin"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const otherStores = "A service with --redis URL or --data-dir keeps its own sign-ins: add --server."

// signInSteps are taken by this process, or by the workers of a named server.
type signInSteps interface {
	Begin(context.Context, *runnelv1.BeginSignInRequest) (*runnelv1.BeginSignInResponse, error)
	Finish(context.Context, *runnelv1.FinishSignInRequest) (*runnelv1.FinishSignInResponse, error)
	SignOut(context.Context, *runnelv1.SignOutRequest) (*runnelv1.SignOutResponse, error)
}

type remoteSteps struct{ catalog runnelv1.CatalogServiceClient }

func (r remoteSteps) Begin(
	ctx context.Context, request *runnelv1.BeginSignInRequest,
) (*runnelv1.BeginSignInResponse, error) {
	return r.catalog.BeginSignIn(ctx, request)
}

func (r remoteSteps) Finish(
	ctx context.Context, request *runnelv1.FinishSignInRequest,
) (*runnelv1.FinishSignInResponse, error) {
	return r.catalog.FinishSignIn(ctx, request)
}

func (r remoteSteps) SignOut(ctx context.Context, request *runnelv1.SignOutRequest) (*runnelv1.SignOutResponse, error) {
	return r.catalog.SignOut(ctx, request)
}

func (m mcpFlags) withSignInSteps(name string, do func(signInSteps) error) error {
	if namedServer() != "" {
		c, err := connect()
		if err != nil {
			return err
		}
		defer c.Close()
		return do(remoteSteps{c})
	}

	cfg, err := config.Load(*m.path, config.Options{Needs: config.NeedNone})
	if err != nil {
		return err
	}
	var servers []mcppool.Server
	if server, err := cfg.Server(name); err == nil { // A step that needs the server says what is wrong.
		servers = append(servers, server)
	}
	redactor := secret.New(cfg.Secrets()...)
	pool, err := localPool(cfg, redactor, servers...)
	if err != nil {
		return err
	}
	defer pool.Close()
	return do(app.SignInSteps(pool, func() *config.Config { return cfg }, redactor))
}

func tenantFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("tenant", "", "the `name` of the tenant whose sign-in it is (default \"default\")")
}

func (m mcpFlags) login() *cobra.Command {
	cmd := &cobra.Command{
		Use: "login NAME", Short: "Sign in to an MCP server through a browser",
		Long: `Sign in to an MCP server through a browser. The tenant's runs then act as you, and a
running service needs no restart. Without a browser on this machine, open the address
anywhere, and paste the one that the browser ends up at.

The sign-in is kept, encrypted, in .runnel beside the configuration. It serves
runnel run, runnel check and runnel serve. For a service with --redis URL or
--data-dir, name that service with --server or RUNNEL_SERVER. The workers of a
service with --redis URL need the same ` + signin.KeyVariable + `.`,
		Example: `  runnel mcp login notes
  runnel mcp login notes --tenant acme --server runnel.example.com:7070 --tls`,
		ValidArgsFunction: completeServers,
	}
	tenant := tenantFlag(cmd)
	port := cmd.Flags().Uint16("port", 0,
		"the `port` on 127.0.0.1 that the browser comes back to (default: any free one)")
	noBrowser := cmd.Flags().Bool("no-browser", false, "only print the address")
	serverFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return m.withSignInSteps(args[0], func(steps signInSteps) error {
			attempt := login{
				steps:       steps,
				server:      args[0],
				tenant:      *tenant,
				port:        *port,
				openBrowser: stderr.Terminal && !*noBrowser,
			}
			reply, err := attempt.run(cmd.Context())
			if err != nil {
				return fmt.Errorf("sign in to %s: %w", args[0], err)
			}
			for _, warning := range reply.GetWarnings() {
				notice("%s", warning)
			}
			if namedServer() == "" {
				stderr.Paint(dim, "It is kept in %s. %s\n", config.DataDir(*m.path), otherStores)
			}
			return printOutcome(*m.asJSON, reply, "Signed in to %s: %s",
				args[0], counted(int(reply.GetToolCount()), "tool"))
		})
	}
	return cmd
}

// login is one run of `mcp login`.
type login struct {
	steps          signInSteps
	server, tenant string
	port           uint16
	openBrowser    bool
}

func (l login) run(ctx context.Context) (*runnelv1.FinishSignInResponse, error) {
	inbox, err := newRedirectInbox(l.port)
	if err != nil {
		return nil, err
	}
	defer inbox.close()
	begun, err := l.steps.Begin(ctx, &runnelv1.BeginSignInRequest{
		Server: l.server,
		Tenant: l.tenant,
		Port:   int32(inbox.port()),
	})
	if err != nil {
		return nil, err
	}
	address := begun.GetAuthorizationUrl()
	if err := inbox.expect(address, os.Stdin); err != nil {
		return nil, err
	}

	stderr.Printf("Sign in at this address:\n\n%s\n\n", address)
	stderr.Printf(
		"If the browser is on another machine, it ends at a page that does not load. Paste that page's address here.\n")
	if l.openBrowser {
		openInBrowser(address)
	}
	redirectedTo, err := inbox.await(ctx)
	if err != nil {
		return nil, err
	}
	return l.steps.Finish(ctx, &runnelv1.FinishSignInRequest{
		Server:       l.server,
		Tenant:       l.tenant,
		RedirectedTo: redirectedTo,
	})
}

func (m mcpFlags) logout() *cobra.Command {
	cmd := &cobra.Command{
		Use: "logout NAME", Short: "Delete and revoke the sign-in to an MCP server",
		Example: `  runnel mcp logout notes
  runnel mcp logout notes --tenant acme --server runnel.example.com:7070 --tls`,
		ValidArgsFunction: completeServers,
	}
	tenant := tenantFlag(cmd)
	serverFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return m.withSignInSteps(args[0], func(steps signInSteps) error {
			reply, err := steps.SignOut(cmd.Context(), &runnelv1.SignOutRequest{Server: args[0], Tenant: *tenant})
			if err != nil {
				return err
			}
			for _, warning := range reply.GetWarnings() {
				notice("%s", warning)
			}
			switch {
			case reply.GetFound():
				return printOutcome(*m.asJSON, reply, "Signed out of %s", args[0])
			case namedServer() == "":
				notice(otherStores)
			}
			return printOutcome(*m.asJSON, reply, "There was no sign-in to %s", args[0])
		})
	}
	return cmd
}
