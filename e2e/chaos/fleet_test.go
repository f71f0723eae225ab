//go:build chaos

package chaos

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/internal/testkit/rig"
)

// fleet is the processes and the connections that faults are injected into.
type fleet struct {
	*rig.Load
	t       *testing.T
	random  *rand.Rand
	redis   *redistest.Server
	workers []*e2etest.Server
	links   []*testkit.FaultProxy // the way to Redis of each worker, and then of each frontend

	checked []*rig.Run // the runs that the latest fault has started
}

func newFleet(t *testing.T, seed uint64, binary string) *fleet {
	f := &fleet{t: t, random: rand.New(rand.NewPCG(seed, 1)), redis: redistest.Start(t)}
	f.Load = rig.NewLoad(t, seed, "store: {lease: "+lease.String()+"}")
	f.Binary = binary
	link := func() (url string) {
		f.links = append(f.links, testkit.Proxy(t, f.redis.Addr))
		return "redis://" + f.links[len(f.links)-1].Addr
	}
	for i := range workers {
		file := f.Write(configFile(i), f.Config().YAML())
		f.workers = append(f.workers, f.Worker(strconv.Itoa(i), link(), "--config", file))
	}
	f.offerNextAgent()
	for range frontends {
		f.Frontends = append(f.Frontends, f.Frontend(link()))
	}
	return f
}

// sleepUpTo sleeps for a random time of up to d, which decides when a fault comes or how long it lasts.
func (f *fleet) sleepUpTo(d time.Duration) { time.Sleep(time.Duration(f.random.Int64N(int64(d)))) }

// startChecked starts runs that a fault needs in order to show its effects.
func (f *fleet) startChecked(n int, agent string, tools ...string) []*rig.Run {
	runs := f.StartAlike(n, agent, tools...)
	f.checked = append(f.checked, runs...)
	return runs
}
