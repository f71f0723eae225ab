// Package webhook delivers the store's notifications as Standard Webhooks, at least once.
//
// The store queues a notification in the same step as the change that it reports. Every worker runs
// a [Sender], which leases notifications, posts them, and only then removes them.
package webhook

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/queue"
)

const (
	// atOnce is how many posts one worker has in flight to one endpoint.
	atOnce       = 16
	longestRetry = time.Hour
)

// Options tune a [Sender]. Queue and Logger are required.
type Options struct {
	Queue  *queue.Queue
	Logger *slog.Logger

	Timeout     time.Duration // for one attempt; 15 s by default. A lease lasts twice as long.
	FirstRetry  time.Duration // 1 s by default
	GiveUpAfter time.Duration // 4 days by default
}

// Sender serves each endpoint from a loop of its own, so that a slow one holds up no other.
type Sender struct {
	opts      Options
	client    *http.Client
	endpoints map[string]*endpoint
	wg        sync.WaitGroup
}

type endpoint struct {
	*Sender
	name    string
	target  atomic.Pointer[target]
	failing atomic.Bool
	stop    context.CancelFunc
}

// target is an endpoint's settings, and what its answers have asked for. A reload starts it afresh.
type target struct {
	hook config.Webhook
	gone atomic.Bool // it has answered 410
	pace pace
}

var (
	errGone       = errors.New("the endpoint has answered HTTP 410")
	errOverloaded = errors.New("the endpoint is overloaded")
)

// Start begins to deliver to the given endpoints.
func Start(hooks map[string]config.Webhook, opts Options) *Sender {
	opts.Timeout = cmp.Or(opts.Timeout, 15*time.Second)
	opts.FirstRetry = cmp.Or(opts.FirstRetry, time.Second)
	opts.GiveUpAfter = cmp.Or(opts.GiveUpAfter, 4*24*time.Hour)
	s := &Sender{opts: opts, endpoints: map[string]*endpoint{}, client: &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			ForceAttemptHTTP2:   true,
			MaxIdleConnsPerHost: atOnce,
			IdleConnTimeout:     time.Minute,
		},
		// Only the operator names addresses.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	s.Reload(hooks)
	return s
}

// Reload switches to other endpoints. What is queued for one that has gone stays in the store, in
// case other workers still know it. Reload must not be called concurrently with itself or Close.
func (s *Sender) Reload(hooks map[string]config.Webhook) {
	for name, e := range s.endpoints {
		if _, kept := hooks[name]; !kept {
			e.stop()
			delete(s.endpoints, name)
		}
	}
	for name, hook := range hooks {
		if e := s.endpoints[name]; e != nil {
			e.target.Store(&target{hook: hook})
			continue
		}
		ctx, stop := context.WithCancel(context.Background())
		e := &endpoint{Sender: s, name: name, stop: stop}
		e.target.Store(&target{hook: hook})
		s.endpoints[name] = e
		s.wg.Go(func() { e.run(ctx) })
	}
}

// Close cuts the posts in flight short, and leaves them to other workers.
func (s *Sender) Close() {
	s.Reload(nil)
	s.wg.Wait()
	s.client.CloseIdleConnections()
}

func (e *endpoint) run(ctx context.Context) {
	q := e.opts.Queue
	ticker := time.NewTicker(min(time.Duration(q.Partitions())*200*time.Millisecond, 2*time.Second))
	defer ticker.Stop()
	results, inFlight, more := make(chan *queue.Notification, atOnce), 0, true
	for ctx.Err() == nil {
		if room := e.target.Load().pace.limit() - inFlight; more && room > 0 {
			taken, err := q.TakeNotifications(ctx, e.name, room, 2*e.opts.Timeout)
			e.report(err)
			inFlight, more = inFlight+len(taken), len(taken) == room
			for _, n := range taken {
				go func() {
					n.Retry = e.deliver(ctx, n)
					results <- n
				}()
			}
		}
		select {
		case n := <-results:
			inFlight -= e.settle([]*queue.Notification{n}, results, len(results))
		case <-ticker.C:
			more = true
		case <-ctx.Done():
		}
	}
	e.settle(nil, results, inFlight)
}

// settle stores the outcomes that it is given and so many more, and returns how many that makes.
// If it fails, the leases run out and the webhooks are sent again.
func (e *endpoint) settle(done []*queue.Notification, results <-chan *queue.Notification, more int) int {
	for range more {
		done = append(done, <-results)
	}
	e.report(e.opts.Queue.SettleNotifications(context.Background(), e.name, done))
	return len(done)
}

func (e *endpoint) report(err error) {
	// The queue logs an outage.
	if err != nil && !errors.Is(err, queue.ErrUnavailable) && !errors.Is(err, context.Canceled) {
		e.opts.Logger.Error("the webhook outbox failed", "webhook", e.name, "error", err)
	}
}

// deliver returns how long until the next attempt, or 0 if there is to be none.
func (e *endpoint) deliver(ctx context.Context, n *queue.Notification) time.Duration {
	to, log := e.target.Load(), e.opts.Logger
	if !to.hook.Wants(n.Event, n.Tenant, n.Agent) {
		return 0
	}
	expired := n.Age >= e.opts.GiveUpAfter
	var err error
	switch {
	case to.gone.Load():
		err = errGone
	case expired && to.pace.slowed():
		err = errOverloaded // a last attempt for each, one to a pause, would let the backlog grow without end
	default:
		err = e.post(ctx, &to.hook, n)
	}
	if err == nil {
		to.pace.succeeded()
		if e.failing.Swap(false) {
			log.Info("a webhook endpoint is back", "webhook", e.name)
		}
		return 0
	}
	if ctx.Err() != nil {
		return time.Millisecond
	}
	asked := e.heed(to, err)
	if expired {
		log.Error("giving up on a webhook", "webhook", e.name, "id", messageID(n), "error", err)
		return 0
	}
	if !e.failing.Swap(true) {
		log.Warn("a webhook endpoint is failing; its webhooks are kept and tried again",
			"webhook", e.name, "error", err)
	}
	// Waiting for as long as it has already waited doubles the pause each time, with no count to keep.
	pause := min(max(n.Age, e.opts.FirstRetry), longestRetry)
	return max(pause-rand.N(pause/4+1), asked)
}

// heed does what an endpoint's refusal asks for, and returns the least pause before the next attempt.
func (e *endpoint) heed(to *target, failure error) time.Duration {
	answer, ok := errors.AsType[*refusal](failure)
	if !ok {
		return 0
	}
	if answer.overloaded() {
		to.pace.pause(max(answer.retryAfter, e.opts.FirstRetry))
	}
	if answer.status == http.StatusGone && !to.gone.Swap(true) {
		e.opts.Logger.Error("a webhook endpoint answered 410 Gone, and gets no more posts until a reload; "+
			"correct its url or remove it", "webhook", e.name)
	}
	return answer.retryAfter
}
