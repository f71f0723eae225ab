package queue

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var luaFiles embed.FS

// callTimeout bounds one script call, so that a frozen Redis becomes an error.
const callTimeout = 4 * time.Second

// assemble joins the Lua files into the one script.
func assemble(flags bool) string {
	var source strings.Builder
	each := func(pattern string, write func(name string, text []byte)) {
		names, _ := fs.Glob(luaFiles, pattern) // the patterns are valid
		for _, name := range names {
			text, _ := luaFiles.ReadFile(name) // it was just listed
			write(strings.TrimSuffix(path.Base(name), ".lua"), text)
		}
	}
	if flags {
		// Runnel stops admitting runs well before Redis is full; those it has admitted must finish.
		source.WriteString("#!lua flags=allow-oom\n")
	}
	verbatim := func(_ string, text []byte) { source.Write(text) }
	each("lua/lib/*.lua", verbatim)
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

// op is one call of a file in lua/ops.
type op struct {
	name string
	args []any
}

func newOp(name string, args ...any) op { return op{name, args} }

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

func (r reply) texts() []string {
	texts := make([]string, len(r))
	for i := range r {
		texts[i] = r.text(i)
	}
	return texts
}

// result splits an operation's reply into its values and its refusal.
func (r reply) result() (reply, error) {
	switch status := r.text(0); status {
	case "ok":
		return r[1:], nil
	case "error":
		return nil, fmt.Errorf("%w: %s", errScript, r.text(1))
	default:
		if refusal, ok := refusals[status]; ok {
			return r[1:], refusal
		}
		return nil, fmt.Errorf("%w: unknown refusal %q", errScript, status)
	}
}

// partition is one hash tag's share of the store.
type partition struct {
	*Queue
	index  int
	prefix string
	// The script's keys, boxed once.
	meta, absent any
	writer       *writer
	caller       caller
	hub          *hub
	sweepDue     chan struct{}
}

// exec runs operations in one script call. After an error, they may or may not have been applied.
func (p *partition) exec(ops []op) (reply, error) {
	if p.opts.WaitReplicas > 0 {
		ops = append(ops[:len(ops):len(ops)], op{name: "pulse"})
	}
	size := 8
	for _, op := range ops {
		size += 2 + len(op.args)
	}
	args := append(make([]any, 0, size), "evalsha", p.script.Hash(), 2, p.meta, p.absent, p.node, p.publish,
		p.webhooks.Load())
	for _, op := range ops {
		args = append(append(args, op.name, len(op.args)), op.args...)
	}

	bounded, cancel := context.WithTimeout(p.life, callTimeout)
	defer cancel()
	replies, err := p.send(bounded, args)
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		args[0], args[1] = "eval", p.source
		replies, err = p.send(bounded, args)
	}
	if isScriptError(err) {
		return nil, fmt.Errorf("%w: %s", errScript, err.Error())
	}
	if err != nil {
		return nil, &callError{err}
	}
	if len(replies) > len(ops) {
		p.noteProblems(replies.list(len(ops)).texts())
	}
	return replies, nil
}

// isScriptError tells a script that ran and broke from a store that did not run it. Redis names
// the place in "user_script", and miniredis calls every such error one of compiling.
func isScriptError(err error) bool {
	if _, replied := errors.AsType[redis.Error](err); !replied {
		return false
	}
	return strings.Contains(err.Error(), "user_script") || strings.Contains(err.Error(), "Error compiling script")
}

func (p *partition) send(ctx context.Context, args []any) (reply, error) {
	cmd := redis.NewSliceCmd(ctx, args...)
	cmd.SetFirstKeyPos(3)
	if p.opts.WaitReplicas == 0 {
		_ = p.client.Process(ctx, cmd) // cmd holds the error
		return cmd.Result()
	}

	// WAIT speaks for one connection, so it must follow the script on the same one.
	master := redis.Cmdable(p.client)
	if cluster, ok := p.client.(*redis.ClusterClient); ok {
		defer func() {
			if cmd.Err() != nil {
				cluster.ReloadState(ctx)
			}
		}()
		var err error
		master, err = cluster.MasterForKey(ctx, p.prefix)
		if err != nil {
			return nil, err
		}
	}
	pipe := master.Pipeline()
	_ = pipe.Process(ctx, cmd) // it only queues
	wait := pipe.Do(ctx, "wait", p.opts.WaitReplicas, (callTimeout / 2).Milliseconds())
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	if n, _ := wait.Int(); n < p.opts.WaitReplicas {
		return nil, notReadyError(fmt.Sprintf("%d of %d replicas confirmed the write", n, p.opts.WaitReplicas))
	}
	return cmd.Val(), nil
}

func flag(b bool) int {
	if b {
		return 1
	}
	return 0
}
