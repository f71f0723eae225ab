package queue

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

// A claim checks a tenant's cap against its own partition, which is all that a store of one needs.
// With several, a worker must also have a permit for each run of a capped tenant that it holds.
// Partition 0 deals them out: see lua/ops/permits.lua.
//
//  1. A claim's reply says which capped tenants' runs it left waiting.
//  2. The worker reports how many permits it has, and how many more it wants: see permits_report.go.
//  3. It gives those that it is granted to the partitions in which runs wait, each in turn.
//  4. The partition's next claim uses them. One that is not used, or whose run has left the worker,
//     is missing from the next report, and so is free again.
//
// What a worker has only falls between a report and its reply, so partition 0 never counts too few.

// perKind is a number for interactive runs, and one for items of batches.
type perKind [2]int

const interactiveKind, itemKind = 0, 1

func (n perKind) sum() int { return n[interactiveKind] + n[itemKind] }

// tenantCap is the most that a tenant may have running, and the most of those that may be items.
type tenantCap [2]int

// permitIdle is how long a permit waits for its partition's claim. It may be that the worker is
// full, or that the partition's master is down.
const permitIdle = time.Second

// permits is a worker's account of the permits that it has and wants.
type permits struct {
	q    *Queue
	wake chan struct{} // a report may be due

	mu       sync.Mutex
	caps     map[string]tenantCap
	accounts map[string]*account
	lanes    []map[laneKey]*waitingLane // by partition
	unused   perKind                    // the permits of all lanes
	turns    int64
	claimed  int64 // runs so far, of any tenant
}

// account is what a worker has of one tenant. Uncapped tenants have one too while they have runs
// here, so that a cap which a reload adds counts those.
type account struct {
	held        perKind // permits of runs held, and of claims on their way
	lanes       []*waitingLane
	lastClaimed int64 // the worker's count of runs at this tenant's latest

	// What partition 0 has on record; since when; and whether it has said that permits are free.
	reported demand
	at       time.Time
	hinted   bool
}

type laneKey struct {
	tenant string
	kind   int
}

// waitingLane is a tenant's runs of one kind that wait in one partition.
type waitingLane struct {
	laneKey
	p       *partition
	length  int
	turn    int64 // the lowest gets the next permit
	permits int
	// When the oldest of those was asked for, and when it came.
	asked, granted time.Time
}

// claimPermits are those that one claim operation may use.
type claimPermits struct {
	byTenant map[string]perKind
	asked    time.Time // the earliest
}

// encode returns them as lua/ops/claim.lua takes them.
func (c claimPermits) encode() string {
	if c.byTenant == nil {
		return "{}"
	}
	return string(toJSON(c.byTenant))
}

func newPermits(q *Queue) *permits {
	p := &permits{q: q, wake: make(chan struct{}, 1), accounts: map[string]*account{}}
	for range q.partitions {
		p.lanes = append(p.lanes, map[laneKey]*waitingLane{})
	}
	return p
}

func (p *permits) setCaps(caps map[string]tenantCap) {
	p.mu.Lock()
	p.caps = caps
	p.mu.Unlock()
	poke(p.wake)
}

func (p *permits) account(tenant string) *account {
	if p.accounts[tenant] == nil {
		p.accounts[tenant] = new(account)
	}
	return p.accounts[tenant]
}

// changed has a capped tenant reported, and forgets another once nothing is left of it.
func (p *permits) changed(tenant string) {
	a := p.account(tenant)
	if _, capped := p.caps[tenant]; capped || a.reported != (demand{}) || len(a.lanes) > 0 {
		poke(p.wake)
	} else if a.held == (perKind{}) {
		delete(p.accounts, tenant)
	}
}

func (p *permits) setPermits(lane *waitingLane, count int) {
	p.unused[lane.kind] += count - lane.permits
	lane.permits = count
}

func (p *permits) dropLane(lane *waitingLane) {
	p.setPermits(lane, 0)
	delete(p.lanes[lane.p.index], lane.laneKey)
	a := p.account(lane.tenant)
	a.lanes = slices.DeleteFunc(a.lanes, func(other *waitingLane) bool { return other == lane })
	p.changed(lane.tenant)
}

// keptFromClaimIn returns the room that a partition's claim must leave for the permits of others.
// Without that, a busy worker would fill every seat before a capped tenant's permit came.
func (p *permits) keptFromClaimIn(in *partition) (kept perKind) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hasUnused(in) {
		return kept
	}
	return p.unused
}

func (p *permits) hasUnused(in *partition) bool {
	for _, lane := range p.lanes[in.index] {
		if lane.permits > 0 {
			return true
		}
	}
	return false
}

// reserve takes a partition's permits for a claim that has so much room.
func (p *permits) reserve(in *partition, room perKind) claimPermits {
	p.mu.Lock()
	defer p.mu.Unlock()
	var taken claimPermits
	for _, lane := range p.lanes[in.index] {
		count := min(lane.permits, room[lane.kind])
		if count <= 0 || time.Since(lane.asked) > p.q.opts.Lease/2 {
			continue
		}
		if taken.byTenant == nil {
			taken = claimPermits{byTenant: map[string]perKind{}, asked: lane.asked}
		} else if lane.asked.Before(taken.asked) {
			taken.asked = lane.asked
		}
		counts := taken.byTenant[lane.tenant]
		counts[lane.kind] = count
		taken.byTenant[lane.tenant] = counts
		p.account(lane.tenant).held[lane.kind] += count
		p.setPermits(lane, lane.permits-count)
		lane.length -= count
	}
	return taken
}

// lapsed reports whether a claim took so long that its permits may have gone to another worker.
func (p *permits) lapsed(used claimPermits, tenant string) bool {
	_, needed := used.byTenant[tenant]
	return needed && time.Since(used.asked) > p.q.opts.Lease
}

// settle exchanges a claim's permits for the runs that it took, and notes what it left waiting. It
// reports whether the partition has permits for another claim.
func (p *permits) settle(in *partition, used claimPermits, claims []*Claim, waiting map[laneKey]int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range claims {
		p.claimed++
		a := p.account(c.tenant)
		a.held[flag(c.item)]++
		a.lastClaimed = p.claimed
		p.changed(c.tenant)
	}
	for tenant, counts := range used.byTenant {
		for kind, count := range counts {
			p.account(tenant).held[kind] -= count
		}
		p.changed(tenant)
	}

	lanes := p.lanes[in.index]
	for key, lane := range lanes {
		if waiting[key] == 0 {
			p.dropLane(lane)
		}
	}
	for key, length := range waiting {
		if lanes[key] == nil {
			p.turns++
			lanes[key] = &waitingLane{laneKey: key, p: in, turn: p.turns}
			a := p.account(key.tenant)
			a.lanes = append(a.lanes, lanes[key])
		}
		lanes[key].length = length
		p.setPermits(lanes[key], min(lanes[key].permits, length))
		p.changed(key.tenant)
	}
	return p.hasUnused(in)
}

// anyWait reports whether runs of a capped tenant wait in any partition.
func (p *permits) anyWait() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.lanes, func(lanes map[laneKey]*waitingLane) bool { return len(lanes) > 0 })
}

// noneWait notes that a partition has no runs for this worker.
func (p *permits) noneWait(in *partition) { p.settle(in, claimPermits{}, nil, nil) }

// release frees the permit of a run that has left the worker. Its seat may be wanted by any tenant.
func (p *permits) release(tenant string, item bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.account(tenant).held[flag(item)]--
	p.changed(tenant)
	if len(p.caps) > 0 {
		poke(p.wake)
	}
}

// allot gives the permits of a grant to the tenant's lanes in turn, and returns their partitions.
func (p *permits) allot(a *account, grant perKind, asked time.Time) []*partition {
	ready := map[*partition]bool{}
	for kind, count := range grant {
		for range count {
			lacking := slices.DeleteFunc(slices.Clone(a.lanes), func(lane *waitingLane) bool {
				return lane.kind != kind || lane.permits >= lane.length
			})
			if len(lacking) == 0 {
				break
			}
			lane := slices.MinFunc(lacking, func(a, b *waitingLane) int { return cmp.Compare(a.turn, b.turn) })
			if lane.permits == 0 {
				lane.asked, lane.granted = asked, time.Now()
			}
			p.turns++
			lane.turn = p.turns
			p.setPermits(lane, lane.permits+1)
			ready[lane.p] = true
		}
	}
	return slices.Collect(maps.Keys(ready))
}

// dropIdle gives up the permits that no claim has come for, and reports whether there were any. If the
// worker lacks room, it asks again behind those that have some. If the lack is not the worker's, the
// lane goes too, until a claim finds it again.
func (p *permits) dropIdle(room perKind) (dropped bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, lanes := range p.lanes {
		for _, lane := range lanes {
			if lane.permits == 0 || time.Since(lane.granted) < permitIdle {
				continue
			}
			dropped = true
			p.setPermits(lane, 0)
			if room[lane.kind] > 0 || lane.p.stored.Outage() != nil {
				p.dropLane(lane)
			}
		}
	}
	return dropped
}
