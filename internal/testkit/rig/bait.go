package rig

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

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

// Bait starts a run that calls [Charge] and then each of some more tools, and returns once it is held.
func (l *Load) Bait(phase Phase, then ...string) *Bait {
	return l.hold(l.newRun(append([]string{Charge}, then...)...), phase)
}

func (l *Load) hold(run *Run, phase Phase) *Bait {
	b := &Bait{Run: run, phase: phase, held: make(chan string, 1), released: make(chan struct{})}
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

// InterruptWrite interrupts a session's run in an unsafe call, with a run that wants the same tool and
// whose client denies it. So the session keeps its guard until the turn that Judge adds.
func (l *Load) InterruptWrite() {
	first, second := l.newRun(Charge), l.newRun(Charge)
	l.makeSession([]*Run{first, second})
	first.mayBeCancelled = true
	second.denies, second.request.OnBusy = true, runnelv1.BusyPolicy_BUSY_POLICY_INTERRUPT

	bait := l.hold(first, InTool)
	l.launch(second)
	bait.Wait()
	bait.Release()
}
