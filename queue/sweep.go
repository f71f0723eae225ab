package queue

import (
	"errors"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
)

// The script goes on past a record that is lost or a step that breaks, and reports it. A sweep then
// visits the partition's live runs and sets going again whatever was left stuck: see lua/ops/sweep.lua.
const (
	// sweepInterval is how often one worker sweeps unasked, for losses that no operation has come across.
	sweepInterval = 5 * time.Minute
	// sweepPause lets one sweep answer many reports.
	sweepPause = 250 * time.Millisecond
)

// sweepWhenDue runs until the queue closes.
func (p *partition) sweepWhenDue() {
	for {
		select {
		case <-p.sweepDue:
		case <-p.life.Done():
			return
		}
		if !p.sleep(sweepPause) {
			return
		}
		if err := p.sweep(); errors.Is(err, ErrUnavailable) {
			poke(p.sweepDue)
		} else if err != nil && p.life.Err() == nil {
			p.log.Error("looking for stuck runs failed", "partition", p.index, "error", err)
		}
	}
}

// sweepInTurn has all partitions swept, if this is a worker and no other has just done so.
func (q *Queue) sweepInTurn() {
	if q.consumer.Load() == nil {
		return
	}
	if r, err := q.partitions[0].call(q.life, "take_sweep", sweepInterval.Milliseconds()); err != nil || r.int(0) == 0 {
		return // the writers report an outage
	}
	for _, p := range q.partitions {
		poke(p.sweepDue)
	}
}

func (p *partition) sweep() error {
	tenants, err := p.call(p.life, "tenants")
	if err != nil {
		return err
	}
	var failure error
	for _, tenant := range tenants.list(0).texts() {
		err := p.sweepTenant(tenant)
		if errors.Is(err, store.ErrScript) {
			failure = err // the other tenants may be well
		} else if err != nil {
			return err
		}
	}
	return failure
}

func (p *partition) sweepTenant(tenant string) error {
	for _, state := range []string{"running", "waiting", "queued"} {
		var began int64
		for after := runKind; after != ""; {
			r, err := p.call(p.life, "sweep", tenant, state, after, began)
			if err != nil {
				return err
			}
			after, began = r.text(0), r.int(1)
		}
	}
	for after := batchKind; after != ""; {
		r, err := p.call(p.life, "sweep_batches", tenant, after)
		if err != nil {
			return err
		}
		after = r.text(0)
	}
	return nil
}
