package queue

// nextGroup returns the jobs of the writer's next script call: a heartbeat if one is due, then the jobs that
// wait, then commits, and last a claim. If some jobs are left from a failed call, it takes only those, so
// that a run never has more than one commit whose outcome is unknown.
func (w *writer) nextGroup(unsent []job) []job {
	group := make([]job, 0, 16)
	group = w.addHeartbeat(group)
	group = w.addRevocations(group)
	if len(unsent) > 0 {
		return append(group, unsent...)
	}
	// One hold of the mutex covers both, so that a plan which was kept before a commit is in the same group or earlier.
	w.mu.Lock()
	group = w.addWaitingJobs(group)
	claims := w.takeClaimsToCommit()
	w.mu.Unlock()
	group = w.addCommits(group, claims)
	return w.addClaim(group)
}

// addWaitingJobs fills up to half of a group, and leaves the rest for commits. The mutex must be held.
func (w *writer) addWaitingJobs(group []job) []job {
	count, size := 0, 0
	for _, j := range w.jobs {
		isFull := count >= groupOps/2 || size >= groupBytes
		if isFull && j.op.Name != storePlanOp {
			break
		}
		if j.op.Name == createOp {
			w.wakeup.wanted.Store(true) // so that one call both stores a run and claims it
		}
		count++
		size += j.size
	}
	group = append(group, w.jobs[:count]...)
	clear(w.jobs[:count])
	w.jobs = w.jobs[count:]
	return group
}

// takeClaimsToCommit returns all interactive runs with pending writes, and some of the items. Items join only
// a few at a time, so that an interactive run never waits behind thousands. The mutex must be held.
func (w *writer) takeClaimsToCommit() []*Claim {
	items := min(len(w.itemsToCommit), max(groupOps-len(w.runsToCommit), groupOps/8))
	claims := append(w.runsToCommit, w.itemsToCommit[:items]...)
	w.runsToCommit = nil
	clear(w.itemsToCommit[:items])
	w.itemsToCommit = w.itemsToCommit[items:]
	if len(w.itemsToCommit) > 0 {
		w.hasWork.Notify()
	}
	return claims
}

// addCommits adds one commit for each claim, until the group is full. The claims that did not fit come first
// in the next group, and then those that have more to commit.
func (w *writer) addCommits(group []job, claims []*Claim) []job {
	var later []*Claim
	size := 0
	for i, c := range claims {
		if len(group) >= groupOps || size >= groupBytes {
			later = append(claims[i:], later...)
			break
		}
		next, more := c.takeCommit()
		if more {
			later = append(later, c)
		}
		if len(next.writes) > 0 {
			size += next.size
			group = append(group, w.commitJob(c, next))
		}
	}
	if len(later) > 0 {
		w.mu.Lock()
		w.runsToCommit = append(later, w.runsToCommit...)
		w.mu.Unlock()
	}
	return group
}
