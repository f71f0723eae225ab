package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/config"
)

// serverInput is a server as the flags of `mcp add` describe it.
type serverInput struct {
	spec                                 config.ServerSpec
	args, env, headers, scopes           []string
	inject                               map[string]string
	authType                             *string
	timeout, tokenEnv, client, secretEnv string
	redirectURL                          string
}

func (m mcpFlags) add() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME [URL | -- COMMAND ARG...]",
		Short: "Add an MCP server, making the configuration if there is none",
		Long: `Add an MCP server, making the configuration if there is none.

A value may hold ${NAME}, which is read from the environment each time the file
is loaded. That keeps a secret out of the file.

With --scope user each end user has their own process, and ${user} in an argument
or in --env gives each their own files.`,
		Example: `  runnel mcp add files -- npx -y @modelcontextprotocol/server-filesystem "$PWD"
  runnel mcp add memory --transport stdio --command npx --args "-y,@modelcontextprotocol/server-memory"
  runnel mcp add memory --scope user --env 'MEMORY_FILE_PATH=/srv/memory/${user}.jsonl' -- mcp-server-memory
  runnel mcp add github --env GITHUB_TOKEN -- github-mcp-server stdio
  runnel mcp add support https://support.example.com/mcp --auth-env SUPPORT_TOKEN
  runnel mcp add notes https://notes.example.com/mcp && runnel mcp login notes`,
	}
	var in serverInput
	flags := cmd.Flags()
	transport := choiceFlag(cmd, "transport", "", "how to reach it, if its command or URL does not tell", "stdio",
		"http", "sse")
	flags.StringVar(&in.spec.Command, "command", "", "the `program` of a stdio server")
	flags.StringArrayVar(&in.args, "args", nil, "its `arguments`, separated by commas; after -- they may hold commas")
	flags.StringArrayVar(&in.env, "env", nil,
		"a variable for it, as `NAME=value`, or NAME to pass on yours; may be repeated")
	flags.StringVar(&in.spec.URL, "url", "", "the `address` of an HTTP server")
	flags.StringArrayVar(&in.headers, "header", nil, "a header for it, as `'Name: value'`; may be repeated")
	in.authType = choiceFlag(cmd, "auth-type", "", "how to authenticate, if the other flags do not tell", "bearer",
		"oauth", "sign-in")
	flags.StringVar(&in.spec.BearerToken, "auth-token", "", "a bearer `token`, which is written to the file")
	flags.StringVar(&in.tokenEnv, "auth-env", "", "the `variable` that holds the bearer token")
	flags.StringVar(&in.client, "oauth-client-id", "",
		"the `ID` of an OAuth client: for client credentials, or for --auth-type sign-in")
	flags.StringVar(&in.secretEnv, "oauth-client-secret-env", "", "the `variable` that holds that client's secret")
	flags.StringSliceVar(&in.scopes, "oauth-scopes", nil,
		"the `scopes` to ask for, separated by commas (default: the server's)")
	flags.StringVar(&in.redirectURL, "oauth-redirect-url", "",
		"the redirect `URL` that the client was registered with, for --auth-type sign-in")
	in.inject = pairsFlag(cmd, "inject", "a text argument that is set on every call and hidden from the model")
	flags.StringVar(&in.timeout, "timeout", "", "the longest `time` to connect: seconds, or such as 2m")
	scope := scopeFlag(cmd, "who shares a connection")
	flags.BoolVar(&in.spec.Lazy, "lazy", false, "connect on first use, not at start-up")
	flags.BoolVar(&in.spec.Optional, "optional", false, "while it is down, let runs go on without it")
	cmd.MarkFlagsMutuallyExclusive("auth-token", "auth-env", "oauth-client-id")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dash := cmd.ArgsLenAtDash()
		if dash < 0 {
			dash = len(args)
		}
		if dash == 0 {
			return usagef("NAME is missing")
		}
		in.spec.Transport, in.spec.Scope = *transport, *scope
		if err := cmp.Or(in.setTarget(args[1:dash], args[dash:], m.file()), in.setAuth(), in.setExtras()); err != nil {
			return exitWith(exitUsage, err)
		}
		if err := config.AddServer(*m.path, args[0], in.spec); err != nil {
			return suggestScopeFlag(err)
		}
		if flags.Changed("auth-token") && !strings.Contains(in.spec.BearerToken, "${") {
			notice("The token is now in %s; --auth-env would keep it out.", m.file())
		}
		return printOutcome(*m.asJSON, map[string][]string{"added": args[:1]}, "Added %s to %s", args[0], m.file())
	}
	return cmd
}

func scopeFlag(cmd *cobra.Command, usage string) *string {
	return choiceFlag(cmd, "scope", "", usage, "shared", "user", "session", "run")
}

func suggestScopeFlag(err error) error {
	if config.LacksScope(err) {
		return fmt.Errorf("%w\nChoose with --scope user, shared, session or run", err)
	}
	return err
}

func (in *serverInput) setTarget(urls, command []string, file string) error {
	spec := &in.spec
	for _, list := range in.args {
		if list != "" {
			spec.Args = append(spec.Args, strings.Split(list, ",")...)
		}
	}
	switch {
	case len(urls) > 1 || len(urls) == 1 && !strings.Contains(urls[0], "://") && !strings.HasPrefix(urls[0], "${"):
		return errors.New("after NAME comes a URL, or -- and a command")
	case len(urls) == 1 && spec.URL != "":
		return errors.New("the URL is given twice")
	case len(command) > 0 && (spec.Command != "" || spec.Args != nil):
		return errors.New("give --command and --args, or a command after --, not both")
	case len(command) > 0:
		spec.Command, spec.Args = command[0], command[1:]
	}
	spec.URL += strings.Join(urls, "")
	if (spec.URL == "") == (spec.Command == "") {
		return errors.New("give either a URL or a command")
	}
	// Paths on the command line start here, and those in the file start at the file.
	here, err := os.Getwd()
	if dir, _ := filepath.Abs(filepath.Dir(file)); spec.Command != "" && dir != here { // Abs fails only if Getwd does
		spec.Dir = here
		if strings.Contains(spec.Command, "/") && !strings.HasPrefix(spec.Command, "$") {
			spec.Command, err = filepath.Abs(spec.Command)
		}
	}
	return err
}

func variable(name string) string { return "${" + name + "}" }

func (in *serverInput) setAuth() error {
	if in.tokenEnv != "" {
		in.spec.BearerToken = variable(in.tokenEnv)
	}
	signIn := *in.authType == "sign-in"
	if signIn || *in.authType == "oauth" || in.client+in.secretEnv+in.redirectURL != "" || in.scopes != nil {
		in.spec.OAuth = &config.OAuthSpec{
			SignIn: signIn, ClientID: in.client, Scopes: in.scopes, RedirectURL: in.redirectURL,
		}
	}
	if in.secretEnv != "" {
		in.spec.OAuth.ClientSecret = variable(in.secretEnv)
	}
	switch {
	case *in.authType == "bearer" && in.spec.BearerToken == "":
		return errors.New("--auth-type bearer needs --auth-env or --auth-token")
	case in.spec.OAuth != nil && !signIn && (in.client == "" || in.secretEnv == ""):
		return errors.New("OAuth needs --oauth-client-id and --oauth-client-secret-env, or --auth-type sign-in")
	}
	return nil
}

// setExtras never repeats a value in an error, because it may be a secret.
func (in *serverInput) setExtras() (err error) {
	spec := &in.spec
	spec.Env, spec.Headers, spec.Inject = map[string]string{}, map[string]string{}, map[string]json.RawMessage{}
	for _, pair := range in.env {
		name, value, ok := strings.Cut(pair, "=")
		spec.Env[name] = value
		if !ok {
			spec.Env[name] = variable(name)
		}
	}
	for _, header := range in.headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return errors.New("write --header as 'Name: value'")
		}
		spec.Headers[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	for name, value := range in.inject {
		spec.Inject[name], _ = json.Marshal(value) // text always encodes
	}
	if in.timeout != "" {
		if _, err := strconv.Atoi(in.timeout); err == nil {
			in.timeout += "s"
		}
		spec.ConnectTimeout, err = time.ParseDuration(in.timeout)
		if err != nil {
			return fmt.Errorf("--timeout: %w", err)
		}
	}
	return nil
}
