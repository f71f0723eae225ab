// Package webhook delivers Standard Webhooks about runs and batches, each at least once.
//
// The queue puts a webhook in an outbox in Redis, in the same step as the change that it reports. Every
// worker runs a [Sender], which leases webhooks from there, posts them, and only then removes them.
package webhook

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
)

// Endpoint is a receiver of webhooks.
type Endpoint struct {
	URL     string
	Secrets []string // each one signs every webhook
	// Wants reports whether the endpoint is told of an event of a tenant's agent.
	Wants func(event, tenant, agent string) bool
}

// Options tune a [Sender]. Store and Logger are required.
type Options struct {
	Store  *store.Store
	Logger *slog.Logger

	Timeout     time.Duration // for one attempt; 15 s by default. A lease lasts twice as long.
	FirstRetry  time.Duration // 1 s by default
	GiveUpAfter time.Duration // 4 days by default
}

// Sender serves each endpoint from a loop of its own, so that a slow one delays no other.
//
// A webhook that a dead worker was posting is posted again when its lease ends. Each worker learns for itself that
// an endpoint is overloaded or gone (HTTP 410), and forgets that at a reload or a restart.
type Sender struct {
	opts   Options
	outbox outbox
	client *http.Client
	loops  map[string]*deliveryLoop // by the endpoint's name
	wg     sync.WaitGroup
}

// Start begins to deliver to the given endpoints, which are by name.
func Start(endpoints map[string]Endpoint, opts Options) *Sender {
	opts.Timeout = cmp.Or(opts.Timeout, 15*time.Second)
	opts.FirstRetry = cmp.Or(opts.FirstRetry, time.Second)
	opts.GiveUpAfter = cmp.Or(opts.GiveUpAfter, 4*24*time.Hour)
	client := &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			ForceAttemptHTTP2:   true,
			MaxIdleConnsPerHost: maxInFlight,
			IdleConnTimeout:     time.Minute,
		},
		// Redirects are not followed, so a webhook goes only to an address that the operator has named.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	s := &Sender{opts: opts, outbox: newOutbox(opts.Store), client: client, loops: map[string]*deliveryLoop{}}
	s.Reload(endpoints)
	return s
}

// Reload switches to other endpoints. What is queued for one that has gone stays in the store, in
// case other workers still know it. Reload must not be called concurrently with itself or Close.
func (s *Sender) Reload(endpoints map[string]Endpoint) {
	for name, loop := range s.loops {
		if _, kept := endpoints[name]; !kept {
			loop.stop()
			delete(s.loops, name)
		}
	}
	for name, endpoint := range endpoints {
		if loop := s.loops[name]; loop != nil {
			loop.target.Store(&target{Endpoint: endpoint})
			continue
		}
		ctx, stop := context.WithCancel(context.Background())
		loop := &deliveryLoop{sender: s, name: name, stop: stop}
		loop.target.Store(&target{Endpoint: endpoint})
		s.loops[name] = loop
		s.wg.Go(func() { loop.run(ctx) })
	}
}

// Close cuts the posts in flight short, and leaves them to other workers.
func (s *Sender) Close() {
	s.Reload(nil)
	s.wg.Wait()
	s.client.CloseIdleConnections()
}
