// Package harness runs Claude Code or Codex as an agent's engine.
//
// To the worker an engine is a model (see [model.Engine]), so its calls take the same path as any other's.
// The CLI knows only one address: a bridge on loopback, which is both its model API and its MCP server.
//
//	CLI ── model request ──▶ bridge ──▶ Stream relays it, and returns the reply as a turn
//	CLI ── tools/call ─────▶ bridge     waits until the next Stream brings the result
//
// So the CLI has no API key, and can reach neither a model nor a tool unless the worker has asked for a
// turn. The run's log is the only state. Whenever a request does not continue the conversation that the
// running process has, a new process is started and given the whole conversation.
//
// To support another CLI, describe it in a [cli] value, as claude.go and codex.go do, and list it in clis.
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

// capacity is the size of the pool's semaphores. An engine takes capacity/n of it when n engines may run. A
// semaphore cannot be resized, but this way a reload can change n while engines are open.
const capacity = 1 << 60

// Pool opens engines, up to the worker's limit.
type Pool struct {
	// Every engine takes one of places. The engine of a batch's item first takes one of batchPlaces, of which there
	// are fewer. Waiting items therefore queue there, and other runs need not queue behind them.
	places, batchPlaces *semaphore.Weighted
	settings            atomic.Pointer[settings]
}

// settings is what a reload replaces.
type settings struct {
	weight, batchWeight int64               // what one engine takes of places and of batchPlaces
	programs            map[string]*program // by the kind of harness
}

// New returns a pool, after a [Check]. It starts nothing until an engine is asked for a turn.
func New(ctx context.Context, opts Options) (*Pool, error) {
	p := &Pool{places: semaphore.NewWeighted(capacity), batchPlaces: semaphore.NewWeighted(capacity)}
	if err := p.Reload(ctx, opts); err != nil {
		return nil, err
	}
	removeAbandonedHomes()
	return p, nil
}

// Reload applies options to the engines that are opened from now on, unless they fail the [Check].
func (p *Pool) Reload(ctx context.Context, opts Options) error {
	if err := Check(ctx, opts); err != nil {
		return err
	}
	forBatches := max(1, math.Round(opts.BatchShare*float64(opts.MaxProcesses)))
	s := &settings{
		weight:      capacity / int64(opts.MaxProcesses),
		batchWeight: capacity / int64(forBatches),
		programs:    map[string]*program{},
	}
	for kind := range clis {
		s.programs[kind] = newProgram(opts, kind)
	}
	p.settings.Store(s)
	return nil
}

// Open returns the engine for one claim of a run. It waits for a free place, which the engine keeps until it is
// closed. batch says that the run is an item of a batch.
func (p *Pool) Open(
	ctx context.Context, harness *agent.Harness, provider providers.Config, batch bool,
) (model.Engine, error) {
	s := p.settings.Load()
	cli := clis[harness.Kind]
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
	release, err := p.takePlace(ctx, s, batch)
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

// takePlace waits until one more engine may run, and returns the function that frees its place.
func (p *Pool) takePlace(ctx context.Context, s *settings, batch bool) (release func(), err error) {
	releaseBatchPlace := func() {}
	if batch {
		if err := p.batchPlaces.Acquire(ctx, s.batchWeight); err != nil {
			return nil, err
		}
		releaseBatchPlace = func() { p.batchPlaces.Release(s.batchWeight) }
	}
	if err := p.places.Acquire(ctx, s.weight); err != nil {
		releaseBatchPlace()
		return nil, err
	}
	return func() {
		p.places.Release(s.weight)
		releaseBatchPlace()
	}, nil
}
