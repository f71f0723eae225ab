//go:build chaos

package chaos

import (
	"time"

	"github.com/runnel-dev/runnel/internal/testkit/rig"
)

// outlastAttempts is how long the provider stays down after a run has reported its delay. It is as long as four
// attempts can take with their pauses, so a run that gave up after a few attempts would be noticed.
const outlastAttempts = 3500 * time.Millisecond

// ordinary is an agent with default settings.
const ordinary = "anthropic"

// answer503 and refuseConnections are the two ways in which an HTTP server is down.
func answer503(g *rig.Gateway) (restore func()) {
	g.Answer503(true)
	return func() { g.Answer503(false) }
}

func refuseConnections(g *rig.Gateway) (restore func()) {
	g.Stop()
	return g.Start
}

// providerOutage takes the provider down. One checked run waits the outage out, and one gives up and is retried.
func (f *fleet) providerOutage(takeDown func(*rig.Gateway) func()) (heal func()) {
	restore := takeDown(f.ModelLink)
	patient := f.startChecked(1, ordinary, rig.Charge)[0]
	f.startChecked(1, rig.Hasty, rig.Charge)
	return func() {
		patient.WaitForDelay()
		time.Sleep(outlastAttempts)
		restore()
	}
}

// serverOutage takes the MCP server down for longer than a hasty run waits. Sometimes that is also longer than the
// two seconds after which a run looks for a worker on which the server is up.
func (f *fleet) serverOutage(takeDown func(*rig.Gateway) func()) (heal func()) {
	restore := takeDown(f.ToolLink)
	patient := f.startChecked(1, ordinary, rig.Look, rig.Charge)[0]
	f.startChecked(3, rig.Hasty, rig.Look, rig.Charge)
	return func() {
		patient.WaitForDelay()
		time.Sleep(time.Second)
		f.sleepUpTo(1500 * time.Millisecond)
		restore()
	}
}

// queueWrites gives the stdio server more writes than it can do, for longer than a hasty run waits. The hasty
// runs' writes come last.
func (f *fleet) queueWrites(targets) (heal func()) {
	f.SlowSaves(true)
	writers := f.startChecked(10, ordinary, rig.Save)
	f.startChecked(2, rig.Hasty, rig.Charge, rig.Save)
	return func() {
		for _, writer := range writers {
			writer.WaitForDelay()
		}
		time.Sleep(time.Second)
		f.SlowSaves(false)
	}
}
