//go:build chaos

package chaos

import (
	"fmt"
	"slices"
	"sync"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/rig"
)

// Each worker has a configuration file of its own, so a restart does not change what it has.
func configFile(worker int) string { return fmt.Sprintf("worker-%d.yaml", worker) }

func allWorkers() []int { return allWorkersBut() }

func allWorkersBut(some ...int) (others []int) {
	for worker := range workers {
		if !slices.Contains(some, worker) {
			others = append(others, worker)
		}
	}
	return others
}

// signalReload has some workers reload. They may be dead, frozen or stopping, so call await only once
// they are back.
func (f *fleet) signalReload(config rig.Config, some []int) (await func()) {
	pids := map[int]int{}
	for _, worker := range some {
		f.Write(configFile(worker), config.YAML())
		f.workers[worker].Signal(syscall.SIGHUP)
		pids[worker] = f.workers[worker].Pid()
	}
	return func() {
		for worker, pid := range pids {
			if f.workers[worker].Pid() == pid { // a new process has read the file at its start
				require.True(f.t, f.workers[worker].AwaitReload(), "worker %d refused a reload", worker)
			}
		}
		f.SetConfig(config)
	}
}

// rollOut gives some workers a configuration now, and the others when finish is called.
func (f *fleet) rollOut(v victims, config rig.Config, first ...int) (finish func()) {
	await := sync.OnceFunc(f.signalReload(config, first))
	if v.bait != nil {
		await() // nothing else is broken yet, and the bait is to go on under the new configuration
	}
	return func() {
		await()
		f.signalReload(config, allWorkersBut(first...))()
	}
}

// rename gives the ledger's HTTP server a name that it has never had.
//
// Only a worker that saw the reload knows the old name, and a run fails if no such worker is left. A round
// restarts at most two of the three, and this one lasts until every run that may use the old name has
// ended. So the judge need allow no failure.
func (f *fleet) rename(v victims, first ...int) (heal func()) {
	config := f.Config()
	config.Renames++
	finish := f.rollOut(v, config, first...)
	return func() {
		finish()
		f.AwaitBegun()
	}
}

// renameUnevenly leaves one worker with the old name, one with both, and one that never knew the old one.
func (f *fleet) renameUnevenly(v victims) (heal func()) {
	if v.bait == nil {
		return f.rename(v, v.worker) // the round's first fault may be keeping processes from starting
	}
	restarted := (v.worker + 1) % workers
	heal = f.rename(v, v.worker, restarted)
	terminate(f.workers[restarted])()
	return heal
}

// changeSettings replaces the connections to both MCP servers, on the victim or on all workers at once.
func (f *fleet) changeSettings(v victims) (heal func()) {
	config := f.Config()
	config.Edition++
	if f.random.IntN(2) == 0 {
		return f.rollOut(v, config, v.worker)
	}
	return f.rollOut(v, config, allWorkers()...)
}

// addAgent starts runs of an agent that only the frontends have, and then gives it to one worker. Each
// approval lets another worker claim the run.
func (f *fleet) addAgent(v victims) (heal func()) {
	config := f.Config()
	config.Newcomers++
	runs := f.witness(4, rig.Newcomer(config.Newcomers), rig.Refund, rig.Refund)
	if v.bait != nil {
		runs[0].WaitForDelay()
	}
	finish := f.rollOut(v, config, v.worker)
	return func() {
		runs[0].Wait()
		finish()
		f.offerNextAgent()
		for _, frontend := range f.Frontends {
			require.True(f.t, frontend.Reload(), "a frontend refused a reload")
		}
	}
}

// offerNextAgent writes the frontends' configuration, which is one agent ahead of the workers'.
func (f *fleet) offerNextAgent() {
	config := f.Config()
	config.Newcomers++
	f.Write("runnel.yaml", config.YAML())
}
