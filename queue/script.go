package queue

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/runnel-dev/runnel/internal/store"
)

//go:embed lua
var luaFiles embed.FS

// assemble joins the Lua files into the one script.
func assemble() string {
	var source strings.Builder
	each := func(pattern string, write func(name string, text []byte)) {
		names, _ := fs.Glob(luaFiles, pattern) // the patterns are valid
		for _, name := range names {
			text, _ := luaFiles.ReadFile(name) // it was just listed
			write(strings.TrimSuffix(path.Base(name), ".lua"), text)
		}
	}
	each("lua/lib/*.lua", func(_ string, text []byte) { source.Write(text) })
	// Lua makes every closure anew on each call, so an operation's is made only when it is used.
	var choices strings.Builder
	each("lua/ops/*.lua", func(name string, text []byte) {
		fmt.Fprintf(&choices, "elseif name == '%s' then ops[name] = function(at, last)\n%send\n", name, text)
	})
	each("lua/main.lua", func(_ string, text []byte) {
		source.WriteString(strings.Replace(string(text), "--[[ops]]", choices.String(), 1))
	})
	return source.String()
}

func scriptOf(source string) *store.Script {
	return store.ScriptFromLines(strings.Split(source, "\n"), refusals)
}

// op is one call of a file in lua/ops.
type op struct {
	name string
	args []any
}

func newOp(name string, args ...any) op { return op{name, args} }

func storeOps(ops []op) []store.Op {
	converted := make([]store.Op, len(ops))
	for i, op := range ops {
		converted[i] = store.Op{Name: op.name, Args: op.args}
	}
	return converted
}

// reply is a list from the script. Its accessors trust the shapes that the Lua files document.
type reply []any

func (r reply) text(i int) string {
	s, _ := r[i].(string)
	return s
}

func (r reply) bytes(i int) []byte { return []byte(r.text(i)) }

func (r reply) int(i int) int64 {
	if s, ok := r[i].(string); ok {
		n, _ := strconv.ParseInt(s, 10, 64)
		return n
	}
	n, _ := r[i].(int64)
	return n
}

func (r reply) list(i int) reply {
	list, _ := r[i].([]any)
	return list
}

func (r reply) texts() []string { return store.Reply(r).Strings() }

func result(results store.Results, i int) (reply, error) {
	r, err := results.At(i)
	return reply(r), err
}

// partition is one hash tag's share of the queue.
type partition struct {
	*Queue
	stored   *store.Partition
	index    int
	runner   *store.Runner
	writer   *writer
	hub      *hub
	sweepDue chan struct{}
}

// call runs one operation. In an outage it fails at once.
func (p *partition) call(ctx context.Context, name string, args ...any) (reply, error) {
	r, err := p.runner.Call(ctx, name, args...)
	return reply(r), err
}

// callAll runs operations in one script call, and returns their values up to the first refusal.
func (p *partition) callAll(ctx context.Context, ops []op) ([]reply, error) {
	results, err := p.runner.CallAll(ctx, storeOps(ops))
	if err != nil {
		return nil, err
	}
	values := make([]reply, len(ops))
	for i := range ops {
		values[i], err = result(results, i)
		if err != nil {
			return values[:i], err
		}
	}
	return values, nil
}

func flag(b bool) int {
	if b {
		return 1
	}
	return 0
}
