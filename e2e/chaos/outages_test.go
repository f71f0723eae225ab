//go:build chaos

package chaos

import (
	"time"

	"github.com/runnel-dev/runnel/internal/testkit/rig"
)

// outlastAttempts is how long the provider stays down after a run has said that it waits, which is half a
// second after its first failure. Four attempts, with their pauses, take at most 3.5 s.
const outlastAttempts = 3500 * time.Millisecond

// ordinary is an agent with default settings.
const ordinary = "anthropic"

// The ways in which an HTTP server is down.
func answer503(g *rig.Gateway) (restore func()) {
	g.Answer503(true)
	return func() { g.Answer503(false) }
}

func refuseConnections(g *rig.Gateway) (restore func()) {
	g.Stop()
	return g.Start
}

// providerOutage lasts longer than a few attempts would. One witness waits it out, and one gives up and is retried.
func (f *fleet) providerOutage(takeDown func(*rig.Gateway) func()) (heal func()) {
	restore := takeDown(f.ModelLink)
	patient := f.witness(1, ordinary, rig.Charge)[0]
	f.witness(1, rig.Hasty, rig.Charge)
	return func() {
		patient.WaitForDelay()
		time.Sleep(outlastAttempts)
		restore()
	}
}

// serverOutage may last beyond the two seconds after which a run looks for a worker that has the server up.
func (f *fleet) serverOutage(takeDown func(*rig.Gateway) func()) (heal func()) {
	restore := takeDown(f.ToolLink)
	patient := f.witness(1, ordinary, rig.Look, rig.Charge)[0]
	f.witness(3, rig.Hasty, rig.Look, rig.Charge)
	return func() {
		patient.WaitForDelay()
		time.Sleep(time.Second)
		f.linger(1500 * time.Millisecond)
		restore()
	}
}

// queueWrites gives the stdio server more writes than it can do. Those of hasty runs come last.
func (f *fleet) queueWrites(victims) (heal func()) {
	f.SlowSaves(true)
	writers := f.witness(10, ordinary, rig.Save)
	f.witness(2, rig.Hasty, rig.Charge, rig.Save)
	return func() {
		for _, writer := range writers {
			writer.WaitForDelay()
		}
		time.Sleep(time.Second)
		f.SlowSaves(false)
	}
}
