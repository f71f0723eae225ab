package webhook

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
)

const (
	// maxInFlight is how many posts one worker has in flight to one endpoint.
	maxInFlight  = 16
	longestRetry = time.Hour
)

var (
	errGone       = errors.New("the endpoint has answered HTTP 410")
	errOverloaded = errors.New("the endpoint is overloaded")
)

// deliveryLoop takes one endpoint's webhooks from the outbox and posts them.
type deliveryLoop struct {
	sender  *Sender
	name    string
	target  atomic.Pointer[target]
	failing atomic.Bool // the latest attempt failed, and that has been logged
	stop    context.CancelFunc
}

// target is an endpoint, and what its answers have said about its state. A reload forgets that state.
type target struct {
	Endpoint
	gone atomic.Bool // it has answered HTTP 410
	pace pace
}

func (l *deliveryLoop) run(ctx context.Context) {
	outbox := l.sender.outbox
	// A look at the outbox costs a call for each partition, so a store with many is polled less often.
	ticker := time.NewTicker(min(time.Duration(len(outbox))*200*time.Millisecond, 2*time.Second))
	defer ticker.Stop()
	attempted := make(chan *notification, maxInFlight)
	inFlight := 0
	moreMayBeDue := true
	for ctx.Err() == nil {
		if room := l.target.Load().pace.limit() - inFlight; moreMayBeDue && room > 0 {
			taken, err := outbox.take(ctx, l.name, room, 2*l.sender.opts.Timeout)
			l.logOutboxError(err)
			inFlight += len(taken)
			moreMayBeDue = len(taken) == room
			for _, n := range taken {
				go func() {
					n.retry = l.attempt(ctx, n)
					attempted <- n
				}()
			}
		}
		select {
		case first := <-attempted:
			ended := append(receive(attempted, len(attempted)), first)
			l.settle(ended)
			inFlight -= len(ended)
		case <-ticker.C:
			moreMayBeDue = true
		case <-ctx.Done():
		}
	}
	l.settle(receive(attempted, inFlight))
}

func receive(from <-chan *notification, count int) (received []*notification) {
	for range count {
		received = append(received, <-from)
	}
	return received
}

// settle stores the outcomes of attempts. If that fails, the leases run out and the webhooks are sent again.
func (l *deliveryLoop) settle(ended []*notification) {
	l.logOutboxError(l.sender.outbox.settle(context.Background(), l.name, ended))
}

// logOutboxError leaves out an outage of the store, which the queue logs.
func (l *deliveryLoop) logOutboxError(err error) {
	if err != nil && !errors.Is(err, store.ErrUnavailable) && !errors.Is(err, context.Canceled) {
		l.sender.opts.Logger.Error("the webhook outbox failed", "webhook", l.name, "error", err)
	}
}

// attempt posts a webhook, and returns how long it is until the next attempt, or 0 if there is to be none.
func (l *deliveryLoop) attempt(ctx context.Context, n *notification) time.Duration {
	opts := l.sender.opts
	to := l.target.Load()
	if !to.Wants(n.Event, n.Record.Tenant, n.Record.Agent) {
		return 0
	}
	expired := n.age >= opts.GiveUpAfter
	var err error
	switch {
	case to.gone.Load():
		err = errGone
	case expired && to.pace.slowed():
		// An overloaded endpoint gets one post for each pause. If every expired webhook used one of those
		// for a last attempt, the backlog could grow without end.
		err = errOverloaded
	default:
		err = l.sender.post(ctx, to.Endpoint, n)
	}
	if err == nil {
		to.pace.succeeded()
		if l.failing.Swap(false) {
			opts.Logger.Info("a webhook endpoint is back", "webhook", l.name)
		}
		return 0
	}
	if ctx.Err() != nil {
		return time.Millisecond // this worker is stopping, so another may try at once
	}
	retryAfter := l.obeyRefusal(to, err)
	if expired {
		opts.Logger.Error("giving up on a webhook", "webhook", l.name, "id", messageID(n), "error", err)
		return 0
	}
	if !l.failing.Swap(true) {
		opts.Logger.Warn("a webhook endpoint is failing; its webhooks are kept and tried again",
			"webhook", l.name, "error", err)
	}
	// A pause as long as the webhook's age doubles with each attempt, and needs no count to be stored.
	pause := min(max(n.age, opts.FirstRetry), longestRetry)
	return max(pause-rand.N(pause/4+1), retryAfter)
}

// obeyRefusal slows or stops the posts to an endpoint if its answer says so, and returns its Retry-After.
func (l *deliveryLoop) obeyRefusal(to *target, failure error) time.Duration {
	answer, ok := errors.AsType[*refusal](failure)
	if !ok {
		return 0
	}
	if answer.overloaded() {
		to.pace.pause(max(answer.retryAfter, l.sender.opts.FirstRetry))
	}
	if answer.status == http.StatusGone && !to.gone.Swap(true) {
		l.sender.opts.Logger.Error("a webhook endpoint answered 410 Gone, and gets no more posts until a reload; "+
			"correct its url or remove it", "webhook", l.name)
	}
	return answer.retryAfter
}
