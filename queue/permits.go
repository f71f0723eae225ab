package queue

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/base/wake"
)

// A claim operation checks a tenant's cap against its own partition, which is enough in a store of one. With
// several partitions, a worker must also have a permit for each run of a capped tenant. Partition 0 deals
// those out: see lua/ops/permits.lua.
//
//  1. A claim's reply says which capped tenants' runs it left waiting.
//  2. The worker reports how many permits it has, and how many more it wants: see permits_report.go.
//  3. It gives those that it is granted to the partitions in which runs wait, in rotation.
//  4. The partition's next claim uses them. A permit that is not used, or whose run has left the worker, is
//     missing from the next report, and so is free again.
//
// Between a report and its reply, a worker's permits can only get fewer. So partition 0 never counts too few.

// perKind is a number for interactive runs, and one for items of batches.
type perKind [2]int

const interactiveKind, itemKind = 0, 1

func kindOf(c *Claim) int {
	if c.isItem {
		return itemKind
	}
	return interactiveKind
}

func (n perKind) sum() int { return n[interactiveKind] + n[itemKind] }

// tenantCap is the most that a tenant may have running, and the most of those that may be items.
type tenantCap [2]int

// permitIdle is how long a permit is kept for a claim that does not come, because the worker is full or
// the partition's master is down.
const permitIdle = time.Second

// permits is a worker's account of the permits that it has and wants.
type permits struct {
	q         *Queue
	reportDue wake.Chan

	mu       sync.Mutex
	caps     map[string]tenantCap
	accounts map[string]*account
	lanes    []map[laneKey]*waitingLane // by partition
	unused   perKind                    // the permits of all lanes
	rotation int64                      // the highest that a lane has
	claimed  int64                      // how many runs the worker has claimed, of any tenant
}

// account is a worker's permits of one tenant. A tenant without a cap has one too while it has runs here, so
// that those count if a reload adds a cap.
type account struct {
	inUse       perKind // the permits of the worker's runs, and of claim operations on their way
	lanes       []*waitingLane
	lastClaimed int64 // permits.claimed when the worker last claimed one of the tenant's runs

	reported   demand // what partition 0 has on record
	reportedAt time.Time
	hinted     bool // partition 0 has said that it keeps permits for this worker
}

type laneKey struct {
	tenant string
	kind   int
}

// waitingLane is a tenant's runs of one kind that wait in one partition.
type waitingLane struct {
	laneKey
	p        *partition
	length   int
	rotation int64 // the lane with the lowest gets the next permit
	permits  int
	// When the oldest of those permits was requested, and when it came.
	requested, granted time.Time
}

// claimPermits are those that one claim operation may use.
type claimPermits struct {
	needed    bool // if not, the operation checks the caps in its own partition alone
	byTenant  map[string]perKind
	requested time.Time // when the oldest was
}

// encode returns them as lua/ops/claim.lua takes them.
func (c claimPermits) encode() string {
	switch {
	case !c.needed:
		return ""
	case c.byTenant == nil:
		return "{}"
	default:
		return string(toJSON(c.byTenant))
	}
}

func newPermits(q *Queue) *permits {
	p := &permits{q: q, reportDue: wake.New(), accounts: map[string]*account{}}
	for range q.partitions {
		p.lanes = append(p.lanes, map[laneKey]*waitingLane{})
	}
	return p
}

func (p *permits) setCaps(caps map[string]tenantCap) {
	p.mu.Lock()
	p.caps = caps
	p.mu.Unlock()
	p.reportDue.Notify()
}

func (p *permits) account(tenant string) *account {
	if p.accounts[tenant] == nil {
		p.accounts[tenant] = new(account)
	}
	return p.accounts[tenant]
}

// changed is called after a change to a tenant's account. It makes a report due if the tenant has or had a
// cap, and otherwise removes the account once that is empty. The mutex must be held.
func (p *permits) changed(tenant string) {
	a := p.account(tenant)
	_, capped := p.caps[tenant]
	if capped || a.reported != (demand{}) || len(a.lanes) > 0 {
		p.reportDue.Notify()
	} else if a.inUse == (perKind{}) {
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

// keptFromClaimIn returns the places that a partition's claim must leave for other partitions' permits.
// Without that, a busy worker would fill every place before a capped tenant's permit came.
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
	taken := claimPermits{needed: true}
	for _, lane := range p.lanes[in.index] {
		count := min(lane.permits, room[lane.kind])
		// Another worker may be given a permit once it is a lease old, so one half that old is no longer used.
		if count <= 0 || time.Since(lane.requested) > p.q.opts.Lease/2 {
			continue
		}
		if taken.byTenant == nil {
			taken.byTenant = map[string]perKind{}
			taken.requested = lane.requested
		} else if lane.requested.Before(taken.requested) {
			taken.requested = lane.requested
		}
		counts := taken.byTenant[lane.tenant]
		counts[lane.kind] = count
		taken.byTenant[lane.tenant] = counts
		p.account(lane.tenant).inUse[lane.kind] += count
		p.setPermits(lane, lane.permits-count)
		lane.length -= count
	}
	return taken
}

// lapsed reports whether a claim took so long that its permits may have gone to another worker.
func (p *permits) lapsed(used claimPermits, tenant string) bool {
	_, needed := used.byTenant[tenant]
	return needed && time.Since(used.requested) > p.q.opts.Lease
}

// settle exchanges a claim's permits for the runs that it took, and notes what it left waiting. It
// reports whether the partition has permits for another claim.
func (p *permits) settle(in *partition, used claimPermits, claims []*Claim, waiting map[laneKey]int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range claims {
		p.claimed++
		a := p.account(c.tenant)
		a.inUse[kindOf(c)]++
		a.lastClaimed = p.claimed
		p.changed(c.tenant)
	}
	for tenant, counts := range used.byTenant {
		for kind, count := range counts {
			p.account(tenant).inUse[kind] -= count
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
			p.rotation++
			lanes[key] = &waitingLane{laneKey: key, p: in, rotation: p.rotation}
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

// release frees the permit of a run that has left the worker. Its place may be wanted for any capped tenant.
func (p *permits) release(tenant string, kind int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.account(tenant).inUse[kind]--
	p.changed(tenant)
	if len(p.caps) > 0 {
		p.reportDue.Notify()
	}
}

// allot gives the permits of a grant to the tenant's lanes in rotation, under the mutex, and returns their partitions.
func (p *permits) allot(a *account, grant perKind, requested time.Time) []*partition {
	ready := map[*partition]bool{}
	for kind, count := range grant {
		for range count {
			lacking := slices.DeleteFunc(slices.Clone(a.lanes), func(lane *waitingLane) bool {
				return lane.kind != kind || lane.permits >= lane.length
			})
			if len(lacking) == 0 {
				break
			}
			lane := slices.MinFunc(lacking, func(a, b *waitingLane) int { return cmp.Compare(a.rotation, b.rotation) })
			if lane.permits == 0 {
				lane.requested = requested
				lane.granted = time.Now()
			}
			p.rotation++
			lane.rotation = p.rotation
			p.setPermits(lane, lane.permits+1)
			ready[lane.p] = true
		}
	}
	return slices.Collect(maps.Keys(ready))
}

// dropIdle gives up the permits that no claim has come for, and reports whether there were any. If the
// worker is full, the lane stays, and the worker requests permits again behind the workers that have room.
// Otherwise the lane is dropped too, until a claim finds it again.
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
