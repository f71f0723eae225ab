package faults

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/internal/testkit/rig"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// durableStage has default settings, and a Redis that syncs every write as the private one does.
func durableStage(b *testing.B) *stage {
	return newStage(b, redistest.Start(b, "--appendfsync", "always").URL(), "")
}

// measure reports the median and the longest of the times that once returns.
func measure(b *testing.B, once func() time.Duration) {
	var times []time.Duration
	for b.Loop() {
		times = append(times, once())
	}
	slices.Sort(times)
	b.ReportMetric(0, "ns/op") // This hides ns/op, which would include the setting up.
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(times[len(times)-1].Seconds()*1000, "max-ms")
}

// BenchmarkRecovery sends a signal to a worker that is streaming a turn, and measures the time until the model
// gets the same request from another worker.
func BenchmarkRecovery(b *testing.B) {
	// A worker declares no other dead during its own first lease, so that time has to pass. The random part
	// spreads the signals over the time between two heartbeats.
	settle := func() { time.Sleep(5500*time.Millisecond + rand.N(time.Second)) }
	for _, fault := range []struct {
		name   string
		signal syscall.Signal
		effect rig.Effect
	}{
		{"SIGKILL", syscall.SIGKILL, rig.Takeover},
		{"SIGSTOP", syscall.SIGSTOP, rig.Takeover},
		{"SIGTERM", syscall.SIGTERM, rig.HandOver},
	} {
		b.Run(fault.name, func(b *testing.B) {
			s := durableStage(b)
			workers := map[string]*e2etest.Server{"a": s.worker("a"), "b": s.worker("b")}
			measure(b, func() time.Duration {
				id := s.begin()
				first := s.nextTurn()
				first.stall(scripted.Say("Half an ", "answer."))
				s.awaitText(id)
				if fault.effect == rig.Takeover {
					settle()
				}

				began := time.Now()
				workers[first.worker].Signal(fault.signal)
				second := s.nextTurn()
				took := time.Since(began)

				second.say("Done.")
				s.succeeds(id, rig.Tally{fault.effect: 1, rig.Void: 1})
				if fault.effect == rig.HandOver {
					workers[first.worker].Wait().OK()
				}
				workers[first.worker].Restart()
				return took
			})
		})
	}
}

// BenchmarkCancel measures the time from CancelRun until the model or the tool that the run is waiting for sees
// its request cancelled. CancelRun goes to another frontend than the one that created the run.
func BenchmarkCancel(b *testing.B) {
	for _, phase := range []struct {
		name  string
		begin func(*stage) (id string, cancelled <-chan struct{})
	}{
		{"model", func(s *stage) (string, <-chan struct{}) { return s.begin(), s.nextTurn().left }},
		{"tool", func(s *stage) (string, <-chan struct{}) {
			id, call := s.beginCall(rig.Charge)
			return id, call.left
		}},
	} {
		b.Run(phase.name, func(b *testing.B) {
			s := durableStage(b)
			s.worker("a")
			other := s.frontend()
			measure(b, func() time.Duration {
				id, cancelled := phase.begin(s)
				replied := make(chan error, 1)
				began := time.Now()
				go func() {
					_, err := other.CancelRun(b.Context(), &runnelv1.CancelRunRequest{RunId: id})
					replied <- err
				}()
				receive(b, "the cancel to arrive", cancelled)
				took := time.Since(began)
				require.NoError(b, <-replied)
				return took
			})
		})
	}
}
