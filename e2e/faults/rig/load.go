package rig

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/sleep"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Load is a seeded mix of runs: plain and in sessions, with safe, unsafe and parallel calls,
// approvals, denials, cancels and interrupts. Its methods are for the test's goroutine.
type Load struct {
	*Rig
	// Frontends are those that the clients choose among. Set them before the first run.
	Frontends []Frontend

	t        testing.TB
	random   *rand.Rand
	runs     []*Run
	sessions [][]*Run
	baits    sync.Map // by job
	clients  sync.WaitGroup
	inFlight atomic.Int64

	mu         sync.Mutex
	violations []Violation
}

// NewLoad prepares a load. settings is more top-level YAML.
func NewLoad(t testing.TB, seed uint64, settings string) *Load {
	t.Helper()
	l := &Load{t: t, random: rand.New(rand.NewPCG(seed, 0))}
	model := scripted.Handler{Script: l.script, Rejected: func(err error) { l.report(BadHistory, nil, "the model rejected a request: %v", err) }}
	l.Rig = New(t, model, NewLedger(l.work), settings)
	t.Cleanup(l.clients.Wait)
	return l
}

// The model and the tools take a while, so that a fault finds runs in every phase.
func (l *Load) script(ctx context.Context, c scripted.Conversation) scripted.Reply {
	job, reply := carryOut(c)
	reply.After = func(int) {
		l.spring(ctx, job, InStream, WorkerOf(c.Header))
		_ = sleep.For(ctx, rand.N(30*time.Millisecond))
	}
	return reply.Thinking("Let me see.")
}

func (l *Load) work(ctx context.Context, d Delivery) {
	l.spring(ctx, jobOf(d.Key), InTool, d.Worker)
	_ = sleep.For(ctx, rand.N(150*time.Millisecond))
}

func jobOf(key string) string {
	job, _, _ := strings.Cut(key, "/")
	return job
}

// InFlight returns how many runs have been accepted and not seen to end.
func (l *Load) InFlight() int { return int(l.inFlight.Load()) }

// Start begins n runs at random moments within a span, and does not wait.
func (l *Load) Start(n int, span time.Duration) []*Run {
	first := len(l.runs)
	for n > 0 {
		turns := []*Run{l.randomRun()}
		if l.chance(4) {
			for range min(l.random.IntN(4), n-1) {
				turns = append(turns, l.randomRun())
			}
			l.makeSession(turns)
		}
		n -= len(turns)
		delay := time.Duration(l.random.Int64N(int64(span)))
		l.clients.Go(func() {
			_ = sleep.For(l.t.Context(), delay)
			for i, run := range turns {
				if i > 0 && run.eager {
					<-turns[i-1].accepted
				} else if i > 0 {
					<-turns[i-1].done
				}
				l.launch(run)
			}
		})
	}
	return l.runs[first:]
}

func (l *Load) chance(oneIn int) bool { return l.random.IntN(oneIn) == 0 }

func (l *Load) newRun(steps ...string) *Run {
	job, agents := fmt.Sprint("job-", len(l.runs)+1), providers.Types()
	run := &Run{
		load: l, job: job, approved: map[string]bool{},
		request:  &runnelv1.CreateRunRequest{Agent: agents[l.random.IntN(len(agents))], Input: errand(job, steps...), RequestId: job},
		accepted: make(chan struct{}), spoke: make(chan struct{}), takenOver: make(chan struct{}), done: make(chan struct{}),
	}
	run.frontend.Store(int64(l.random.IntN(len(l.Frontends))))
	l.runs = append(l.runs, run)
	return run
}

func (l *Load) randomRun() *Run {
	run := l.newRun(randomSteps(l.random)...)
	run.habits = habits{detaches: l.chance(3), prompt: l.chance(2), denies: l.chance(5), eager: l.chance(2)}
	if l.chance(8) {
		run.cancelAt, run.mayBeCancelled = 1+l.random.IntN(16), true
	}
	if l.chance(8) {
		run.leaveAt = 1 + l.random.IntN(16)
	}
	return run
}

func (l *Load) makeSession(turns []*Run) {
	for i, run := range turns {
		run.earlier, run.request.SessionId = turns[:i], "session-of-"+turns[0].job
		if run.eager && l.chance(4) {
			run.request.OnBusy = runnelv1.BusyPolicy_BUSY_POLICY_INTERRUPT
			for _, earlier := range run.earlier {
				earlier.mayBeCancelled = true
			}
		}
	}
	l.sessions = append(l.sessions, turns)
}

// Phase is where a bait is held.
type Phase int

// The phases.
const (
	InTool   Phase = iota // an unsafe call has taken effect, and its reply is not out yet
	InStream              // the client has part of the turn that will ask for that call
)

// Bait is a run that is held in a known place, so that a fault is sure to hit something. It is
// judged like any other.
type Bait struct {
	*Run
	// Worker is the name of the worker that has it.
	Worker string

	phase    Phase
	sprung   atomic.Bool
	held     chan string
	released chan struct{}
}

// Bait starts a run, and returns once it is held.
func (l *Load) Bait(phase Phase) *Bait {
	b := &Bait{Run: l.newRun(Charge), phase: phase, held: make(chan string, 1), released: make(chan struct{})}
	l.baits.Store(b.job, b)
	l.launch(b.Run)
	select {
	case b.Worker = <-b.held:
		b.await(b.spoke)
	case <-b.done:
		l.t.Fatalf("the bait %s ended without being held: %v", b.job, cmp.Or(b.err, fmt.Errorf("%v", b.events)))
	}
	return b
}

// Release lets the model or the tool go on.
func (b *Bait) Release() { close(b.released) }

func (l *Load) spring(ctx context.Context, job string, phase Phase, worker string) {
	found, _ := l.baits.Load(job)
	if b, ok := found.(*Bait); ok && b.phase == phase && !b.sprung.Swap(true) {
		b.held <- worker
		select {
		case <-b.released:
		case <-ctx.Done():
		}
	}
}
