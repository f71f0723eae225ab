package queue

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// subscribe opens the partition's one subscription, and returns once Redis has confirmed it.
func (p *partition) subscribe(ctx context.Context) (*redis.PubSub, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// A store that came back empty is marked again before anything is written to it.
	if _, err := p.call(ctx, "open", Format, len(p.partitions)); err != nil {
		return nil, err
	}
	open, channels := p.client.Subscribe, []string{p.prefix + "node:" + p.node, p.prefix + "fleet"}
	if p.clustered() {
		open = p.client.SSubscribe
	}
	subscription := open(ctx, channels...)
	for range channels {
		if _, err := subscription.Receive(ctx); err != nil {
			_ = subscription.Close() // the first error says more
			return nil, fmt.Errorf("%w: subscribe: %w", ErrUnavailable, err)
		}
	}
	p.shedAt.Store(new(time.Now())) // the master may have restarted
	return subscription, nil
}

// listen keeps the partition subscribed until the queue closes.
func (p *partition) listen(subscription *redis.PubSub) {
	for {
		p.receive(subscription)
		p.writer.subscribed(false)
		// The writer reports an outage.
		for subscription = nil; subscription == nil; subscription, _ = p.subscribe(p.life) {
			if !p.sleep(50 * time.Millisecond) {
				return
			}
		}
		p.writer.subscribed(true)
		p.check(p.hub.all())
	}
}

// receive handles messages until the subscription fails.
func (p *partition) receive(subscription *redis.PubSub) {
	closeIt := func() { _ = subscription.Close() } // nothing is left to do with it
	defer closeIt()
	defer context.AfterFunc(p.life, closeIt)()
	for pinged := false; ; {
		message, err := subscription.ReceiveTimeout(context.Background(), callTimeout)
		if errors.Is(err, os.ErrDeadlineExceeded) && !pinged && subscription.Ping(p.life) == nil {
			pinged = true
			continue
		} else if err != nil {
			return
		}
		pinged = false
		switch message := message.(type) {
		case *redis.Subscription:
			return // the slot has moved to another master
		case *redis.Message:
			if strings.HasSuffix(message.Channel, "}:fleet") {
				p.hear(message.Payload)
			} else {
				p.unpack(message.Payload)
			}
		}
	}
}

func (p *partition) hear(message string) {
	topic, text, announced := strings.Cut(message, " ")
	if !announced {
		p.writer.workMayWait()
	} else if hear, ok := p.fleet.listeners.Load(topic); ok {
		hear.(func(string))(text)
	}
}

// unpack handles the frames of one message: see NODE in lua/lib/1_keys.lua.
func (p *partition) unpack(frames string) {
	for frames != "" {
		header, rest, _ := strings.Cut(frames, "\n")
		fields := strings.Split(header, " ")
		if len(fields) != 4 {
			return
		}
		kind, id := fields[0], fields[1]
		sequence, _ := strconv.ParseInt(fields[2], 10, 64)
		size, err := strconv.Atoi(fields[3])
		if err != nil || size < 0 || size > len(rest) {
			return
		}
		frames = rest[size:]

		switch {
		case kind == "q":
			p.questioned(id, sequence, rest[:size])
		case kind == "a":
			p.answered(sequence, rest[:size])
		case kind == "w":
			p.writer.chosen()
		case kind == "p":
			if consumer := p.consumer.Load(); consumer != nil && consumer.permits != nil {
				consumer.permits.hint(rest[:size])
			}
		case kind == "s":
			p.writer.fetchSignals(strings.Clone(id))
		case kind == "e" && p.hub.watched(id):
			pushed := write{entry: []byte(rest[:size]), size: size}
			// A frame is published before replicas have it. Where that matters it is only a hint.
			if entry, err := decode(strings.Clone(id), sequence, pushed.entry); err == nil && p.opts.WaitReplicas == 0 {
				pushed.event = entry.GetEvent()
			}
			p.hub.deliverWrites(id, []write{pushed})
		}
	}
}
