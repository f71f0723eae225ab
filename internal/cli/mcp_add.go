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

func (m mcpCommands) add() *cobra.Command {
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
	flags := addServerSpecFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dash := cmd.ArgsLenAtDash()
		if dash < 0 {
			dash = len(args)
		}
		if dash == 0 {
			return usagef("NAME is missing")
		}
		name := args[0]
		spec, err := flags.buildSpec(args[1:dash], args[dash:], m.configName())
		if err != nil {
			return exitWith(exitUsage, err)
		}
		if err := config.AddServer(*m.configPath, name, spec); err != nil {
			return suggestScopeFlag(err)
		}
		if cmd.Flags().Changed("auth-token") && !strings.Contains(spec.BearerToken, "${") {
			m.notice("The token is now in %s; --auth-env would keep it out.", m.configName())
		}
		outcome := map[string][]string{"added": {name}}
		return m.printOutcome(*m.asJSON, outcome, "Added %s to %s", name, m.configName())
	}
	return cmd
}

func scopeFlag(cmd *cobra.Command, usage string) *string {
	return choiceFlag(cmd, "scope", "", usage, "shared", "user", "session", "run")
}

// suggestScopeFlag adds the remedy to the error of an edit that was refused for the lack of a scope.
func suggestScopeFlag(err error) error {
	if config.LacksScope(err) {
		return fmt.Errorf("%w\nChoose with --scope user, shared, session or run", err)
	}
	return err
}

// serverSpecFlags are the flags of `mcp add` that describe the server.
// Their errors never repeat the value of a variable or a header, because it may be a secret.
type serverSpecFlags struct {
	spec config.ServerSpec // the flags that need no conversion write straight into it

	transport, scope, authType *string
	args, env, headers         []string
	inject                     map[string]string
	timeout                    string

	tokenVariable        string
	clientID             string
	clientSecretVariable string
	oauthScopes          []string
	redirectURL          string
}

func addServerSpecFlags(cmd *cobra.Command) *serverSpecFlags {
	f := new(serverSpecFlags)
	flags := cmd.Flags()
	f.transport = choiceFlag(cmd, "transport", "", "how to reach it, if its command or URL does not tell",
		"stdio", "http", "sse")
	flags.StringVar(&f.spec.Command, "command", "", "the `program` of a stdio server")
	flags.StringArrayVar(&f.args, "args", nil, "its `arguments`, separated by commas; after -- they may hold commas")
	flags.StringArrayVar(&f.env, "env", nil,
		"a variable for it, as `NAME=value`, or NAME to pass on yours; may be repeated")
	flags.StringVar(&f.spec.URL, "url", "", "the `address` of an HTTP server")
	flags.StringArrayVar(&f.headers, "header", nil, "a header for it, as `'Name: value'`; may be repeated")

	f.authType = choiceFlag(cmd, "auth-type", "", "how to authenticate, if the other flags do not tell",
		"bearer", "oauth", "sign-in")
	flags.StringVar(&f.spec.BearerToken, "auth-token", "", "a bearer `token`, which is written to the file")
	flags.StringVar(&f.tokenVariable, "auth-env", "", "the `variable` that holds the bearer token")
	flags.StringVar(&f.clientID, "oauth-client-id", "",
		"the `ID` of an OAuth client: for client credentials, or for --auth-type sign-in")
	flags.StringVar(&f.clientSecretVariable, "oauth-client-secret-env", "",
		"the `variable` that holds that client's secret")
	flags.StringSliceVar(&f.oauthScopes, "oauth-scopes", nil,
		"the `scopes` to ask for, separated by commas (default: the server's)")
	flags.StringVar(&f.redirectURL, "oauth-redirect-url", "",
		"the redirect `URL` that the client was registered with, for --auth-type sign-in")
	cmd.MarkFlagsMutuallyExclusive("auth-token", "auth-env", "oauth-client-id")

	f.inject = pairsFlag(cmd, "inject", "a text argument that is set on every call and hidden from the model")
	flags.StringVar(&f.timeout, "timeout", "", "the longest `time` to connect: seconds, or such as 2m")
	f.scope = scopeFlag(cmd, "who shares a connection")
	flags.BoolVar(&f.spec.Lazy, "lazy", false, "connect on first use, not at start-up")
	flags.BoolVar(&f.spec.Optional, "optional", false, "while it is down, let runs go on without it")
	return f
}

// buildSpec returns the entry for the configuration file. urls are the arguments between NAME and --, and command
// is those after --.
func (f *serverSpecFlags) buildSpec(urls, command []string, configFile string) (config.ServerSpec, error) {
	f.spec.Transport = *f.transport
	f.spec.Scope = *f.scope
	if err := f.setTarget(urls, command); err != nil {
		return config.ServerSpec{}, err
	}
	err := cmp.Or(f.keepWorkingDir(configFile), f.setAuth(), f.setHeaders(), f.setTimeout())
	f.setEnv()
	f.setInject()
	return f.spec, err
}

// setTarget sets the URL or the command, each of which can be given as a flag or as arguments.
func (f *serverSpecFlags) setTarget(urls, command []string) error {
	spec := &f.spec
	for _, list := range f.args {
		if list != "" {
			spec.Args = append(spec.Args, strings.Split(list, ",")...)
		}
	}
	switch {
	case len(urls) > 1 || len(urls) == 1 && !looksLikeURL(urls[0]):
		return errors.New("after NAME comes a URL, or -- and a command")
	case len(urls) == 1 && spec.URL != "":
		return errors.New("the URL is given twice")
	case len(command) > 0 && (spec.Command != "" || spec.Args != nil):
		return errors.New("give --command and --args, or a command after --, not both")
	}
	if len(command) > 0 {
		spec.Command = command[0]
		spec.Args = command[1:]
	}
	if len(urls) > 0 {
		spec.URL = urls[0]
	}
	if (spec.URL == "") == (spec.Command == "") {
		return errors.New("give either a URL or a command")
	}
	return nil
}

func looksLikeURL(arg string) bool {
	return strings.Contains(arg, "://") || strings.HasPrefix(arg, "${")
}

// keepWorkingDir makes a command's relative paths mean what they meant on the command line. In the configuration
// they would be relative to the file's folder, which need not be the working directory.
func (f *serverSpecFlags) keepWorkingDir(configFile string) error {
	here, err := os.Getwd()
	if err != nil {
		return err
	}
	configDir, err := filepath.Abs(filepath.Dir(configFile))
	if err != nil {
		return err
	}
	spec := &f.spec
	if spec.Command == "" || configDir == here {
		return nil
	}
	spec.Dir = here
	if strings.Contains(spec.Command, "/") && !strings.HasPrefix(spec.Command, "$") {
		spec.Command, err = filepath.Abs(spec.Command)
	}
	return err
}

// variableReference returns the text by which the configuration reads an environment variable.
func variableReference(name string) string { return "${" + name + "}" }

func (f *serverSpecFlags) setAuth() error {
	if f.tokenVariable != "" {
		f.spec.BearerToken = variableReference(f.tokenVariable)
	}
	if *f.authType == "bearer" && f.spec.BearerToken == "" {
		return errors.New("--auth-type bearer needs --auth-env or --auth-token")
	}

	signIn := *f.authType == "sign-in"
	hasOAuthFlag := f.clientID != "" || f.clientSecretVariable != "" || f.redirectURL != "" || f.oauthScopes != nil
	if !signIn && *f.authType != "oauth" && !hasOAuthFlag {
		return nil
	}
	if !signIn && (f.clientID == "" || f.clientSecretVariable == "") {
		return errors.New("OAuth needs --oauth-client-id and --oauth-client-secret-env, or --auth-type sign-in")
	}
	oauth := &config.OAuthSpec{SignIn: signIn, ClientID: f.clientID, Scopes: f.oauthScopes, RedirectURL: f.redirectURL}
	if f.clientSecretVariable != "" {
		oauth.ClientSecret = variableReference(f.clientSecretVariable)
	}
	f.spec.OAuth = oauth
	return nil
}

func (f *serverSpecFlags) setEnv() {
	f.spec.Env = map[string]string{}
	for _, pair := range f.env {
		name, value, hasValue := strings.Cut(pair, "=")
		if !hasValue {
			value = variableReference(name)
		}
		f.spec.Env[name] = value
	}
}

func (f *serverSpecFlags) setHeaders() error {
	f.spec.Headers = map[string]string{}
	for _, header := range f.headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return errors.New("write --header as 'Name: value'")
		}
		f.spec.Headers[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return nil
}

func (f *serverSpecFlags) setInject() {
	f.spec.Inject = map[string]json.RawMessage{}
	for name, value := range f.inject {
		f.spec.Inject[name], _ = json.Marshal(value) // a string always encodes
	}
}

func (f *serverSpecFlags) setTimeout() error {
	if f.timeout == "" {
		return nil
	}
	text := f.timeout
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	timeout, err := time.ParseDuration(text)
	if err != nil {
		return fmt.Errorf("--timeout: %w", err)
	}
	f.spec.ConnectTimeout = timeout
	return nil
}
