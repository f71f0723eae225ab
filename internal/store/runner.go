package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/runnel-dev/runnel/internal/base/allowance"
)

// problemLogPause is how long a problem that a script keeps reporting goes unlogged.
const problemLogPause = time.Minute

// Runner runs one script's operations on one partition. It is safe for concurrent use.
type Runner struct {
	// OnProblem, if set before the first call, is called for each problem that has not been logged lately.
	// A problem is an error that the script met and went on from, such as a damaged record.
	OnProblem func()

	partition *Partition
	script    *Script
	// header is the start of every call after the script's hash: see lua/keys.lua and lua/arguments.lua.
	header  []any
	setting atomic.Value
}

// Runner returns a runner of a script. All runners of a partition share its connections.
func (p *Partition) Runner(script *Script) *Runner {
	publish := "PUBLISH"
	if p.store.clustered() {
		publish = "SPUBLISH"
	}
	const keyCount = 2
	header := []any{keyCount, p.prefix + "meta", p.prefix + "absent", p.store.node, publish}
	r := &Runner{partition: p, script: script, header: header}
	r.SetSetting("")
	return r
}

// SetSetting sets a text that every later call passes to the script, which reads it as `setting`.
func (r *Runner) SetSetting(text string) { r.setting.Store(text) }

// Call runs one operation, in a script call that it may share with others. In an outage it fails at once.
// The error is one of the script's refusals, or wraps ErrUnavailable or ErrScript, or is the context's.
func (r *Runner) Call(ctx context.Context, name string, args ...any) (Reply, error) {
	results, err := r.CallAll(ctx, []Op{NewOp(name, args...)})
	if err != nil {
		return nil, err
	}
	return results.At(0)
}

// CallAll is Call for operations that must run in order, in one script call. Within an [allowance.Read], it
// counts the replies, and so can fail for lack of room.
func (r *Runner) CallAll(ctx context.Context, ops []Op) (Results, error) {
	results, err := r.partition.batcher.run(ctx, r, ops)
	if err != nil {
		return Results{}, err
	}
	return results, allowance.Count(ctx, results.replies[:len(ops)].size())
}

// Exec runs operations in a script call of their own, at once and even in an outage. It is for code
// that groups its operations itself. After an error, they may or may not have been applied.
func (r *Runner) Exec(ops []Op) (Results, error) {
	s := r.partition.store
	if s.WaitsForReplicas() {
		ops = append(ops[:len(ops):len(ops)], Op{Name: "pulse"})
	}
	assembled := r.script.assemble()
	script := assembled.forRedis
	if s.opts.InProcess {
		script = assembled.forMiniredis
	}
	command := make([]any, 0, 3+len(r.header)+countArgs(ops))
	command = append(command, "evalsha", script.hash)
	command = append(command, r.header...)
	command = append(command, r.setting.Load())
	command = assembled.appendOps(command, ops)

	ctx, cancel := context.WithTimeout(s.life, CallTimeout)
	defer cancel()
	replies, err := r.partition.send(ctx, command)
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		command[0] = "eval"
		command[1] = script.text
		replies, err = r.partition.send(ctx, command)
	}
	if isScriptError(err) {
		return Results{}, r.script.failure(err.Error())
	}
	if err != nil {
		return Results{}, &callError{err}
	}

	var problems []string
	replies[len(ops):].Scan(&problems)
	for _, problem := range problems {
		r.ReportProblem(r.script.locate(problem))
	}
	return Results{script: r.script, replies: replies}, nil
}

// ReportProblem logs a problem and calls OnProblem, unless the same problem has been logged lately.
func (r *Runner) ReportProblem(problem string) {
	s := r.partition.store
	if logged, ok := s.loggedProblems.Get(problem); ok && time.Since(logged) < problemLogPause {
		return
	}
	s.loggedProblems.Add(problem, time.Now())
	s.log.Error("the store's script met an error, and went on", "partition", r.partition.index, "error", problem)
	if r.OnProblem != nil {
		r.OnProblem()
	}
}

// isScriptError tells a script that ran and raised an error from a store that did not run it. Redis
// names the script "user_script" in such an error, and miniredis calls every one an error of compiling.
func isScriptError(err error) bool {
	if _, replied := errors.AsType[redis.Error](err); !replied {
		return false
	}
	return strings.Contains(err.Error(), "user_script") || strings.Contains(err.Error(), "Error compiling script")
}

func (p *Partition) send(ctx context.Context, command []any) (Reply, error) {
	cmd := redis.NewSliceCmd(ctx, command...)
	cmd.SetFirstKeyPos(firstKeyPosition)
	if p.store.WaitsForReplicas() {
		return p.sendAndWait(ctx, cmd)
	}
	_ = p.store.client.Process(ctx, cmd) // cmd holds the error
	return cmd.Result()
}

// sendAndWait returns once replicas have confirmed a script's writes. WAIT covers only the writes of
// its own connection, so it follows the script in one pipeline.
func (p *Partition) sendAndWait(ctx context.Context, cmd *redis.SliceCmd) (Reply, error) {
	master := redis.Cmdable(p.store.client)
	if cluster, ok := p.store.client.(*redis.ClusterClient); ok {
		// A single node's client follows no redirection, so after a failure the slots are looked up again.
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
	wanted := p.store.opts.WaitReplicas
	pipe := master.Pipeline()
	_ = pipe.Process(ctx, cmd) // it only adds the command to the pipeline
	wait := pipe.Do(ctx, "wait", wanted, (CallTimeout / 2).Milliseconds())
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	if confirmed, _ := wait.Int(); confirmed < wanted {
		return nil, notReadyError(fmt.Sprintf("%d of %d replicas confirmed the write", confirmed, wanted))
	}
	return cmd.Val(), nil
}
