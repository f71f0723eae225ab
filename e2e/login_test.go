package e2e_test

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/internal/testkit/signintest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	fleetKey = "RUNNEL_SIGN_IN_KEY=0123456789abcdef0123456789abcdef"
	otherKey = "RUNNEL_SIGN_IN_KEY=fedcba9876543210fedcba9876543210"
)

// newNotes returns a project whose one agent says who it is signed in as. It has a home folder of its own.
func newNotes(t *testing.T, more string) (*e2etest.Project, *signintest.Server) {
	notes := signintest.Start(t)
	model := modeltest.Start(t, reporting(modeltest.Call("notes__whoami", "{}")))
	home := t.TempDir()
	const config = "providers: {p: {type: openai-chat, base_url: %q}}\nagents: {a: {model: p/m, tools: ['*']}}\n%s"
	p := e2etest.New(t, fmt.Sprintf(config, model.URL, more)).With("HOME="+home, "XDG_CONFIG_HOME="+home)
	p.Run("mcp", "add", "notes", notes.URL).OK()
	return p, notes
}

func answerOf(person string) string { return "Results: " + person + " " + secret.Mask }

func get(t *testing.T, address string) int {
	t.Helper()
	response, err := http.Get(address)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.StatusCode
}

// logIn runs `runnel mcp login`, and acts as the person who signs in and whose browser comes back to the command.
func logIn(t *testing.T, p *e2etest.Project, person string, args ...string) e2etest.Result {
	t.Helper()
	login := p.Start(append([]string{"mcp", "login", "notes"}, args...)...)
	redirect := signintest.Agree(t, login.Stderr.Await(`(http://\S+)\n`)[1], person)
	require.Equal(t, http.StatusBadRequest, get(t, redirect+"stray"))
	require.Equal(t, http.StatusOK, get(t, redirect))
	result := login.Wait()
	require.Equal(t, "Signed in to notes: 1 tool\n", result.OK())
	return result
}

// startWaitingRun starts a run, and returns once the command has printed why the run waits.
func startWaitingRun(server *e2etest.Server, why string) *e2etest.Process {
	run := server.Client().Start("run", "Who am I?")
	run.Stderr.Await(why)
	return run
}

func requireNoSecret(t *testing.T, notes *signintest.Server, texts ...string) {
	t.Helper()
	all := strings.Join(texts, "\n")
	for _, secret := range notes.Secrets() {
		require.False(t, strings.Contains(all, secret), "a token or a client was stored or shown in clear")
	}
}

func TestLoginOnOneMachine(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "redis-server")
	p, notes := newNotes(t, "")
	const advice = "it needs a sign-in: run `runnel mcp login notes`"
	check := p.Run("check")
	check.Fails(1)
	require.Contains(t, check.Stdout, advice)
	p.Run("run", "Who am I?").Fails(1, advice)

	server := p.Serve()
	waiting := startWaitingRun(server, advice)
	logIn(t, p, "ann")
	require.Equal(t, answerOf("ann")+"\n", waiting.Wait().OK())
	require.Contains(t, p.Run("check").OK(), "notes__whoami")

	// A command and the service alternate in using the one refresh token.
	for _, project := range []*e2etest.Project{p, server.Client(), p} {
		notes.ExpireTokens()
		require.Equal(t, answerOf("ann")+"\n", project.Run("run", "Who am I?").OK())
	}
	logIn(t, server.Client(), "bob")
	require.Equal(t, answerOf("bob")+"\n", p.Run("run", "Who am I?").OK())

	p.With(otherKey).Run("run", "Who am I?").Fails(1, "RUNNEL_SIGN_IN_KEY is not the key")
	p.With("RUNNEL_SIGN_IN_KEY=short").Run("run", "Who am I?").Fails(1, "RUNNEL_SIGN_IN_KEY must hold at least 32")
	elsewhere := t.TempDir()
	p.With("HOME="+elsewhere, "XDG_CONFIG_HOME="+elsewhere).Run("run", "Who am I?").Fails(1,
		"RUNNEL_SIGN_IN_KEY is not set", "sign-in.key")

	texts := []string{server.Stderr.String()}
	require.NoError(t, filepath.WalkDir(p.Dir, func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // Reading a folder gives no content.
		texts = append(texts, string(content))
		return err
	}))
	requireNoSecret(t, notes, texts...)

	require.Equal(t, "Signed out of notes\n", p.Run("mcp", "logout", "notes").OK())
	require.Equal(t, 1, notes.SignIns(), "only the one that was replaced is left")
	startWaitingRun(server, advice)
	require.Equal(t, "There was no sign-in to notes\n", p.Run("mcp", "logout", "notes").OK())
	p.Run("mcp", "logout", "ntoes").Fails(1, `unknown MCP server "ntoes"`)
}

func TestLoginWithAPastedAddressAndARegisteredClient(t *testing.T) {
	t.Parallel()
	p, notes := newNotes(t, "tenants: {acme: {agents: ['*']}}\n")
	redirectURL := "http://" + strings.Replace(p.FreeAddr(), "127.0.0.1", "localhost", 1) + "/back"
	notes.AddClient("app", "the-clients-secret", redirectURL)
	p = p.With("APP_SECRET=the-clients-secret")
	p.Run("mcp", "remove", "notes").OK()
	p.Run("mcp", "add", "notes", notes.URL, "--auth-type", "sign-in", "--oauth-client-id", "app",
		"--oauth-client-secret-env", "APP_SECRET", "--oauth-redirect-url", redirectURL).OK()
	p.Run("mcp", "login", "notes").Fails(1, "name one of acme")
	logIn(t, p, "ann", "--tenant", "acme")

	command := p.Command("mcp", "login", "notes", "--tenant", "acme")
	keyboard, err := command.StdinPipe()
	require.NoError(t, err)
	login := e2etest.Launch(t, command)
	address := login.Stderr.Await(`(http://\S+)\n`)[1]
	_, err = io.WriteString(keyboard, "oops\n")
	require.NoError(t, err)
	login.Stderr.Await("That is not the address")
	_, err = io.WriteString(keyboard, " "+signintest.Agree(t, address, "bob")+"\r\n")
	require.NoError(t, err)
	login.Wait().OK()
	require.Equal(t, 2, notes.SignIns())

	p.Run("mcp", "remove", "notes").OK()
	removed := p.Run("mcp", "logout", "notes", "--tenant", "acme")
	require.Equal(t, "Signed out of notes\n", removed.OK())
	require.Contains(t, removed.Stderr, "not revoked")
}

func TestAFleetSharesOneSignIn(t *testing.T) {
	t.Parallel()
	p, notes := newNotes(t, "worker: {max_runs: 2}\n") // The low limit makes both workers get runs.
	redis := redistest.Start(t)
	proxy := testkit.Proxy(t, redis.Addr)
	startWorker := func(env ...string) *e2etest.Server {
		return p.With(env...).Serve("--role", "worker", "--redis", "redis://"+proxy.Addr)
	}
	front := p.Serve("--role", "api", "--redis", redis.URL())
	keyless := startWorker()
	front.Run("mcp", "login", "notes").Fails(1, "RUNNEL_SIGN_IN_KEY is not set")
	keyless.Stop().OK()

	workers := []*e2etest.Server{startWorker(fleetKey), startWorker(fleetKey)}
	waiting := startWaitingRun(front, "run `runnel mcp login notes --server")
	logIn(t, front.Client(), "ann")
	require.Equal(t, answerOf("ann")+"\n", waiting.Wait().OK())

	clients := front.Dial()
	used := map[string]bool{}
	runOnBothWorkers := func() {
		var ids []string
		for range 8 {
			ids = append(ids, clients.Begin(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "Who am I?"}))
		}
		for _, id := range ids {
			require.Equal(t, answerOf("ann"), clients.Wait(t, id).GetOutput())
			for _, event := range clients.Events(t, id, nil) {
				if started := event.GetRunStarted(); started != nil {
					used[started.GetWorker()] = true
				}
			}
		}
	}
	notes.Set(signintest.Slow)
	for round := 1; round <= 3; round++ {
		notes.ExpireTokens()
		runOnBothWorkers()
		require.Equal(t, round, notes.Refreshes())
	}
	require.Len(t, used, 2)

	// The workers lose Redis just when the old refresh token has been used up.
	cut := make(chan struct{})
	notes.Set(signintest.Behaviour{OnRefresh: sync.OnceFunc(func() {
		proxy.Refuse(true)
		proxy.Cut()
		close(cut)
	})})
	notes.ExpireTokens()
	during := clients.Begin(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "Who am I?"})
	<-cut
	for _, worker := range workers {
		worker.Stderr.Await(`"msg":"the store is unavailable`)
	}
	proxy.Refuse(false)
	require.Equal(t, answerOf("ann"), clients.Wait(t, during).GetOutput())
	notes.ExpireTokens()
	runOnBothWorkers()
	require.Equal(t, 5, notes.Refreshes())

	notes.EndSignIns()
	waiting = startWaitingRun(front, "it needs a sign-in again")
	logIn(t, front.Client(), "bob")
	require.Equal(t, answerOf("bob")+"\n", waiting.Wait().OK())

	stray := startWorker(otherKey)
	require.Contains(t, front.Run("workers").Stderr, "RUNNEL_SIGN_IN_KEY is not the key")
	stray.Stop().OK()

	records, err := redis.Client().HGetAll(t.Context(), "runnel:{0}:sign_ins").Result()
	require.NoError(t, err)
	require.Len(t, records, 1)
	requireNoSecret(t, notes, fmt.Sprint(records), workers[0].Stderr.String(), workers[1].Stderr.String(),
		front.Stderr.String())
	require.NoDirExists(t, filepath.Join(p.Dir, ".runnel"))

	require.Equal(t, "Signed out of notes\n", front.Run("mcp", "logout", "notes").OK())
	require.Zero(t, notes.SignIns())
	startWaitingRun(front, "it needs a sign-in: run")
}
