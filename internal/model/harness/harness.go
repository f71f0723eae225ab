// Package harness runs Claude Code or Codex as an agent's engine.
//
// To the worker an engine is a model, so its calls take the same path as any other's. The CLI
// knows one address, a loopback bridge of its own, which is both its model API and its MCP server:
//
//	CLI ── model request ──▶ bridge ──▶ Stream relays it, and returns the reply as a turn
//	CLI ── tools/call ─────▶ bridge     held until the next Stream brings the result
//
// So the CLI holds no key, and cannot reach a model or a tool while the worker is not asking for a
// turn. The run's log is the only state: whenever a request does not carry on from where the
// process stands, a new process is given the whole conversation.
package harness

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
)

// allRoom is shared out equally among the engines that may run, so a reload can change their number.
const allRoom = 1 << 60

// Pool opens engines, up to the worker's limit.
type Pool struct {
	// A batch item needs both. Most wait at the second, so that other runs need not queue behind them.
	room, batchRoom *semaphore.Weighted
	settings        atomic.Pointer[settings]
}

type settings struct {
	share, batchShare int64
	programs          map[string]*program
}

// New returns a pool, after a [Check]. It starts nothing until an engine is asked for a turn.
func New(ctx context.Context, opts Options) (*Pool, error) {
	p := &Pool{room: semaphore.NewWeighted(allRoom), batchRoom: semaphore.NewWeighted(allRoom)}
	if err := p.Reload(ctx, opts); err != nil {
		return nil, err
	}
	removeAbandonedHomes()
	return p, nil
}

// Reload applies a configuration to the engines opened from now on, unless it fails its [Check].
func (p *Pool) Reload(ctx context.Context, opts Options) error {
	if err := Check(ctx, opts); err != nil {
		return err
	}
	forBatches := max(1, math.Round(opts.BatchShare*float64(opts.MaxProcesses)))
	s := &settings{
		share:      allRoom / int64(opts.MaxProcesses),
		batchShare: allRoom / int64(forBatches),
		programs:   map[string]*program{},
	}
	for kind := range clis {
		s.programs[kind] = newProgram(opts, kind)
	}
	p.settings.Store(s)
	return nil
}

// Open waits for room, which the engine keeps until it is closed.
func (p *Pool) Open(
	ctx context.Context, harness *agent.Harness, provider providers.Config, batch bool,
) (model.Engine, error) {
	s, cli := p.settings.Load(), clis[harness.Kind]
	if cli == nil {
		return nil, fmt.Errorf("this worker knows no harness %q", harness.Kind)
	}
	// The run may have been planned under another configuration than the one that was checked.
	if err := cli.accepts(harness, provider); err != nil {
		return nil, err
	}
	relay, err := newRelay(provider)
	if err != nil {
		return nil, err
	}
	release, err := p.takeRoom(ctx, s, batch)
	if err != nil {
		return nil, err
	}
	return &engine{
		cli:     cli,
		harness: harness,
		program: s.programs[harness.Kind],
		relay:   relay,
		release: sync.OnceFunc(release),
	}, nil
}

func (p *Pool) takeRoom(ctx context.Context, s *settings, batch bool) (release func(), err error) {
	leaveBatchRoom := func() {}
	if batch {
		if err := p.batchRoom.Acquire(ctx, s.batchShare); err != nil {
			return nil, err
		}
		leaveBatchRoom = func() { p.batchRoom.Release(s.batchShare) }
	}
	if err := p.room.Acquire(ctx, s.share); err != nil {
		leaveBatchRoom()
		return nil, err
	}
	return func() { p.room.Release(s.share); leaveBatchRoom() }, nil
}
