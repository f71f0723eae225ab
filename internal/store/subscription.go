package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

const resubscribePause = 50 * time.Millisecond

// Frame is a message to this process alone, as `frame` in lua/keys.lua writes it. Each kind gives the
// other fields its own meaning. The strings share the memory of all frames that were published together.
type Frame struct {
	Kind   string
	ID     string
	Number int64
	Body   string
}

// Listener hears what scripts publish in a partition. Messages are lost while the subscription is down,
// so they can only be hints. The functions run on one goroutine and must not block. Each may be nil.
type Listener struct {
	// Frame gets the messages to this process.
	Frame func(Frame)
	// Broadcast gets the messages to all processes.
	Broadcast func(topic, body string)
	// Subscribed is told when the subscription is lost, and when it is back. This one may block.
	Subscribed func(subscribed bool)
}

// Listen adds a listener for as long as the store is open.
func (p *Partition) Listen(listener Listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	listeners := append(slices.Clone(*p.listeners.Load()), listener)
	p.listeners.Store(&listeners)
}

// subscribe opens the partition's one subscription, and returns once Redis has confirmed it.
func (p *Partition) subscribe(ctx context.Context) (*redis.PubSub, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	// Redis may have restarted without its data. Then the format and the number of partitions are written again.
	if _, _, err := p.open(ctx, len(p.store.partitions)); err != nil {
		return nil, err
	}
	subscribe := p.store.client.Subscribe
	if p.store.clustered() {
		subscribe = p.store.client.SSubscribe
	}
	channels := []string{p.prefix + "node:" + p.store.node, p.prefix + "fleet"}
	subscription := subscribe(ctx, channels...)
	for range channels {
		if _, err := subscription.Receive(ctx); err != nil {
			_ = subscription.Close() // the first error says more
			return nil, fmt.Errorf("%w: subscribe: %w", ErrUnavailable, err)
		}
	}
	p.store.rewriteDue.Store(new(time.Now())) // the master may have restarted after a crash
	return subscription, nil
}

// staySubscribed passes messages on, and subscribes again after each failure, until the store is closed.
func (p *Partition) staySubscribed(subscription *redis.PubSub) {
	for {
		p.receive(subscription)
		p.noteSubscribed(false)
		subscription = p.resubscribe()
		if subscription == nil {
			return
		}
		p.noteSubscribed(true)
	}
}

// resubscribe tries until it succeeds, or returns nil once the store is closed. It logs nothing,
// because the queue's writer reports an outage.
func (p *Partition) resubscribe() *redis.PubSub {
	for sleep.For(p.store.life, resubscribePause) == nil {
		if subscription, err := p.subscribe(p.store.life); err == nil {
			return subscription
		}
	}
	return nil
}

func (p *Partition) noteSubscribed(subscribed bool) {
	for _, listener := range *p.listeners.Load() {
		if listener.Subscribed != nil {
			listener.Subscribed(subscribed)
		}
	}
}

// receive passes messages on until the subscription fails. After a silence it pings Redis, and a second
// silence counts as a failure.
func (p *Partition) receive(subscription *redis.PubSub) {
	unsubscribe := func() { _ = subscription.Close() } // nothing is left to do with it
	defer unsubscribe()
	stopWaitingForClose := context.AfterFunc(p.store.life, unsubscribe)
	defer stopWaitingForClose()

	pinged := false
	for {
		message, err := subscription.ReceiveTimeout(context.Background(), CallTimeout)
		if errors.Is(err, os.ErrDeadlineExceeded) && !pinged {
			err = subscription.Ping(p.store.life)
			pinged = true
		} else {
			pinged = false
		}
		if err != nil {
			return
		}
		switch message := message.(type) {
		case *redis.Subscription:
			return // Redis has unsubscribed this client, because the slot has moved to another master
		case *redis.Message:
			p.deliver(message)
		}
	}
}

func (p *Partition) deliver(message *redis.Message) {
	listeners := *p.listeners.Load()
	if strings.HasSuffix(message.Channel, "}:fleet") {
		topic, body, _ := strings.Cut(message.Payload, " ")
		for _, listener := range listeners {
			if listener.Broadcast != nil {
				listener.Broadcast(topic, body)
			}
		}
		return
	}
	for rest := message.Payload; rest != ""; {
		var frame Frame
		frame, rest = cutFrame(rest)
		for _, listener := range listeners {
			if listener.Frame != nil && frame.Kind != "" {
				listener.Frame(frame)
			}
		}
	}
}

// cutFrame returns the first frame of a message, and the rest. If that frame is malformed, both are empty.
func cutFrame(message string) (frame Frame, rest string) {
	header, rest, _ := strings.Cut(message, "\n")
	kind, header, _ := strings.Cut(header, " ")
	id, header, _ := strings.Cut(header, " ")
	numberText, sizeText, _ := strings.Cut(header, " ")
	number, _ := strconv.ParseInt(numberText, 10, 64)
	size, err := strconv.Atoi(sizeText)
	if err != nil || size < 0 || size > len(rest) {
		return Frame{}, ""
	}
	return Frame{Kind: kind, ID: id, Number: number, Body: rest[:size]}, rest[size:]
}
