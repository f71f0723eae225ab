package queue

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/store"
)

// ErrWorkersRunning says that a restore cannot be recorded, because running workers would not learn of it.
var ErrWorkersRunning = errors.New("workers are running on this store; stop every Runnel process first")

// Restore is a restore of the store from a backup. The zero value is none.
//
// IDs sort by age, so one time tells all the runs and batches from before the restore from all later ones. That
// includes those in history, and it costs a claim nothing.
type Restore struct{ Time time.Time }

// Happened is false for the zero value.
func (r Restore) Happened() bool { return !r.Time.IsZero() }

// Covers reports whether an ID is that of a run or a batch from before the restore.
func (r Restore) Covers(id string) bool { return id != "" && timeOfID(id).Before(r.Time) }

// timeOfID returns when a run's or a batch's ID was made, or the zero time for any other text.
func timeOfID(id string) time.Time {
	if !isID(runKind, id) && !isID(batchKind, id) {
		return time.Time{}
	}
	var micros int64
	for _, digit := range id[len(id)-idDigits:][:11] {
		micros = micros<<5 | int64(strings.IndexRune(digits, digit))
	}
	return time.UnixMicro(micros)
}

// LatestRestore returns what [Queue.MarkRestored] has last recorded. It waits out an outage.
func (q *Queue) LatestRestore(ctx context.Context) (Restore, error) {
	for {
		reply, err := q.partitions[0].runner.Call(ctx, "latest_restore")
		if errors.Is(err, ErrUnavailable) && sleep.For(ctx, 250*time.Millisecond) == nil {
			continue
		}
		var micros int64
		reply.Scan(&micros)
		if err != nil || micros == 0 {
			return Restore{}, err
		}
		return Restore{Time: time.UnixMicro(micros)}, nil
	}
}

// RunCounts says how many runs a store holds.
type RunCounts struct{ Open, Ended int64 }

// MarkRestored records that the store has just been restored from a backup, and counts its runs. It is safe to
// repeat. It also queues the parked runs, so that a worker warns those who are to answer them.
func (q *Queue) MarkRestored(ctx context.Context) (RunCounts, error) {
	earlier, err := q.LatestRestore(ctx)
	if err != nil {
		return RunCounts{}, err
	}
	// This machine's clock may be behind those that made the IDs.
	found := survey{latest: time.Now()}
	found.noteTime(earlier.Time)
	err = q.eachTenant(func(p *partition, tenant string) error { return found.addTenant(ctx, p, tenant) })
	if err != nil {
		return RunCounts{}, err
	}

	_, err = q.partitions[0].runner.Call(ctx, "mark_restored", found.latest.UnixMicro()+1)
	if errors.Is(err, ErrActive) {
		return RunCounts{}, ErrWorkersRunning
	}
	if err != nil {
		return RunCounts{}, err
	}
	return found.runs, q.eachTenant(func(p *partition, tenant string) error {
		return p.callSlices(runKind, func(after string) store.Op { return store.NewOp("queue_parked", tenant, after) })
	})
}

// eachTenant visits the tenants of each partition, one at a time.
func (q *Queue) eachTenant(visit func(p *partition, tenant string) error) error {
	for _, p := range q.partitions {
		tenants, err := p.tenants()
		if err != nil {
			return err
		}
		for _, tenant := range tenants {
			if err := visit(p, tenant); err != nil {
				return err
			}
		}
	}
	return nil
}

// survey is what a restored store holds.
type survey struct {
	runs   RunCounts
	latest time.Time // no ID is newer
}

func (s *survey) noteTime(t time.Time) {
	if t.After(s.latest) {
		s.latest = t
	}
}

func (s *survey) addTenant(ctx context.Context, p *partition, tenant string) error {
	ended := endedStates()
	for state := range apiStates {
		reply, err := p.runner.Call(ctx, "survey_state", tenant, state)
		if err != nil {
			return err
		}
		var count int64
		var newest string
		reply.Scan(&count, &newest)
		s.noteTime(timeOfID(newest))
		if ended[state] {
			s.runs.Ended += count
		} else {
			s.runs.Open += count
		}
	}
	return nil
}
