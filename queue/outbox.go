package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Notification is something that a webhook endpoint is to be told, as it was when it happened.
type Notification struct {
	Event    string
	ID       string // of the run or batch
	Sequence int64  // with the ID, tells one notification from another
	Time     time.Time
	Age      time.Duration // when it was taken, by the store's clock

	Tenant, Agent, User string
	Labels              map[string]string
	Run                 *runnelv1.Run   // its state, session and batch; nil for a batch
	Batch               *runnelv1.Batch // without its spec; nil for a run

	// Retry is set by the sender: how long until the next attempt, or 0 for none.
	Retry time.Duration

	p      *partition
	member string
}

// TakeNotifications leases up to count of an endpoint's notifications that are due. Those that are
// not settled in time are given out again. What it returns is leased even if there is an error.
func (q *Queue) TakeNotifications(
	ctx context.Context, endpoint string, count int, lease time.Duration,
) (taken []*Notification, err error) {
	first := int(random() % uint64(len(q.partitions)))
	for i := 0; i < len(q.partitions) && len(taken) < count; i++ {
		p := q.partitions[(first+i)%len(q.partitions)]
		r, callErr := p.call(ctx, "outbox_take", endpoint, count-len(taken), lease.Milliseconds())
		if callErr != nil {
			err = callErr // the other partitions may be well
			continue
		}
		for _, member := range r.list(1).texts() {
			n, damaged := p.notification(member, r.int(0))
			if damaged != nil {
				err = fmt.Errorf("a webhook for %s is damaged: %w", endpoint, damaged)
				continue
			}
			taken = append(taken, n)
		}
	}
	return taken, err
}

// notification reads what notify, in lua/lib/2_records.lua, has written.
func (p *partition) notification(member string, now int64) (*Notification, error) {
	var stored struct {
		Event, ID      string
		Sequence, Time int64
		Record         struct {
			runRecord
			batchProgress
		}
	}
	if err := json.Unmarshal([]byte(member), &stored); err != nil {
		return nil, err
	}
	record := stored.Record
	n := &Notification{
		Event: stored.Event, ID: stored.ID, Sequence: stored.Sequence, Time: time.UnixMilli(stored.Time).UTC(),
		Age:    time.Duration(now-stored.Time) * time.Millisecond,
		Tenant: record.Tenant, Agent: record.Agent, Labels: map[string]string{}, p: p, member: member,
	}
	for line := range strings.FieldsFuncSeq(record.Labels, func(c rune) bool { return c == '\n' }) {
		if key, value, _ := strings.Cut(line, "="); key == "" {
			n.User = value
		} else {
			n.Labels[key] = value
		}
	}
	if isID(batchKind, n.ID) {
		n.Batch = record.batch(n.ID, nil)
	} else {
		n.Run = &runnelv1.Run{Id: n.ID, State: states[record.State], SessionId: record.Session, BatchId: record.Batch}
	}
	return n, nil
}

// SettleNotifications ends the leases of notifications: each is removed, or put off for its Retry.
func (q *Queue) SettleNotifications(ctx context.Context, endpoint string, notifications []*Notification) error {
	args := map[*partition][]any{}
	for _, n := range notifications {
		args[n.p] = append(args[n.p], n.member, millis(n.Retry))
	}
	var errs []error
	for p, pairs := range args {
		_, err := p.call(ctx, "outbox_settle", append([]any{endpoint}, pairs...)...)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Partitions returns how many partitions the store has, and so how many calls a look at all takes.
func (q *Queue) Partitions() int { return len(q.partitions) }
