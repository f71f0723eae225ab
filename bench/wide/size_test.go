//go:build linux

package wide

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/bench/measure"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/scripted"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// pair measures a job at its usual size and at ten times that. No cost per unit should rise from one to the other,
// unless prompt-B rises too: a model must be sent the whole conversation each time.
func pair(b *testing.B, usual, large int, run func(b *testing.B, n int)) {
	for _, n := range []int{usual, large} {
		b.Run(strconv.Itoa(n), func(b *testing.B) { run(b, n) })
	}
}

// repeats is a load of one client.
func repeats(jobs int) load { return load{clients: 1, jobs: size(jobs, 1)} }

// BenchmarkSession is one session in which each run is the support task.
func BenchmarkSession(b *testing.B) {
	pair(b, size(50, 2), size(500, 5), func(b *testing.B, runs int) {
		r := newModel(b, supportTask(func(ctx context.Context, c scripted.Conversation) scripted.Reply {
			seen := 0
			for _, message := range c.Messages {
				if message.Role == model.User {
					seen++
				}
			}
			if c.Input() != fmt.Sprint("Input ", seen) {
				return refuse("%s came with %d inputs", c.Input(), seen)
			}
			return sayAnswer(ctx, c)
		})).serve(b, "openai-chat", overStreamableHTTP(b, newDesk()))
		runIn := func(session string) job {
			return func(ctx context.Context, i int) error {
				request := &runnelv1.CreateRunRequest{
					Agent:     "agent",
					SessionId: session,
					Input:     fmt.Sprint("Input ", i+1),
				}
				_, err := r.stream(ctx, request, supportAnswer)
				return err
			}
		}
		repeats(10).drive(b, runIn("warm-up"))
		c := r.cost(b, load{clients: 1, jobs: runs}, runIn("timed"))
		c.report(b, 1, "run")
		b.ReportMetric(ms(measure.Percentile(c.took[runs*9/10:], 50)), "last-tenth-p50-ms")
	})
}

// serveSteps serves an agent whose runs take so many model calls, each but the last with a tool call.
func serveSteps(b *testing.B, steps int) *rig {
	return newModel(b, func(ctx context.Context, c scripted.Conversation) scripted.Reply {
		done := len(c.Results())
		switch {
		case done > 0 && c.Last().Text != order:
			return refuse("result %d is %q", done, c.Last().Text)
		case done < steps-1:
			return scripted.Call("support__get_order", `{"order_id":"O-100"}`)
		default:
			return sayAnswer(ctx, c)
		}
	}).serve(b, "openai-chat", overStreamableHTTP(b, newDesk()))
}

// BenchmarkSteps is a long run.
func BenchmarkSteps(b *testing.B) {
	pair(b, size(20, 3), size(200, 6), func(b *testing.B, steps int) {
		r := serveSteps(b, steps)
		r.time(b, repeats(2000/steps), steps, "step", r.support("agent"))
	})
}

// BenchmarkGetRun reads a long run that has ended.
func BenchmarkGetRun(b *testing.B) {
	readLongRun(b, func(ctx context.Context, r *rig, id string, steps int) error {
		run, err := r.GetRun(ctx, &runnelv1.GetRunRequest{RunId: id})
		if err == nil && len(run.GetToolCalls()) != steps-1 {
			return fmt.Errorf("%d steps show %d calls", steps, len(run.GetToolCalls()))
		}
		return answered(run, err)
	})
}

// BenchmarkReplay watches a long run that has ended, from its first event.
func BenchmarkReplay(b *testing.B) {
	readLongRun(b, func(ctx context.Context, r *rig, id string, _ int) error {
		events, err := r.WatchRun(ctx, &runnelv1.WatchRunRequest{RunId: id})
		if err != nil {
			return err
		}
		return new(transcript).finish(events, supportAnswer)
	})
}

func readLongRun(b *testing.B, read func(ctx context.Context, r *rig, id string, steps int) error) {
	pair(b, size(20, 3), size(200, 6), func(b *testing.B, steps int) {
		r := serveSteps(b, steps)
		id, err := r.stream(b.Context(), task("agent"), supportAnswer)
		require.NoError(b, err)
		r.time(b, repeats(300), steps, "step", func(ctx context.Context, _ int) error {
			return read(ctx, r, id, steps)
		})
	})
}

// serveResult serves the support task with a second result of so many KB. The model is sent the first 100 KiB.
func serveResult(b *testing.B, kb int) *rig {
	desk := newDesk()
	result := orderHistory(kb * 1000)
	addLookup(desk, "get_order", "order_id", "O-100", result)
	return newModel(b, supportTask(func(ctx context.Context, c scripted.Conversation) scripted.Reply {
		if !strings.Contains(c.Last().Text, result[:50_000]) {
			return refuse("the result's start is missing from its %d bytes", len(c.Last().Text))
		}
		return sayAnswer(ctx, c)
	})).serve(b, "openai-chat", overStreamableHTTP(b, desk))
}

// BenchmarkResult is the support task with a large result.
func BenchmarkResult(b *testing.B) {
	pair(b, 100, 1000, func(b *testing.B, kb int) {
		r := serveResult(b, kb)
		l := repeats(50)
		c := r.time(b, l, kb, "KB", r.support("agent"))
		b.ReportMetric(c.redis["data_bytes"]/float64(l.jobs*kb), "stored-B/KB")

		run, err := r.createAndWait(b.Context(), "agent")
		require.NoError(b, answered(run, err))
		require.GreaterOrEqual(b, run.GetToolCalls()[1].GetResult().GetSizeBytes(), int64(kb*1000))
	})
}

// BenchmarkAnswer is the support task with a long answer.
func BenchmarkAnswer(b *testing.B) {
	pair(b, 410, 4096, func(b *testing.B, tokens int) {
		chunks := words(tokens)
		answer := strings.Join(chunks, "")
		r := newModel(b, supportTask(scripted.Steps(scripted.Say(chunks...)))).serve(b, "openai-chat",
			overStreamableHTTP(b, newDesk()))
		r.time(b, repeats(100), tokens, "token", func(ctx context.Context, _ int) error {
			_, err := r.stream(ctx, task("agent"), answer)
			return err
		})
	})
}
