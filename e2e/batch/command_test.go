package batch_test

import (
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/service/auth"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

// The commands' exit codes.
const (
	exitUsage       = 2
	exitUnreachable = 3
	exitCancelled   = 5
	exitItemsFailed = 6
	exitPaused      = 7
	exitBadFile     = 8
	exitUnknown     = 9
	exitInterrupted = 130
)

var batchID = regexp.MustCompile(`batch_[0-9a-z]{23}`)

// shell returns a folder in which commands reach a service of this world.
func shell(t *testing.T, script modeltest.Script, moreYAML string) (*world, *e2etest.Project) {
	project := e2etest.New(t, "")
	e2etest.Binary(t) // The build must not count against the world's deadline.
	w := newWorld(t, script, moreYAML)
	return w, project.With("RUNNEL_SERVER=" + w.start(app.All).Addr)
}

func rows(count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "{\"input\":\"q%d\"}\n", i)
	}
	return text.String()
}

func column(jsonLines, name string) (values []string) {
	for line := range strings.Lines(jsonLines) {
		values = append(values, gjson.Get(line, name).String())
	}
	return values
}

func requireAnswers(t *testing.T, jsonLines string, count int) {
	t.Helper()
	outputs := column(jsonLines, "output")
	require.Len(t, outputs, count)
	for i, output := range outputs {
		require.Equal(t, fmt.Sprint("re: q", i), output)
	}
}

func TestCommandTurnsASheetIntoASheet(t *testing.T) {
	t.Parallel()
	w, sh := shell(t, modeltest.Steps(modeltest.Say(`{"mood":"=1+1","score":7}`)), "")
	sh.Write("in.csv",
		"\ufeffReviews\r\n\r\nCustom ID;Text;Zip\r\n007;Good, cheap;01234\r\n;;\r\n008;Bad;99999\r\n009;Untried;1\r\n")
	sh.Write("schema.json", `{"type":"object","required":["mood"]}`)
	args := []string{
		"batch", "submit", "in.csv", "--agent", "plain", "--template", "Rate: {{text}}", "--limit", "2",
		"--output-schema", "schema.json", "--request-id", "r", "--out", "out.csv",
	}
	result := sh.Run(args...)
	require.Empty(t, result.OK())
	require.NotContains(t, result.Stderr, "\x1b")
	require.Contains(t, result.Stderr, "completed: 2 of 2 succeeded, 0 failed, 30 tokens")

	table, err := csv.NewReader(strings.NewReader(sh.Read("out.csv"))).ReadAll()
	require.NoError(t, err)
	require.Len(t, table, 3)
	require.Equal(t,
		"custom_id,Text,Zip,state,output,error,run_id,input_tokens,output_tokens,cost_usd,"+
			"output.mood,output.score,model",
		strings.Join(table[0], ","))
	require.Equal(t, []string{"007", "Good, cheap", "01234", "succeeded", "'=1+1", "7"},
		append(table[1][:4], table[1][10:12]...))

	id := batchID.FindString(result.Stderr)
	require.Contains(t, sh.Run(args...).Stderr, id, "the same command reattaches")
	require.ElementsMatch(t, []string{"Rate: Good, cheap", "Rate: Bad"}, []string{
		w.model.Requests()[0].Input(), w.model.Requests()[1].Input(),
	})
	require.Len(t, w.model.Requests(), 2)
	sh.Run(append(args, "--limit", "3")...).Fails(1, `the request ID "r" belongs to a batch with other rows`)

	require.Equal(t, sh.Read("out.csv"), sh.Run("batch", "results", id, "--format", "csv").OK())
	require.Regexp(t, id+` +completed +plain +2 +2 +0`, sh.Run("batch", "list").OK())
	require.Equal(t, []string{"2"}, column(sh.Run("batch", "get", id, "--json").OK(), "succeeded_count"))
	sh.Run("batch", "delete", id).OK()
	require.Empty(t, w.leftovers())
	files, err := os.ReadDir(sh.Dir)
	require.NoError(t, err)
	require.Len(t, files, 3, "no temporary file is left")
}

func TestCommandSpendsNothingOnAMistake(t *testing.T) {
	t.Parallel()
	w, sh := shell(t, echo, "")
	sh.Write("good.jsonl", rows(2))
	submit := func(args ...string) e2etest.Result {
		return sh.Run(append([]string{"batch", "submit", "good.jsonl", "--agent", "plain"}, args...)...)
	}
	sh.Pipe(rows(1500)+"{oops\n", "batch", "submit", "-", "--agent", "plain").Fails(exitBadFile,
		"standard input: line 1501")
	submit("--template", "{{text}}").Fails(exitBadFile, `good.jsonl: line 1: there is no column "text"`)
	submit("--out", "absent/out.csv").Fails(exitUsage, "cannot write absent/out.csv")
	submit("--out", "./good.jsonl").Fails(exitUsage, "names the input file")
	submit("--out", "out.tsv").Fails(exitUsage, "cannot end in .tsv")
	submit("--output-schema", sh.Write("empty.json", "")).Fails(exitUsage, "empty.json is empty")
	sh.Run("batch", "submit", ".", "--agent", "plain").Fails(exitBadFile, "read .: is a directory")
	submit("--budget-usd", "1").Fails(1, "has no price")
	submit("--server", sh.FreeAddr()).Fails(exitUnreachable, "cannot reach")
	require.Equal(t, "{\"custom_id\":\"1\",\"input\":\"q0\"}\n", submit("--dry-run", "--limit", "1").OK())
	require.Empty(t, w.leftovers())
}

func TestCommandReportsAndRetriesFailedItems(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	_, sh := shell(t, failing(&mended), "")
	result := sh.Pipe(rows(4), "batch", "submit", "-", "--agent", "plain")
	result.Fails(exitItemsFailed, "2 of 4 items failed")
	require.Equal(t, []string{"succeeded", "failed", "succeeded", "failed"}, column(result.Stdout, "state"))
	mended.Store(true)
	sh.Run("batch", "retry", batchID.FindString(result.Stderr), "--out", "out.jsonl").OK()
	requireAnswers(t, sh.Read("out.jsonl"), 4)
}

func TestCommandDoesNotPassAnUnknownOutcomeAsSuccess(t *testing.T) {
	t.Parallel()
	e2etest.Binary(t) // The build must not count against the world's deadline.
	w := newWorld(t, noting(echo), "")
	gateway := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Method") == "tools/call" {
			out.WriteHeader(http.StatusBadGateway)
		} else {
			w.desk.ServeHTTP(out, r)
		}
	}))
	t.Cleanup(gateway.Close)
	cautious := fmt.Sprintf("support: {url: %q, tools: {save_note: {idempotent: false}}}", gateway.URL)
	w.yaml = regexp.MustCompile(`support: \{url.*`).ReplaceAllLiteralString(w.yaml, cautious)
	sh := e2etest.New(t, "").With("RUNNEL_SERVER=" + w.start(app.All).Addr)

	result := sh.Pipe(rows(1), "batch", "submit", "-", "--agent", "noter")
	result.Fails(exitUnknown, "outcome is unknown")
	require.Contains(t, column(result.Stdout, "error")[0], "unknown outcome")
}

func TestCommandNeverHangs(t *testing.T) {
	t.Parallel()
	_, sh := shell(t, noting(echo), "")
	result := sh.Pipe(rows(20), "batch", "submit", "-", "--agent", "noter", "--budget-tokens", "1")
	id := batchID.FindString(result.Stderr)
	result.Fails(exitPaused, "runnel batch update "+id+" --budget-tokens")
	require.Len(t, column(result.Stdout, "state"), 20)
	sh.Run("batch", "update", id, "--budget-usd", "0").OK()
	sh.Run("batch", "watch", id).Fails(exitPaused)
	sh.Run("batch", "update", id, "--budget-tokens", "100000").OK()
	requireAnswers(t, sh.Run("batch", "watch", id, "--out", "-").OK(), 20)

	sh.Pipe(rows(2), "batch", "submit", "-", "--agent", "noter", "--item-budget-tokens", "1").Fails(exitPaused,
		"2 items have spent their own budgets")
	sh.Pipe(rows(2), "batch", "submit", "-", "--agent", "careful", "--wait-for-approval", "--deadline", "200ms").
		Fails(exitCancelled, "the deadline passed")
	id = strings.TrimSpace(sh.Pipe(rows(2), "batch", "submit", "-", "--agent", "careful", "--wait-for-approval",
		"--detach").OK())
	sh.Run("batch", "delete", id).Fails(1, "runnel batch cancel "+id)
	sh.Run("batch", "cancel", id).OK()
	sh.Run("batch", "watch", id).Fails(exitCancelled, "2 of 2 items were cancelled")
}

func TestCommandSaysThatAnUploadIsIncomplete(t *testing.T) {
	t.Parallel()
	w, sh := shell(t, echo, "")
	s := spec("plain")
	items := numbered("q", 2)
	s.RequestId = "nightly"
	s.ItemCount = 2
	watching := sh.Start("batch", "watch", w.submit(s, items[:1]))
	watching.Stderr.Await("until the upload is complete.*--request-id nightly")
	w.submit(s, items)
	watching.Wait().OK()
}

func TestCommandKeepsTheDeadlineWithoutWorkers(t *testing.T) {
	t.Parallel()
	e2etest.Binary(t)
	sh := e2etest.New(t, "").With("RUNNEL_SERVER=" + newWorld(t, echo, "").start(app.API).Addr)
	sh.Pipe(rows(2), "batch", "submit", "-", "--agent", "plain", "--deadline", "10ms", "--retry-for", "10ms").
		Fails(exitCancelled, "no worker has ended")
}

func TestCommandDetachesOnASignal(t *testing.T) {
	t.Parallel()
	script, release := gated(echo)
	_, sh := shell(t, script, "")
	sh.Write("in.jsonl", rows(3))
	client := sh.Start("batch", "submit", "in.jsonl", "--agent", "plain", "--out", "my out.jsonl")
	id := client.Stderr.Await(batchID.String())[0]
	client.Stop().Fails(exitInterrupted, "runnel batch watch "+id+" --out 'my out.jsonl'")
	require.NoFileExists(t, filepath.Join(sh.Dir, "my out.jsonl"))
	release()
	sh.Run("batch", "watch", id, "--out", "my out.jsonl").OK()
	requireAnswers(t, sh.Read("my out.jsonl"), 3)
}

func TestCommandDrawsABarOnATerminal(t *testing.T) {
	t.Parallel()
	slow, release := gated(echo)
	_, sh := shell(t, func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		if c.Input() == "q3" {
			return slow(ctx, c)
		}
		return echo(ctx, c)
	}, "")
	sh.Write("in.jsonl", rows(4))
	screen, terminal, err := pty.Open()
	require.NoError(t, err)
	defer screen.Close()
	defer terminal.Close()
	cmd := sh.With("TERM=xterm").Command("batch", "submit", "in.jsonl", "--agent", "priced")
	cmd.Stderr = terminal
	client := e2etest.Launch(t, cmd)
	go func() { _, _ = io.Copy(client.Stderr, screen) }() // It ends when the terminal closes.
	client.Stderr.Await(`\r\x1b\[K█+░+ 3/4, .*0 failed, \$0\.4500`)
	release()
	requireAnswers(t, client.Wait().OK(), 4)
}

func TestCommandRidesOutLostServers(t *testing.T) {
	t.Parallel()
	script, release := gated(echo)
	e2etest.Binary(t)
	w := newWorld(t, script, "worker: {max_runs: 50}\nstore: {lease: 1s}")
	project := e2etest.New(t, w.yaml)
	frontend := project.Serve("--role", "api", "--redis", w.redis.URL())
	worker := project.Serve("--role", "worker", "--redis", w.redis.URL())
	project.Write("in.jsonl", rows(1200))

	// The first connection breaks in the middle of the upload.
	cutter := cutAfter(t, frontend.Addr, 10_000)
	client := project.Start("batch", "submit", "in.jsonl", "--agent", "plain", "--out", "out.jsonl", "--server", cutter)
	client.Stderr.Await("The server is away")
	id := client.Stderr.Await(batchID.String())[0]
	w.awaitCalls(40)

	impatient := frontend.Client().Start("batch", "watch", id, "--retry-for", "100ms")
	impatient.Stderr.Await(id)
	frontend.Kill()
	worker.Kill()
	impatient.Wait().Fails(exitUnreachable, "runnel batch watch "+id)
	release()
	w.start(app.Worker)
	frontend.Restart()
	client.Wait().OK()
	requireAnswers(t, project.Read("out.jsonl"), 1200)
	require.Len(t, w.model.Requests(), 1200+40)
}

// cutAfter forwards connections to a server, and cuts the first once it has sent so many bytes.
func cutAfter(t *testing.T, server string, size int64) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for limit := size; ; limit = math.MaxInt64 {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", server)
			if err != nil {
				_ = near.Close()
				continue
			}
			forward := func(to, from net.Conn, limit int64) {
				_, _ = io.CopyN(to, from, limit)
				_ = to.Close()
				_ = from.Close()
			}
			go forward(far, near, limit)
			go forward(near, far, math.MaxInt64)
		}
	}()
	return listener.Addr().String()
}

func TestEveryCommandThatPrintsDataTakesJSON(t *testing.T) {
	t.Parallel()
	// These print no data, or a document in a format of its own.
	without := []string{
		"serve", "demo", "init", "schema", "completion", "help", "keys revoke", "batch delete", "backup", "restore",
		"chat", "mcp serve",
	}
	sh := e2etest.New(t, "")
	seen := 0
	for todo := []string{""}; len(todo) > 0; todo = todo[1:] {
		help := sh.Run(append(strings.Fields(todo[0]), "--help")...).OK()
		subcommands := regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]`).FindAllStringSubmatch(help, -1)
		if len(subcommands) == 0 {
			require.Regexp(t, `(?m)^ +--json `, help, todo[0])
			seen++
		}
		for _, sub := range subcommands {
			name := strings.TrimSpace(todo[0] + " " + sub[1])
			if !slices.Contains(without, name) {
				todo = append(todo, name)
			}
		}
	}
	require.Greater(t, seen, 30)
}

func TestCommandsPrintTheBatchAsJSON(t *testing.T) {
	t.Parallel()
	_, sh := shell(t, echo, "")
	sh.Write("in.jsonl", rows(2))
	submit := []string{"batch", "submit", "in.jsonl", "--agent", "plain", "--json"}
	id := gjson.Get(sh.Run(append(submit, "--detach")...).OK(), "id").String()
	for _, args := range [][]string{submit, {"batch", "watch", id, "--json"}, {"batch", "retry", id, "--json"}} {
		require.Equal(t, []string{"2"}, column(sh.Run(args...).OK(), "succeeded_count"), args)
	}
	requireAnswers(t, sh.Run("batch", "results", id, "--json").OK(), 2)
	sh.Run(append(submit, "--out", "-")...).Fails(exitUsage, "standard output")

	sh.Write("runnel.yaml", "agents: {a: {model: ollama/m}}\n")
	created := gjson.Parse(sh.Run("keys", "create", "shop", "--json").OK())
	require.Equal(t, "default", created.Get("tenant").String())
	stored, err := os.ReadFile(filepath.Join(sh.Dir, "runnel.yaml"))
	require.NoError(t, err)
	require.Contains(t, string(stored), auth.Hash(created.Get("key").String()))
}
