package docs_test

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/cli/demo/supportdesk"
	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
)

//go:embed prelude.bash
var prelude string

var (
	loopback     = regexp.MustCompile(`(?:127\.0\.0\.1|localhost):(\d+)`)
	backgrounded = regexp.MustCompile(`(?m)^(runnel (?:serve|demo)\b[^#&\n]*)&( |$)`)
)

// reader follows a page as a new user would: in one shell, in an empty folder.
type reader struct {
	*e2etest.Project
	t         *testing.T
	addresses map[string]string // the test's own address for each port that a page names
}

func newReader(t *testing.T) *reader {
	desk := httptest.NewServer(supportdesk.New())
	model := httptest.NewServer(scripted.Handler{Script: obliging})
	t.Cleanup(desk.Close)
	t.Cleanup(model.Close)
	path := []string{filepath.Dir(e2etest.Binary(t)), filepath.Dir(testkit.Tool(t, "grpcurl")), os.Getenv("PATH")}
	project := e2etest.New(t, "").With("PATH="+strings.Join(path, ":"),
		"OPENAI_BASE_URL="+model.URL+"/v1", "OPENAI_API_KEY=key-of-the-scripted-model",
		"ANTHROPIC_BASE_URL="+model.URL, "ANTHROPIC_API_KEY=key-of-the-scripted-model")
	return &reader{project, t, map[string]string{"8001": desk.Listener.Addr().String()}}
}

// obliging is the model behind a page's commands. If it is offered a tool that it knows, it calls that and quotes
// the result.
func obliging(_ context.Context, c scripted.Conversation) scripted.Reply {
	if len(c.Results()) > 0 {
		return scripted.Say("The tool said: ", c.Last().Text)
	}
	wantsNote := strings.Contains(strings.ToLower(c.Input()), "note")
	for _, name := range c.ToolNames() {
		_, tool, _ := strings.Cut(name, "__")
		switch {
		case tool == "save_note" && wantsNote:
			return scripted.Call(name, `{"ticket_id":"T-100","note":"The customer called."}`)
		case tool == "get_ticket" && !wantsNote:
			return scripted.Call(name, `{"ticket_id":"T-100"}`)
		case tool == "list_allowed_directories":
			return scripted.Call(name, `{}`)
		}
	}
	return scripted.Say("Hello from the model.")
}

// localize moves every loopback address to a port of this test's own.
func (r *reader) localize(text string) string {
	return loopback.ReplaceAllStringFunc(text, func(address string) string {
		_, port, _ := strings.Cut(address, ":")
		if r.addresses[port] == "" {
			r.addresses[port] = r.FreeAddr()
		}
		return r.addresses[port]
	})
}

// follow carries out a page's steps, and returns what did not go as the page says.
func (r *reader) follow(page string) (problems []string) {
	t := r.t
	dir := r.t.TempDir()
	all := steps(t, r.localize(page))
	require.NotEmpty(t, all)
	script := prelude
	for i, s := range all {
		// The shell's runnel function puts a server in the background itself, and waits for it.
		code := backgrounded.ReplaceAllString(s.code, "$1$2")
		if s.file != "" {
			code = fmt.Sprintf("mkdir -p %q\ncat >%q <<'END_OF_FILE'\n%sEND_OF_FILE\n",
				filepath.Dir(s.file), s.file, s.code)
		}
		errexit := "-e"
		if s.fails {
			errexit = "+e"
		}
		script += fmt.Sprintf("set %s\n{\n%s} >\"$DOC_DIR/%d.out\" 2>&1\necho $? >\"$DOC_DIR/%[3]d.status\"\n",
			errexit, code, i)
	}

	ended, alive, err := os.Pipe()
	require.NoError(t, err)
	defer ended.Close()
	defer alive.Close()
	shell := r.With("DOC_DIR="+dir, "DOC_GRPC="+r.localize("localhost:7070"), "DOC_HTTP="+r.localize("localhost:7777")).
		Program(testkit.Need(t, "bash"), "-c", script)
	shell.ExtraFiles = []*os.File{ended}
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	result := e2etest.Launch(t, shell).Wait()

	for i, s := range all {
		// After a syntax error there is no such file.
		output, _ := os.ReadFile(filepath.Join(dir, fmt.Sprint(i, ".out")))
		status, err := os.ReadFile(filepath.Join(dir, fmt.Sprint(i, ".status")))
		if errors.Is(err, fs.ErrNotExist) {
			return append(problems,
				fmt.Sprintf("line %d: the shell stopped here:\n%s\n%s%s", s.line, s.code, output, result.Stderr))
		}
		if problem := s.judge(string(output), string(status) == "0\n"); problem != "" {
			problems = append(problems, problem)
		}
	}
	return problems
}

func (r *reader) mustFollow(path string) {
	for _, problem := range r.follow(read(r.t, path)) {
		r.t.Errorf("%s, %s", path, problem)
	}
}

func TestAPageThatIsWrongIsCaught(t *testing.T) {
	t.Parallel()
	problems := newReader(t).follow(`<!-- file: runnel.yaml -->
~~~yaml
mcp_servers: {support: {url: "http://127.0.0.1:8001/mcp"}}
agents: {desk: {model: openai/any, tools: [support]}}
~~~
<!-- not run: it would fail -->
~~~sh
false
~~~
~~~sh
runnel serve --redis memory &
grpcurl -plaintext -d '{"agent": "desk", "input": "Hi"}' localhost:7070 runnel.v1.RunService/StreamRun
~~~
~~~json
"runCreated": { … "runFinished": { … "output": "The tool said: … O-100
~~~
<!-- prints: two -->
<!-- prints: one -->
~~~sh
echo one two
~~~
<!-- fails -->
~~~sh
true
~~~
~~~sh
false | cat
echo unreached
~~~
`)
	require.Len(t, problems, 3, strings.Join(problems, "\n"))
	require.Contains(t, problems[0], `line 19: "one" is missing`)
	require.Contains(t, problems[1], "line 23: success is true")
	require.Contains(t, problems[2], "line 26: the shell stopped here")
}
