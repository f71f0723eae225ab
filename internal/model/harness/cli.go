package harness

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

const (
	// namespace is what both CLIs call the tools of the MCP server named serverName.
	serverName = "runnel"
	namespace  = "mcp__" + serverName

	// patienceSeconds stands in for no limit in a CLI's own timeouts: the worker keeps the time.
	// As milliseconds it still fits a JavaScript timer.
	patienceSeconds = 20 * 24 * 60 * 60

	// maxMessage bounds a line of output, a request and a reply. Each can hold a conversation's images.
	maxMessage = 64 << 20
)

// cli is all that differs between the CLIs.
type cli struct {
	title        string
	npm, version string // the package, and the version that the tests pin
	protocol     string // the type of provider that it speaks to

	// builtins maps each value of builtin_tools to the functions that it gives the model.
	builtins  map[string][]string
	rules     wire.Rules
	tools     *toolFormat
	needsTool bool   // the provider refuses a history with calls unless some tool is offered
	callID    string // the member of a call's _meta that holds the provider's ID for it

	// prepare writes the CLI's files into its home, and returns its arguments and variables.
	prepare func(context.Context, *launch) (args, env []string, err error)
	// drive gives the CLI its conversation, and returns once the CLI says that it has finished.
	drive func(*launch, *proc.Process) error
}

var clis = map[string]*cli{"claude": claude, "codex": codex}

// launch is what one process is started with.
type launch struct {
	*agent.Harness
	program    *program
	home, dir  string
	url, token string // the bridge's

	model, system, reasoning string
	messages                 []model.Message // as the CLI's rules have repaired them
	hasTools                 bool
}

type object = map[string]any

// builtinName is the tool in an entry of builtin_tools, such as Bash in "Bash(git log *)".
func builtinName(entry string) string {
	name, _, _ := strings.Cut(entry, "(")
	return name
}

// environ is a CLI's whole environment. It needs no proxy or certificates: it only talks to the bridge.
func environ(home string, more ...string) []string {
	return append([]string{"PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8", "HOME=" + home, "TMPDIR=" + home + "/tmp"},
		more...)
}

func jsonLines(values ...any) []byte {
	var lines []byte
	for _, value := range values {
		line, err := json.Marshal(value)
		if err != nil {
			panic(err) // the values are ours, and raw ones have been repaired
		}
		lines = append(append(lines, line...), '\n')
	}
	return lines
}

var errExited = errors.New("exited before it had finished")

// readEvents passes each line of a CLI's output to handle, until that fails or has seen the last.
func readEvents(output io.Reader, handle func(event gjson.Result) (last bool, err error)) error {
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, maxMessage)
	for lines.Scan() {
		line := strings.TrimSpace(lines.Text())
		if line == "" {
			continue
		}
		if line[0] != '{' || !json.Valid([]byte(line)) {
			return fmt.Errorf("printed something unexpected: %.200q", line)
		}
		if last, err := handle(gjson.Parse(line)); last || err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("printed something unreadable: %w", err)
	}
	return errExited
}
