package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The tests of this package need no server. Those that do are in e2e.

// shell runs command lines with the variables and the standard input that a test gives it, and no others.
type shell struct {
	env   map[string]string
	stdin string
}

type result struct {
	code           int
	stdout, stderr string
}

func (s shell) process(stdout, stderr io.Writer, args ...string) Process {
	lookupEnv := func(name string) (string, bool) {
		value, set := s.env[name]
		return value, set
	}
	return Process{
		Args:      args,
		Stdin:     strings.NewReader(s.stdin),
		Stdout:    stdout,
		Stderr:    stderr,
		LookupEnv: lookupEnv,
		Version:   "1.2.3",
		ForceStop: context.Background(),
	}
}

func (s shell) run(t *testing.T, args ...string) result {
	var stdout, stderr strings.Builder
	code := Run(t.Context(), s.process(&stdout, &stderr, args...))
	return result{code, stdout.String(), stderr.String()}
}

// succeed runs a command line that must succeed, and returns its standard output.
func (s shell) succeed(t *testing.T, args ...string) string {
	t.Helper()
	got := s.run(t, args...)
	require.Zero(t, got.code, got.stderr)
	return got.stdout
}

// invocation returns one whose methods a test can call, and what it has printed so far.
func (s shell) invocation() (inv *invocation, stdout, stderr *strings.Builder) {
	stdout = new(strings.Builder)
	stderr = new(strings.Builder)
	return newInvocation(s.process(stdout, stderr)), stdout, stderr
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

func readWholeFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func TestMistakesInTheCommandLine(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, want := range map[string]string{
		"rnus":                                `unknown command "rnus"`,
		"runs lst":                            `unknown command "lst" (did you mean "list"?)`,
		"runs get":                            "RUN is missing",
		"runs cancel":                         "RUN is missing",
		"runs result r":                       "CALL is missing",
		"runs approve r c extra":              `unexpected argument "extra"`,
		"runs approve r c --all":              "give CALL or --all, not both",
		"runs budget r":                       "[tokens usd] is required",
		"runs list --nope":                    "unknown flag: --nope",
		"runs list --state gone":              "choose among queued, running",
		"runs list --user=":                   "--user cannot be empty",
		"runs list --label a":                 "write it as KEY=VALUE",
		"runs list --label a=1 --label a=2":   "a is given twice",
		"runs list --server http://x":         "must be host:port",
		"runs list --tls-cert c.pem":          "give --tls-cert and --tls-key together",
		"run":                                 "there is no prompt",
		"run --tools= hi":                     "--tools cannot be empty",
		"run --chain c.json --detach hi":      "--chain is for runs without a server",
		"run --detach --provider openai hi":   "--provider needs --model",
		"check --offline --models":            "--offline cannot go with",
		"check --model-timeout 0":             "must be more than 0",
		"serve --redis memory --data-dir d":   "--data-dir is for the private Redis",
		"keys create a/b":                     "a key's name must be",
		"batch submit f.csv":                  "[agent dry-run] is required",
		"batch submit f --dry-run --limit=-1": "must not be negative",
		"batch watch b --json --out -":        "would both write to standard output",
		"batch results b --out r.ods":         "cannot end in .ods",
		"mcp add -- x":                        "NAME is missing",
		"mcp add a":                           "give either a URL or a command",
		"mcp add a npx":                       "after NAME comes a URL",
		"mcp add a --command x -- y":          "not both",
		"mcp add a --header hunter2 -- x":     "write --header as 'Name: value'\n",
		"mcp add a --auth-type bearer -- x":   "needs --auth-env or --auth-token",
		"mcp add a --oauth-client-id i -- x":  "OAuth needs",
		"mcp add a --timeout soon -- x":       "--timeout: ",
	} {
		got := shell{}.run(t, strings.Fields(line)...)
		require.Equal(t, exitUsage, got.code, "%s: %s", line, got.stderr)
		require.Contains(t, got.stderr, want, line)
		require.Regexp(t, "\nSee `runnel.* --help`.\n$", got.stderr, line)
		require.Empty(t, got.stdout, line)
	}
	require.NoFileExists(t, "runnel.yaml")
}

func TestHelpGoesToStdoutUnlessItsTopicIsUnknown(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{nil, {"--help"}, {"runs"}, {"help", "batch", "submit"}} {
		got := shell{}.run(t, args...)
		require.Contains(t, got.stdout, "Usage:", args)
		require.Equal(t, result{stdout: got.stdout}, got, args)
	}
	got := shell{}.run(t, "help", "nothing")
	require.Contains(t, got.stderr, "Unknown help topic")
	require.Empty(t, got.stdout)
}

func TestVersion(t *testing.T) {
	t.Parallel()
	require.Equal(t, "runnel version 1.2.3\n", shell{}.succeed(t, "--version"))
	require.Contains(t, shell{}.succeed(t, "version"), "runnel 1.2.3 (go")
	require.Contains(t, shell{}.succeed(t, "version", "--json"), `"version":"1.2.3"`)
}

func TestErrorsBecomeExitCodesAndPlainWords(t *testing.T) {
	t.Parallel()
	const refused = `connection error: desc = "transport: Error while dialing: connection refused"`
	for _, c := range []struct {
		err  error
		code int
		text string
	}{
		{errors.New("it broke"), exitFailed, "runnel: it broke\n"},
		{errors.New("a\x1b[2Jb"), exitFailed, `runnel: a\u001b[2Jb` + "\n"},
		{exitf(exitPaused, "paused"), exitPaused, "runnel: paused\n"},
		{fmt.Errorf("get: %w", status.Error(codes.NotFound, "no run")), exitFailed, "runnel: get: no run\n"},
		{status.Error(codes.PermissionDenied, "no"), exitDenied, "runnel: no\n"},
		{status.Error(codes.Unauthenticated, "who?"), exitDenied, "who?\nSet RUNNEL_API_KEY"},
		{status.Error(codes.Unavailable, refused), exitUnreachable, "at localhost:9: connection refused\nStart one"},
		{status.Error(codes.Unavailable, "tls: bad record"), exitUnreachable, "that the --tls flags match"},
	} {
		inv, _, stderr := shell{env: map[string]string{"RUNNEL_SERVER": "localhost:9"}}.invocation()
		inv.accepted = true
		require.Equal(t, c.code, inv.report(t.Context(), new(cobra.Command), c.err), c.err)
		require.Contains(t, stderr.String(), c.text)
	}
}

func TestAnInterruptEndsACommandThatWaitsForInput(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"run", "hi"}, {"batch", "submit", "-", "--dry-run"}} {
		stdin, pipe := io.Pipe()
		var stderr strings.Builder
		process := shell{}.process(io.Discard, &stderr, args...)
		process.Stdin = stdin
		ctx, interrupt := context.WithCancel(t.Context())
		go func() {
			_, _ = pipe.Write([]byte("x")) // it returns once the command is reading
			interrupt()
		}()
		require.Equal(t, exitInterrupted, Run(ctx, process))
		require.NoError(t, pipe.Close())
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestACommandFailsIfItsOutputIsLost(t *testing.T) {
	t.Parallel()
	var stderr strings.Builder
	require.Equal(t, exitFailed, Run(t.Context(), shell{}.process(fullDisk{}, &stderr, "version")))
	require.Equal(t, "runnel: no space left\n", stderr.String())
}

func TestOnlyAFailureThatConcernsEveryArgumentStopsTheRest(t *testing.T) {
	t.Parallel()
	failures := map[string]error{
		"missing": status.Error(codes.NotFound, "no such run"),
		"down":    status.Error(codes.Unavailable, "gone"),
	}
	var tried []string
	err := forEachArgument([]string{"a", "missing", "b", "down", "c"}, func(arg string) error {
		tried = append(tried, arg)
		return failures[arg]
	})
	require.Equal(t, []string{"a", "missing", "b", "down"}, tried)
	require.ErrorContains(t, err, "missing: no such run")
	require.Equal(t, codes.Unavailable, status.Code(err))
}
