//go:build linux

package wide

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/runnel-dev/runnel/bench/measure"
	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// The pace of the fixture's paced model. The sleeps in this file are the model's time, which is part of the
// workload.
const (
	firstToken = 500 * time.Millisecond
	perToken   = 20 * time.Millisecond
)

// BenchmarkTokenLatency is the time from a model's sending of a token to its client's receipt, with
// 500 paced runs at once. The model and the clients share this process, and so a clock.
func BenchmarkTokenLatency(b *testing.B) {
	inBothLayouts(b, tokenLatency)
}

func tokenLatency(b *testing.B, start starter) {
	l := load{clients: size(500, 2), jobs: size(1500, 2)}
	tokens := len(supportTokens)
	epoch := time.Now()
	sent := make([]atomic.Int64, l.jobs*tokens) // by run, then token
	latency := make([]time.Duration, len(sent))
	script := supportTask(func(_ context.Context, c scripted.Conversation) scripted.Reply {
		run, err := strconv.Atoi(c.Input())
		if err != nil {
			return refuse("%v", err)
		}
		stamp := func(token int) { sent[run*tokens+token].Store(int64(time.Since(epoch))) }
		reply := scripted.Say(supportTokens...)
		began := time.Now()
		reply.After = func(i int) {
			time.Sleep(time.Until(began.Add(perToken * time.Duration(i+1))))
			if i+1 < tokens {
				stamp(i + 1)
			}
		}
		stamp(0)
		return reply
	})
	m := newModel(b, func(ctx context.Context, c scripted.Conversation) scripted.Reply {
		time.Sleep(firstToken)
		return script(ctx, c)
	})
	r := start(b, m.config("openai-chat", overStreamableHTTP(b, newDesk())))

	r.time(b, l, 1, "run", func(ctx context.Context, run int) error {
		events, err := r.StreamRun(ctx, &runnelv1.CreateRunRequest{Agent: "agent", Input: strconv.Itoa(run)})
		if err != nil {
			return err
		}
		var t transcript
		next := 0
		length := 0 // the tokens that have arrived whole, and their bytes
		if err := t.until(events, func(event *runnelv1.Event) bool {
			for now := time.Since(epoch); next < tokens && length+len(supportTokens[next]) <= t.text.Len(); next++ {
				latency[run*tokens+next] = now - time.Duration(sent[run*tokens+next].Load())
				length += len(supportTokens[next])
			}
			return event.GetRunFinished() != nil
		}); err != nil {
			return err
		}
		return t.finish(events, supportAnswer)
	})
	reportSpread(b, "token-", latency)
	b.ReportMetric(ms(measure.Percentile(latency, 100)), "token-max-ms")
}

// BenchmarkInFlight is the memory of a frontend and a worker with 5,000 runs that stream to clients.
func BenchmarkInFlight(b *testing.B) {
	runs := size(5000, 10)
	reportMemory := func(b *testing.B, r *rig) {
		_, frontend := memory(b, r.servers[0])
		_, worker := memory(b, r.servers[1])
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(frontend, "frontend-peak-MiB")
		b.ReportMetric(worker, "worker-peak-MiB")
		b.ReportMetric(frontend+worker, "both-peak-MiB")
	}

	// In this case all runs are streaming their answers at once. Each gets a token a second, and none may end
	// until all have streamed for a while.
	b.Run("streaming", func(b *testing.B) {
		mayEnd, release := context.WithCancel(b.Context())
		defer release()
		m := newModel(b, supportTask(func(context.Context, scripted.Conversation) scripted.Reply {
			reply := scripted.Say(supportTokens...)
			reply.After = func(i int) {
				if i == len(supportTokens)-2 {
					<-mayEnd.Done()
				}
				_ = sleep.For(mayEnd, time.Second)
			}
			return reply
		}))
		r := serveApart(b, m.config("openai-chat", overStreamableHTTP(b, newDesk())))
		clients := dialFor(r.front, runs)
		var streaming atomic.Int64
		load{clients: runs, jobs: runs}.drive(b, func(ctx context.Context, i int) error {
			events, err := clients(i).StreamRun(ctx, task("agent"))
			if err != nil {
				return err
			}
			var t transcript
			if err := t.until(events, isText); err != nil {
				return err
			}
			if streaming.Add(1) == int64(runs) {
				time.AfterFunc(time.Duration(size(10, 1))*time.Second, release)
			}
			return t.finish(events, supportAnswer)
		})
		reportMemory(b, r)
	})

	// The paced workload, in which runs come and go.
	b.Run("paced", func(b *testing.B) {
		r := serveApart(b, fixture(b))
		r.time(b, load{clients: runs, jobs: size(3*runs, runs)}, 1, "run", r.support("paced"))
		reportMemory(b, r)
	})
}

// dialFor spreads streams over connections, a hundred to each.
func dialFor(server *e2etest.Server, streams int) func(i int) *apptest.Clients {
	clients := make([]*apptest.Clients, (streams+99)/100)
	for i := range clients {
		clients[i] = server.Dial()
	}
	return func(i int) *apptest.Clients { return clients[i/100] }
}
