//go:build chaos

package chaos

import (
	"math/rand/v2"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/internal/testkit/rig"
)

const (
	workers, frontends = 3, 2
	lease              = time.Second
)

// fleet is all that a fault can strike.
type fleet struct {
	*rig.Load
	t       *testing.T
	random  *rand.Rand
	redis   *redistest.Server
	workers []*e2etest.Server
	links   []*testkit.FaultProxy // to Redis: each worker's, then each frontend's

	witnesses []*rig.Run // that the latest strike has started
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

// linger lets a fault last for up to d.
func (f *fleet) linger(d time.Duration) { time.Sleep(time.Duration(f.random.Int64N(int64(d)))) }

// witness starts runs that a fault needs in order to show what it does. They count as its baits.
func (f *fleet) witness(n int, agent string, tools ...string) []*rig.Run {
	runs := f.StartAlike(n, agent, tools...)
	f.witnesses = append(f.witnesses, runs...)
	return runs
}

// layer is what a fault strikes. Faults that overlap are of different layers, and the lower is
// healed first, because a process cannot start without Redis, and no run gets on without the processes.
type layer int

const (
	store layer = iota
	network
	frontend
	worker
	provider
	server
	configuration
)

// victims are a worker and a frontend. With a bait, they are those that have it.
type victims struct {
	worker, frontend int
	bait             *rig.Bait
}

type fault struct {
	name   string
	layer  layer
	then   []string     // what its baits call after their first call
	leaves []rig.Effect // what its baits must show
	strike func(*fleet, victims) (heal func())
}

// lasting reports whether a fault takes several seconds, whatever it hits.
func (f fault) lasting() bool { return f.layer == provider || f.layer == server }

var faults = []fault{
	{
		name: "kill -9 a worker", layer: worker,
		leaves: []rig.Effect{rig.Takeover, rig.Unknown, rig.Void, rig.Approval},
		strike: func(f *fleet, v victims) func() { return f.kill(f.workers[v.worker]) },
	},
	{
		name: "SIGSTOP a worker", layer: worker,
		leaves: []rig.Effect{rig.Takeover, rig.Unknown, rig.Void},
		strike: func(f *fleet, v victims) func() {
			f.workers[v.worker].Signal(syscall.SIGSTOP)
			return func() {
				f.outlastLease(v)
				f.workers[v.worker].Signal(syscall.SIGCONT)
			}
		},
	},
	{
		name: "SIGTERM a worker", layer: worker,
		leaves: []rig.Effect{rig.HandOver},
		strike: func(f *fleet, v victims) func() { return terminate(f.workers[v.worker]) },
	},
	{
		name: "cut a worker off from Redis", layer: worker,
		leaves: []rig.Effect{rig.Takeover, rig.Unknown, rig.Void},
		strike: func(f *fleet, v victims) func() {
			f.links[v.worker].Refuse(true)
			f.links[v.worker].Cut()
			return func() {
				f.outlastLease(v)
				f.links[v.worker].Refuse(false)
			}
		},
	},
	{
		name: "kill -9 a frontend", layer: frontend,
		leaves: []rig.Effect{rig.Resume},
		strike: func(f *fleet, v victims) func() { return f.kill(f.Frontends[v.frontend].Server) },
	},
	{
		name: "SIGSTOP a frontend", layer: frontend,
		strike: func(f *fleet, v victims) func() {
			f.Frontends[v.frontend].Signal(syscall.SIGSTOP)
			return func() {
				f.linger(2 * lease)
				f.Frontends[v.frontend].Signal(syscall.SIGCONT)
			}
		},
	},
	{
		name: "SIGTERM a frontend", layer: frontend,
		leaves: []rig.Effect{rig.Resume},
		strike: func(f *fleet, v victims) func() { return terminate(f.Frontends[v.frontend].Server) },
	},
	{
		name: "kill -9 Redis", layer: store,
		strike: func(f *fleet, _ victims) func() {
			f.redis.Kill()
			return func() {
				f.linger(2 * lease)
				f.redis.Restart()
			}
		},
	},
	{
		name: "SIGSTOP Redis", layer: store,
		strike: func(f *fleet, _ victims) func() {
			f.redis.Pause()
			return func() {
				f.linger(2 * lease)
				f.redis.Resume()
			}
		},
	},
	{
		name: "cut Redis connections", layer: network,
		strike: func(f *fleet, _ victims) func() { return f.repeatedly(f.cutRedisLink, 20) },
	},
	{
		name: "cut MCP connections", layer: network,
		leaves: []rig.Effect{rig.Unknown},
		strike: func(f *fleet, _ victims) func() { return f.repeatedly(f.ToolLink.Cut, 2) },
	},
	{
		name: "the provider answers 503", layer: provider,
		leaves: []rig.Effect{rig.ModelDelay, rig.Retry},
		strike: func(f *fleet, _ victims) func() { return f.providerOutage(answer503) },
	},
	{
		name: "the provider refuses connections", layer: provider,
		leaves: []rig.Effect{rig.ModelDelay, rig.Retry, rig.Void},
		strike: func(f *fleet, _ victims) func() { return f.providerOutage(refuseConnections) },
	},
	{
		name: "the MCP gateway answers 503", layer: server, then: []string{rig.Look, rig.Charge},
		leaves: []rig.Effect{rig.ServerDelay, rig.Retry, rig.Resend},
		strike: func(f *fleet, _ victims) func() { return f.serverOutage(answer503) },
	},
	{
		name: "the MCP server refuses connections", layer: server, then: []string{rig.Look, rig.Charge},
		leaves: []rig.Effect{rig.ServerDelay, rig.Retry, rig.Unsent},
		strike: func(f *fleet, _ victims) func() { return f.serverOutage(refuseConnections) },
	},
	{
		name: "stdio writes queue up", layer: server,
		leaves: []rig.Effect{rig.TurnDelay, rig.Retry},
		strike: (*fleet).queueWrites,
	},
	{
		name: "rename a server", layer: configuration, then: []string{rig.Refund},
		leaves: []rig.Effect{rig.OldName, rig.Approval},
		strike: func(f *fleet, v victims) func() { return f.rename(v, allWorkers()...) },
	},
	{
		name: "rename a server unevenly", layer: configuration, then: []string{rig.Refund, rig.Refund, rig.Refund},
		leaves: []rig.Effect{rig.OldName, rig.HandOver},
		strike: (*fleet).renameUnevenly,
	},
	{
		name: "change the servers' settings", layer: configuration, then: []string{rig.Save},
		leaves: []rig.Effect{rig.NewSettings},
		strike: (*fleet).changeSettings,
	},
	{
		name: "add an agent to one worker", layer: configuration,
		leaves: []rig.Effect{rig.WorkerDelay, rig.HandOver},
		strike: (*fleet).addAgent,
	},
}

// cutRedisLink cuts a process's connections now, or else once Redis has acted on its next write
// of some kind, so that just the reply is lost.
func (f *fleet) cutRedisLink() {
	i, writes := f.random.IntN(len(f.links)), []string{"commit", "commit", "claim"}
	if i >= workers {
		writes = []string{"create", "create", "signal"}
	}
	if f.random.IntN(3) == 0 {
		f.links[i].Cut()
	} else {
		f.links[i].DropReplyTo(rig.Operation(writes[f.random.IntN(len(writes))]))
	}
}

func (f *fleet) kill(server *e2etest.Server) (heal func()) {
	server.Kill()
	return func() {
		f.linger(lease / 2)
		server.Restart()
	}
}

func terminate(server *e2etest.Server) (heal func()) {
	server.Signal(syscall.SIGTERM)
	server.Stderr.Await(`"msg":"stopping`)
	return func() {
		server.Wait()
		server.Restart()
	}
}

// outlastLease brings a worker back when it can do the most harm: just after its runs were taken,
// or without a bait, at any time around the end of its lease.
func (f *fleet) outlastLease(v victims) {
	if v.bait == nil {
		f.linger(2 * lease)
		return
	}
	v.bait.WaitForTakeover()
	f.linger(200 * time.Millisecond)
}

// repeatedly strikes now, and some more times within half a second before it heals.
func (f *fleet) repeatedly(strike func(), times int) (heal func()) {
	strike()
	return func() {
		for range times {
			f.linger(500 * time.Millisecond / time.Duration(times))
			strike()
		}
	}
}
