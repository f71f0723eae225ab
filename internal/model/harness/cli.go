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
	// serverName is the bridge's name as an MCP server. Both CLIs put namespace before the names of its tools.
	serverName = "runnel"
	namespace  = "mcp__" + serverName

	// noTimeoutSeconds is the value for a CLI's own timeouts, which must never fire because the worker enforces
	// the run's. It is 20 days, which as milliseconds still fits a JavaScript timer.
	noTimeoutSeconds = 20 * 24 * 60 * 60

	// maxMessage bounds a line of output, a request and a reply. Each can hold a conversation's images.
	maxMessage = 64 << 20
)

// cli is all that differs between the CLIs.
type cli struct {
	title        string // its name in messages
	npm, version string // the package, and the version that the tests pin
	protocol     string // the type of provider that it speaks to

	// builtins maps each value of builtin_tools to the functions that it gives the model.
	builtins  map[string][]string
	rules     wire.Rules // what it accepts in a conversation
	tools     *toolFormat
	needsTool bool   // the provider refuses a history with calls unless some tool is offered
	callID    string // the member of a call's _meta that holds the provider's ID for it

	// prepare writes the CLI's files into its home, and returns its arguments and variables.
	prepare func(context.Context, *launch) (args, env []string, err error)
	// drive gives the CLI its conversation, and returns once the CLI says that it has finished.
	drive func(*launch, *proc.Process) error
}

// clis lists the CLIs by the kind of harness that an agent names.
var clis = map[string]*cli{"claude": claude, "codex": codex}

// launch is what one process is started with.
type launch struct {
	*agent.Harness
	program    *program
	home, dir  string // its private home, and its working directory
	url, token string // the bridge's address and token

	model, system, reasoning string
	messages                 []model.Message // already repaired by the CLI's rules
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
	base := []string{"PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8", "HOME=" + home, "TMPDIR=" + home + "/tmp"}
	return append(base, more...)
}

// jsonLines returns each value as one line of JSON.
func jsonLines(values ...any) []byte {
	var lines []byte
	for _, value := range values {
		line, err := json.Marshal(value)
		if err != nil {
			panic(err) // only invalid raw JSON could fail, and Repair has replaced any
		}
		lines = append(lines, line...)
		lines = append(lines, '\n')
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
