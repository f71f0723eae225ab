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

// configFile names a worker's own configuration file. With one shared file, a restart would give a worker a
// configuration that was meant only for others.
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

// signalReload tells some workers to reload. Another fault may have killed, frozen or stopped them, so call await
// only after that has been healed.
func (f *fleet) signalReload(config rig.Config, some []int) (await func()) {
	pids := map[int]int{}
	for _, worker := range some {
		f.Write(configFile(worker), config.YAML())
		f.workers[worker].Signal(syscall.SIGHUP)
		pids[worker] = f.workers[worker].Pid()
	}
	return func() {
		for worker, pid := range pids {
			if f.workers[worker].Pid() == pid { // A restarted worker has read the file already.
				require.True(f.t, f.workers[worker].AwaitReload(), "worker %d refused a reload", worker)
			}
		}
		f.SetConfig(config)
	}
}

// rollOut gives some workers a configuration now, and the others when finish is called.
func (f *fleet) rollOut(v targets, config rig.Config, first ...int) (finish func()) {
	await := sync.OnceFunc(f.signalReload(config, first))
	if v.paused != nil {
		await() // No other fault has been injected yet, and the paused run is to go on under the new configuration.
	}
	return func() {
		await()
		f.signalReload(config, allWorkersBut(first...))()
	}
}

// rename gives the ledger's HTTP server a name that it has never had.
//
// Only a worker that saw the reload knows the old name, and a run that uses that name fails if no such worker is
// left. That cannot happen here: a round restarts at most two of the three workers, and healing waits for every
// run that may use the old name. So any failure is a violation.
func (f *fleet) rename(v targets, first ...int) (heal func()) {
	config := f.Config()
	config.Renames++
	finish := f.rollOut(v, config, first...)
	return func() {
		finish()
		f.AwaitBegun()
	}
}

// renameUnevenly leaves one worker with the old name, one with both, and one that never knew the old one.
func (f *fleet) renameUnevenly(v targets) (heal func()) {
	if v.paused == nil {
		// No worker is restarted, because the round's first fault may keep it from starting.
		return f.rename(v, v.worker)
	}
	restarted := (v.worker + 1) % workers
	heal = f.rename(v, v.worker, restarted)
	terminate(f.workers[restarted])()
	return heal
}

// changeSettings replaces the connections to both MCP servers, on the target worker or on all workers at once.
func (f *fleet) changeSettings(v targets) (heal func()) {
	config := f.Config()
	config.Edition++
	if f.random.IntN(2) == 0 {
		return f.rollOut(v, config, v.worker)
	}
	return f.rollOut(v, config, allWorkers()...)
}

// addAgent starts runs of an agent that only the frontends know, and then gives the agent to one worker. After
// each approval, a worker without the agent may claim the run.
func (f *fleet) addAgent(v targets) (heal func()) {
	config := f.Config()
	config.AddedAgents++
	runs := f.startChecked(4, rig.AddedAgent(config.AddedAgents), rig.Refund, rig.Refund)
	if v.paused != nil {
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
	config.AddedAgents++
	f.Write("runnel.yaml", config.YAML())
}
