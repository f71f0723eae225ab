package queue

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
)

// A worker repeats a report that has not changed. While it wants permits, that keeps it in line. While it
// only has some, that rebuilds a record which partition 0 has lost.
const (
	wantingInterval = 400 * time.Millisecond
	havingInterval  = 2 * time.Second
)

// demand is a worker's side of one tenant's cap. Its counts are absolute, so a report that is lost
// or repeated does no harm, and the next one corrects whatever a lost reply granted.
type demand struct {
	Has    perKind `json:"has"` // whether they are in use or not
	Wanted perKind `json:"wanted"`
	// Full says that the worker has no room just now, so that other workers come first.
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
	silent []string        // workers that have permits and seem to be dead
	gone   map[string]bool // those of them that the next report declares dead
}

func (r *permitReporter) run() {
	q := r.permits.q
	ticker := time.NewTicker(beatInterval)
	defer ticker.Stop()
	for {
		select {
		case <-r.permits.reportDue:
		case <-ticker.C:
			room, _ := r.consumer.unclaimed()
			if r.permits.dropIdle(room) {
				q.claimWhereRunsAreLeft() // places were kept for those permits
			}
			r.confirmDeaths()
		case <-q.life.Done():
			return
		}
		if err := r.report(q.life); err != nil {
			q.sleep(failurePause) // the writers report an outage
		}
	}
}

// confirmDeaths finds the silent workers whose runs have been taken back in every partition.
func (r *permitReporter) confirmDeaths() {
	r.mu.Lock()
	defer r.mu.Unlock()
	silent := r.silent
	r.silent = nil
	r.gone = nil
	if len(silent) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(r.permits.q.life, countTimeout)
	defer cancel()
	workers, err := r.permits.q.mergeLists(ctx, "list_workers")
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
	q := r.permits.q
	requested := time.Now()
	room, claiming := r.consumer.unclaimed()
	reports := r.permits.due(room, claiming, len(r.gone) > 0)
	gone := r.gone
	r.gone = nil
	if len(reports) == 0 {
		return nil
	}

	r.serial++
	ops := make([]store.Op, len(reports))
	for i, report := range reports {
		report.Serial = r.serial
		report.Lease = store.Millis(q.opts.Lease)
		report.Gone = gone
		ops[i] = store.NewOp("permits", report.tenant, toJSON(report))
	}
	runner := q.partitions[0].runner
	results, err := runner.CallAll(ctx, ops)
	if err != nil {
		return err
	}
	for i, report := range reports {
		reply, failure := results.At(i)
		if failure != nil {
			runner.ReportProblem("the permits of " + report.tenant + ": " + failure.Error())
			err = failure
			continue
		}
		var grant perKind
		var silent []string
		reply.Scan(&grant[interactiveKind], &grant[itemKind], &silent)
		for _, worker := range silent {
			if !slices.Contains(r.silent, worker) {
				r.silent = append(r.silent, worker)
			}
		}
		for _, p := range r.permits.granted(report, grant, requested) {
			p.writer.wantClaim()
		}
	}
	return err
}

// inDoubt stands for what partition 0 has on record while a report is unanswered. No demand equals it.
var inDoubt = demand{Has: perKind{-1, -1}}

// due returns the reports that partition 0 should get, or with all set those of every capped tenant.
func (p *permits) due(room perKind, claiming, all bool) (reports []permitReport) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for tenant, a := range p.accounts {
		limits, capped := p.caps[tenant]
		var now demand
		if capped {
			now = p.demand(a, limits, room, claiming)
		}
		if now == (demand{}) && a.reported == now {
			if a.inUse == (perKind{}) && len(a.lanes) == 0 {
				delete(p.accounts, tenant)
			}
			continue
		}
		interval := havingInterval
		if now.Wanted.sum() > 0 {
			interval = wantingInterval
		}
		if all || a.hinted || now != a.reported || time.Since(a.reportedAt) > interval {
			a.reported = inDoubt
			a.reportedAt = time.Now()
			a.hinted = false
			reports = append(reports, permitReport{demand: now, Cap: limits, tenant: tenant})
		}
	}
	return reports
}

// demand wants no more permits than the worker has room to use. The mutex must be held.
func (p *permits) demand(a *account, limits tenantCap, room perKind, claiming bool) demand {
	var unused, lacking perKind
	for _, lane := range a.lanes {
		unused[lane.kind] += lane.permits
		lacking[lane.kind] += lane.length - lane.permits
	}
	var d demand
	for kind := range d.Has {
		d.Has[kind] = a.inUse[kind] + unused[kind]
		if !claiming || lacking[kind] <= 0 {
			continue
		}
		d.Wanted[kind] = max(min(lacking[kind], limits[kind], room[kind]-p.unused[kind], claimSize), 0)
		// On a full worker, tenants that need no permit would take every place that comes free. So once
		// another tenant's run has been claimed, a permit is fetched before the next place is free.
		if d.Wanted[kind] == 0 && unused[kind] == 0 && p.claimed > a.lastClaimed {
			d.Wanted[kind] = 1
			d.Full[kind] = true
		}
	}
	return d
}

// granted takes in the reply to a report, and returns the partitions that have got permits.
func (p *permits) granted(report permitReport, grant perKind, requested time.Time) []*partition {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.account(report.tenant)
	a.reported = report.demand
	for kind, count := range grant {
		a.reported.Has[kind] += count
		a.reported.Wanted[kind] -= count
		a.reported.Full[kind] = a.reported.Full[kind] && count == 0
	}
	if grant.sum() > 0 {
		p.reportDue.Notify() // more may be wanted, or these may no longer be
	}
	return p.allot(a, grant, requested)
}

// takeHint notes that partition 0 keeps permits of a tenant for this worker.
func (p *permits) takeHint(tenant string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if a := p.accounts[tenant]; a != nil {
		a.hinted = true
		p.reportDue.Notify()
	}
}
