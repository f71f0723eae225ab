//go:build chaos

package chaos

import (
	"math/rand/v2"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/runnel-dev/runnel/e2e/e2etest"
	"github.com/runnel-dev/runnel/e2e/faults/rig"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

const (
	workers, frontends = 3, 2
	lease              = time.Second
)

// fleet is all that a fault can strike.
type fleet struct {
	*rig.Load
	random  *rand.Rand
	redis   *redistest.Server
	workers []*e2etest.Server
	links   []*testkit.FaultProxy // to Redis: each worker's, then each frontend's
}

func newFleet(t *testing.T, seed uint64, binary string) *fleet {
	f := &fleet{random: rand.New(rand.NewPCG(seed, 1)), redis: redistest.Start(t)}
	f.Load = rig.NewLoad(t, seed, "store: {lease: "+lease.String()+"}")
	f.Binary = binary
	link := func() (url string) {
		f.links = append(f.links, testkit.Proxy(t, f.redis.Addr))
		return "redis://" + f.links[len(f.links)-1].Addr
	}
	for i := range workers {
		f.workers = append(f.workers, f.Worker(strconv.Itoa(i), link()))
	}
	for range frontends {
		f.Frontends = append(f.Frontends, f.Frontend(link()))
	}
	return f
}

// linger lets a fault last for up to d.
func (f *fleet) linger(d time.Duration) { time.Sleep(time.Duration(f.random.Int64N(int64(d)))) }

// layer is what a fault strikes. Faults that overlap are of different layers, and the lower is
// healed first, because a process cannot start without Redis.
type layer int

const (
	store layer = iota
	network
	frontend
	worker
)

// victims are a worker and a frontend. With a bait, they are those that have it.
type victims struct {
	worker, frontend int
	bait             *rig.Bait
}

type fault struct {
	name   string
	layer  layer
	leaves []rig.Effect // what its baits must show
	strike func(*fleet, victims) (heal func())
}

var faults = []fault{
	{"kill -9 a worker", worker, []rig.Effect{rig.Takeover, rig.Unknown, rig.Void, rig.Approval}, func(f *fleet, v victims) func() {
		return f.kill(f.workers[v.worker])
	}},
	{"SIGSTOP a worker", worker, []rig.Effect{rig.Takeover, rig.Unknown, rig.Void}, func(f *fleet, v victims) func() {
		f.workers[v.worker].Signal(syscall.SIGSTOP)
		return func() {
			f.outlastLease(v)
			f.workers[v.worker].Signal(syscall.SIGCONT)
		}
	}},
	{"SIGTERM a worker", worker, []rig.Effect{rig.HandOver}, func(f *fleet, v victims) func() {
		return terminate(f.workers[v.worker])
	}},
	{"cut a worker off from Redis", worker, []rig.Effect{rig.Takeover, rig.Unknown, rig.Void}, func(f *fleet, v victims) func() {
		f.links[v.worker].Refuse(true)
		f.links[v.worker].Cut()
		return func() {
			f.outlastLease(v)
			f.links[v.worker].Refuse(false)
		}
	}},
	{"kill -9 a frontend", frontend, []rig.Effect{rig.Resume}, func(f *fleet, v victims) func() {
		return f.kill(f.Frontends[v.frontend].Server)
	}},
	{"SIGSTOP a frontend", frontend, nil, func(f *fleet, v victims) func() {
		f.Frontends[v.frontend].Signal(syscall.SIGSTOP)
		return func() {
			f.linger(2 * lease)
			f.Frontends[v.frontend].Signal(syscall.SIGCONT)
		}
	}},
	{"SIGTERM a frontend", frontend, []rig.Effect{rig.Resume}, func(f *fleet, v victims) func() {
		return terminate(f.Frontends[v.frontend].Server)
	}},
	{"kill -9 Redis", store, nil, func(f *fleet, _ victims) func() {
		f.redis.Kill()
		return func() {
			f.linger(2 * lease)
			f.redis.Restart()
		}
	}},
	{"SIGSTOP Redis", store, nil, func(f *fleet, _ victims) func() {
		f.redis.Pause()
		return func() {
			f.linger(2 * lease)
			f.redis.Resume()
		}
	}},
	{"cut Redis connections", network, nil, func(f *fleet, _ victims) func() {
		return f.repeatedly(f.cutRedisLink, 20)
	}},
	{"cut MCP connections", network, []rig.Effect{rig.Unknown}, func(f *fleet, _ victims) func() {
		return f.repeatedly(f.ToolLink.Cut, 2)
	}},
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
