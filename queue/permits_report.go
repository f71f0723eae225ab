package queue

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
)

// How often a worker repeats a report that has not changed: while it wants permits, and while it only
// holds some. The second mends a record that partition 0 has lost.
const wantingInterval, holdingInterval = 400 * time.Millisecond, 2 * time.Second

// demand is a worker's side of one tenant's cap. Its counts are absolute, so a report that is lost
// or repeated does no harm, and the next one corrects whatever a lost reply granted.
type demand struct {
	Held   perKind `json:"held"` // used or not
	Wanted perKind `json:"wanted"`
	// Full says that the worker has no room just now, so that others come first.
	Full [2]bool `json:"full"`
}

// permitReport is what lua/ops/permits.lua takes.
type permitReport struct {
	demand
	Serial int64           `json:"serial"`
	Cap    tenantCap       `json:"cap"`
	Lease  int64           `json:"lease"`
	Gone   map[string]bool `json:"gone,omitempty"` // workers that no partition knows any more

	tenant string
}

// permitReporter keeps partition 0 up to date with a worker's permits, one call at a time.
type permitReporter struct {
	permits  *permits
	consumer *Consumer

	mu     sync.Mutex // held for the whole of a call
	serial int64
	silent []string // workers that hold permits and seem to be dead
	gone   map[string]bool
}

func (r *permitReporter) run() {
	q := r.permits.q
	ticker := time.NewTicker(beatInterval)
	defer ticker.Stop()
	for {
		select {
		case <-r.permits.wake:
		case <-ticker.C:
			room, _ := r.consumer.freeSeats()
			if r.permits.dropIdle(room) {
				r.consumer.refill() // seats were kept for them
			}
			r.confirmDeaths()
		case <-q.life.Done():
			return
		}
		if err := r.report(q.life); err != nil {
			q.sleep(100 * time.Millisecond) // the writers report an outage
		}
	}
}

// confirmDeaths finds the silent workers whose runs have been taken back in every partition.
func (r *permitReporter) confirmDeaths() {
	r.mu.Lock()
	defer r.mu.Unlock()
	silent := r.silent
	r.silent, r.gone = nil, nil
	if len(silent) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(r.permits.q.life, countTimeout)
	defer cancel()
	workers, err := r.permits.q.gather(ctx, "workers")
	if err != nil {
		return // runs may be going on in the partition that is down
	}
	for _, worker := range silent {
		if !slices.Contains(workers, worker) {
			if r.gone == nil {
				r.gone = map[string]bool{}
			}
			r.gone[worker] = true
		}
	}
}

// report sends the reports that are due, and passes on what they are granted.
func (r *permitReporter) report(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	q, asked := r.permits.q, time.Now()
	room, accepting := r.consumer.freeSeats()
	reports := r.permits.due(room, accepting, len(r.gone) > 0)
	gone := r.gone
	r.gone = nil
	if len(reports) == 0 {
		return nil
	}

	r.serial++
	ops := make([]op, len(reports))
	for i, report := range reports {
		report.Serial, report.Lease, report.Gone = r.serial, store.Millis(q.opts.Lease), gone
		ops[i] = newOp("permits", report.tenant, toJSON(report))
	}
	replies, err := q.partitions[0].runner.CallAll(ctx, storeOps(ops))
	if err != nil {
		return err
	}
	for i, report := range reports {
		values, failure := result(replies, i)
		if failure != nil {
			q.partitions[0].runner.ReportProblem("the permits of " + report.tenant + ": " + failure.Error())
			err = failure
			continue
		}
		for _, worker := range values.list(2).texts() {
			if !slices.Contains(r.silent, worker) {
				r.silent = append(r.silent, worker)
			}
		}
		for _, p := range r.permits.granted(report, perKind{int(values.int(0)), int(values.int(1))}, asked) {
			p.writer.workMayWait()
		}
	}
	return err
}

// inDoubt stands for what partition 0 has on record while a report is unanswered. No demand equals it.
var inDoubt = demand{Held: perKind{-1, -1}}

// due returns the reports that partition 0 should get, or with all set those of every capped tenant.
func (p *permits) due(room perKind, accepting, all bool) (reports []permitReport) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for tenant, a := range p.accounts {
		limits, capped := p.caps[tenant]
		var now demand
		if capped {
			now = p.demand(a, limits, room, accepting)
		}
		if now == (demand{}) && a.reported == now {
			if a.held == (perKind{}) && len(a.lanes) == 0 {
				delete(p.accounts, tenant)
			}
			continue
		}
		interval := holdingInterval
		if now.Wanted.sum() > 0 {
			interval = wantingInterval
		}
		if all || a.hinted || now != a.reported || time.Since(a.at) > interval {
			a.reported, a.at, a.hinted = inDoubt, time.Now(), false
			reports = append(reports, permitReport{demand: now, Cap: limits, tenant: tenant})
		}
	}
	return reports
}

// demand asks for no more permits than the worker has room to use.
func (p *permits) demand(a *account, limits tenantCap, room perKind, accepting bool) demand {
	var unused, lacking perKind
	for _, lane := range a.lanes {
		unused[lane.kind] += lane.permits
		lacking[lane.kind] += lane.length - lane.permits
	}
	var d demand
	for kind := range d.Held {
		d.Held[kind] = a.held[kind] + unused[kind]
		if !accepting || lacking[kind] <= 0 {
			continue
		}
		d.Wanted[kind] = max(min(lacking[kind], limits[kind], room[kind]-p.unused[kind], claimSize), 0)
		// On a full worker, tenants that need no permit would take every seat that comes free. So once
		// one has had a turn, a permit is fetched ahead of the next seat.
		if d.Wanted[kind] == 0 && unused[kind] == 0 && p.claimed > a.lastClaimed {
			d.Wanted[kind], d.Full[kind] = 1, true
		}
	}
	return d
}

// granted takes in the reply to a report, and returns the partitions that have got permits.
func (p *permits) granted(report permitReport, grant perKind, asked time.Time) []*partition {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.account(report.tenant)
	a.reported = report.demand
	for kind, count := range grant {
		a.reported.Held[kind] += count
		a.reported.Wanted[kind] -= count
		a.reported.Full[kind] = a.reported.Full[kind] && count == 0
	}
	if grant.sum() > 0 {
		poke(p.wake) // more may be wanted, or these no longer
	}
	return p.allot(a, grant, asked)
}

// hint notes that partition 0 keeps permits of a tenant for this worker.
func (p *permits) hint(tenant string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if a := p.accounts[tenant]; a != nil {
		a.hinted = true
		poke(p.wake)
	}
}
