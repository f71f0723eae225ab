package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/cli/terminal"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/fleet/signin"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// otherStoresHint is for a user who has changed the sign-ins of this machine, and may have meant a service's.
const otherStoresHint = "A service with --redis URL or --data-dir keeps its own sign-ins: add --server."

// signInSteps are the calls that make and remove a sign-in. They are carried out in this process, or by the
// workers of the server that --server names.
type signInSteps interface {
	Begin(context.Context, *runnelv1.BeginSignInRequest) (*runnelv1.BeginSignInResponse, error)
	Finish(context.Context, *runnelv1.FinishSignInRequest) (*runnelv1.FinishSignInResponse, error)
	SignOut(context.Context, *runnelv1.SignOutRequest) (*runnelv1.SignOutResponse, error)
}

// remoteSteps are the signInSteps of a server.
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

// withSignInSteps calls do with the steps for the MCP server of that name, and then closes what they used.
func (m mcpCommands) withSignInSteps(name string, do func(signInSteps) error) error {
	if m.namedServer() != "" {
		c, err := m.connect()
		if err != nil {
			return err
		}
		defer c.Close()
		return do(remoteSteps{c})
	}

	cfg, err := m.loadConfig(*m.configPath, config.NeedNone)
	if err != nil {
		return err
	}
	// A failure here is left for the steps to report: signing out works even if the server has left the file.
	var servers []mcppool.Server
	if server, err := cfg.Server(name); err == nil {
		servers = append(servers, server)
	}
	redactor := secret.New(cfg.Secrets()...)
	pool, err := newLocalPool(cfg, redactor, servers...)
	if err != nil {
		return err
	}
	defer pool.Close()
	return do(app.SignInSteps(pool, func() *config.Config { return cfg }, redactor))
}

func tenantFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("tenant", "", "the `name` of the tenant whose sign-in it is (default \"default\")")
}

func (m mcpCommands) login() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "login NAME",
		Short: "Sign in to an MCP server through a browser",
		Long: `Sign in to an MCP server through a browser. The tenant's runs then act as you, and a
running service needs no restart. Without a browser on this machine, open the address
anywhere, and paste the one that the browser ends up at.

The sign-in is kept, encrypted, in .runnel beside the configuration. It serves
runnel run, runnel check and runnel serve. For a service with --redis URL or
--data-dir, name that service with --server or RUNNEL_SERVER. The workers of a
service with --redis URL need the same ` + signin.KeyVariable + `.`,
		Example: `  runnel mcp login notes
  runnel mcp login notes --tenant acme --server runnel.example.com:7070 --tls`,
		ValidArgsFunction: m.completeServers,
	}
	tenant := tenantFlag(cmd)
	port := cmd.Flags().Uint16("port", 0,
		"the `port` on 127.0.0.1 that the browser comes back to (default: any free one)")
	noBrowser := cmd.Flags().Bool("no-browser", false, "only print the address")
	m.serverFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return m.withSignInSteps(args[0], func(steps signInSteps) error {
			attempt := loginAttempt{
				inv:         m.invocation,
				steps:       steps,
				server:      args[0],
				tenant:      *tenant,
				port:        *port,
				openBrowser: m.stderr.IsTerminal() && !*noBrowser,
			}
			reply, err := attempt.run(cmd.Context())
			if err != nil {
				return fmt.Errorf("sign in to %s: %w", args[0], err)
			}
			for _, warning := range reply.GetWarnings() {
				m.notice("%s", warning)
			}
			if m.namedServer() == "" {
				m.stderr.Paint(terminal.Dim, "It is kept in %s. %s\n", config.DataDir(*m.configPath), otherStoresHint)
			}
			tools := counted(reply.GetToolCount(), "tool")
			return m.printOutcome(*m.asJSON, reply, "Signed in to %s: %s", args[0], tools)
		})
	}
	return cmd
}

// loginAttempt takes a person through one sign-in.
type loginAttempt struct {
	inv            *invocation
	steps          signInSteps
	server, tenant string
	port           uint16
	openBrowser    bool
}

func (l loginAttempt) run(ctx context.Context) (*runnelv1.FinishSignInResponse, error) {
	inbox, err := newRedirectInbox(l.port, l.inv.notice)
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
	if err := inbox.expect(address, l.inv.process.Stdin); err != nil {
		return nil, err
	}

	l.inv.stderr.Printf("Sign in at this address:\n\n%s\n\n", address)
	l.inv.stderr.Printf("If the browser is on another machine, it ends at a page that does not load. " +
		"Paste that page's address here.\n")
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

func (m mcpCommands) logout() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logout NAME",
		Short: "Delete and revoke the sign-in to an MCP server",
		Example: `  runnel mcp logout notes
  runnel mcp logout notes --tenant acme --server runnel.example.com:7070 --tls`,
		ValidArgsFunction: m.completeServers,
	}
	tenant := tenantFlag(cmd)
	m.serverFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return m.withSignInSteps(args[0], func(steps signInSteps) error {
			reply, err := steps.SignOut(cmd.Context(), &runnelv1.SignOutRequest{Server: args[0], Tenant: *tenant})
			if err != nil {
				return err
			}
			for _, warning := range reply.GetWarnings() {
				m.notice("%s", warning)
			}
			if reply.GetFound() {
				return m.printOutcome(*m.asJSON, reply, "Signed out of %s", args[0])
			}
			if m.namedServer() == "" {
				m.notice(otherStoresHint)
			}
			return m.printOutcome(*m.asJSON, reply, "There was no sign-in to %s", args[0])
		})
	}
	return cmd
}
