package webhook

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
)

//go:embed lua
var luaFiles embed.FS

var script = store.NewScript(store.Source{Dir: "internal/fleet/webhook", Files: luaFiles})

// outbox is the webhooks that wait to be sent. It has a runner for each partition of the store.
type outbox []*store.Runner

func newOutbox(s *store.Store) outbox {
	var runners outbox
	for _, partition := range s.Partitions() {
		runners = append(runners, partition.Runner(script))
	}
	return runners
}

// notification is a webhook that this worker has taken from the outbox.
type notification struct {
	stored
	age time.Duration // when it was taken, by Redis's clock
	// retry is set once an attempt has ended: how long until the next one, or 0 for none.
	retry time.Duration

	partition *store.Runner
	member    string // its text in the outbox
}

// stored is what `notify` in the queue's Lua puts in the outbox.
type stored struct {
	Event    string
	ID       string // of the run or batch
	Sequence int64  // with the ID, it tells one webhook from another
	Time     int64  // in milliseconds
	// Record is that of the run or batch as it was then. The queue's Lua describes both kinds.
	Record struct {
		Tenant, Agent, Labels, State string

		Session, Batch string // of a run

		// Of a batch.
		Items, Succeeded, Failed, Cancelled int64
		Input, Output, Cost                 float64
		Expired                             bool
	}
}

// take leases up to count of an endpoint's webhooks that are due. Those that are not settled in time
// are given out again. It goes on after an error, so what it returns is leased in any case.
func (o outbox) take(
	ctx context.Context, endpoint string, count int, lease time.Duration,
) (taken []*notification, failure error) {
	first := rand.N(len(o))
	for i := 0; i < len(o) && len(taken) < count; i++ {
		partition := o[(first+i)%len(o)]
		reply, err := partition.Call(ctx, "take_webhooks", endpoint, count-len(taken), lease.Milliseconds())
		if err != nil {
			failure = err
			continue
		}
		var now int64
		var members []string
		reply.Scan(&now, &members)
		for _, member := range members {
			n := &notification{partition: partition, member: member}
			if err := json.Unmarshal([]byte(member), &n.stored); err != nil {
				failure = fmt.Errorf("a webhook for %s is damaged: %w", endpoint, err)
				continue
			}
			n.age = time.Duration(now-n.Time) * time.Millisecond
			taken = append(taken, n)
		}
	}
	return taken, failure
}

// settle ends the leases of webhooks. Each is removed, or put off until its retry.
func (outbox) settle(ctx context.Context, endpoint string, notifications []*notification) error {
	byPartition := map[*store.Runner][]store.Op{}
	for _, n := range notifications {
		op := store.NewOp("settle_webhook", endpoint, n.member, store.Millis(n.retry))
		byPartition[n.partition] = append(byPartition[n.partition], op)
	}
	var errs []error
	for partition, ops := range byPartition {
		results, err := partition.CallAll(ctx, ops)
		for i := 0; i < len(ops) && err == nil; i++ {
			_, err = results.At(i)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
