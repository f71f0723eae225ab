package mcppool

import (
	"context"
	"fmt"
	"time"
)

// This file leases a server's slots, and decides when a slot is started and when it is removed.

// acquire leases the owner's slot and waits until it is connected.
func (s *server) acquire(ctx context.Context, owner Caller) (*Lease, error) {
	sl, err := s.leaseSlot(ctx, owner)
	if err != nil {
		return nil, err
	}
	if _, err := sl.connection(ctx); err != nil {
		s.release(sl)
		return nil, err
	}
	return &Lease{slot: sl, owner: owner}, nil
}

// leaseSlot leases the owner's slot, which may not be connected yet. If that takes a new slot and there is no room
// for one, it waits for up to WaitTimeout. The wait for the connection that follows is timed separately.
func (s *server) leaseSlot(ctx context.Context, owner Caller) (*slot, error) {
	key, err := s.key(owner)
	if err != nil {
		return nil, s.unavailable(err)
	}
	if err := s.makeUserDir(key.identity); err != nil {
		return nil, s.unavailable(err)
	}
	sl, vacancy, err := s.tryLease(key)
	if vacancy == nil {
		return sl, err
	}

	timeout := time.After(s.WaitTimeout)
	waitOf(ctx).report(s.unavailable(fmt.Errorf("%w: all %d are in use", ErrFull, s.MaxConnections)))
	for vacancy != nil {
		select {
		case <-vacancy:
			sl, vacancy, err = s.tryLease(key)
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-timeout:
			return nil, s.unavailable(fmt.Errorf("%w: all %d connections stayed in use for %v",
				ErrFull, s.MaxConnections, s.WaitTimeout))
		}
	}
	return sl, err
}

// tryLease leases the key's slot. If the key has none, it takes over a spare or starts a new slot. If there is no
// room for that, it returns only vacancy, which is closed when another try may succeed.
func (s *server) tryLease(key slotKey) (sl *slot, vacancy <-chan struct{}, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired() {
		return nil, nil, ErrRetired
	}
	if existing := s.slots[key]; existing != nil {
		existing.leases++
		return existing, nil, nil
	}

	if key.forOneLease() {
		key.serial = s.nextSerialLocked()
	}
	sl, _ = s.sparesLocked(key.identity)
	switch {
	case sl != nil && s.Optional && sl.state.Load().failed:
		// The failing spare stays where it is. It goes on trying to connect, and until it does, later owners also
		// fail at once instead of each waiting for a new connection.
		return nil, nil, s.unavailable(sl.state.Load().err)
	case sl != nil:
		delete(s.slots, sl.key)
		sl.key = key
		s.slots[key] = sl
	case s.hasRoomLocked() || s.evictLocked():
		sl = s.startLocked(key)
	default:
		return nil, s.vacancy.Next(), nil
	}
	sl.leases++
	// Get a spare ready for the tenant's next session or run. Nobody knows which user comes next, so users get none.
	if key.dedicated() && key.identity.user == "" {
		s.addSparesLocked(key.identity, s.Spares)
	}
	return sl, nil, nil
}

// release ends one lease of the slot. After the last one, the slot is either removed or left idle.
func (s *server) release(sl *slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sl.leases--
	if sl.leases > 0 {
		return
	}
	// A slot that has never connected has no state on the server. It is not worth keeping if it is only one
	// session's or run's, or if its user has no token to connect with.
	state := sl.state.Load()
	useless := state.catalog == nil && (sl.key.dedicated() || lacksToken(state.err))
	removed := s.slots[sl.key] != sl
	if removed || useless || sl.key.forOneLease() {
		s.removeLocked(sl)
		return
	}
	s.markIdleLocked(sl)
}

// end removes the slots whose keys match.
func (s *server) end(matches func(slotKey) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ended := false
	for key, sl := range s.slots {
		if matches(key) {
			s.removeLocked(sl)
			ended = true
		}
	}
	if ended {
		s.prestartLocked() // There may now be room for a spare that MaxConnections kept from starting.
	}
}

// hasDedicated reports whether the owner's session or run has a slot to itself.
func (s *server) hasDedicated(owner Caller) bool {
	key, err := s.key(owner)
	if err != nil || !key.dedicated() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.slots[key] != nil
}

// sparesLocked counts the identity's spares and returns the best of them: one that is connected, or else the one
// that was started first.
func (s *server) sparesLocked(id identity) (best *slot, count int) {
	for key, sl := range s.slots {
		if !key.spare() || key.identity != id {
			continue
		}
		count++
		switch {
		case best == nil:
			best = sl
		case best.state.Load().up():
		case sl.state.Load().up() || key.serial < best.key.serial:
			best = sl
		}
	}
	return best, count
}

// addSparesLocked starts spares until the identity has as many as wanted, or there is no more room.
func (s *server) addSparesLocked(id identity, want int) {
	_, have := s.sparesLocked(id)
	for ; have < want && s.hasRoomLocked(); have++ {
		spare := s.startLocked(slotKey{identity: id, serial: s.nextSerialLocked()})
		s.markIdleLocked(spare)
	}
}

func (s *server) nextSerialLocked() int {
	s.lastSerial++
	return s.lastSerial
}

func (s *server) hasRoomLocked() bool {
	return !s.retired() && len(s.slots) < s.MaxConnections
}

// evictLocked makes room by removing a slot that has no lease, and reports whether there was one. It prefers a
// spare, which has no state to lose, and otherwise takes the slot that has been idle longest.
func (s *server) evictLocked() bool {
	var chosen *slot
	for key, sl := range s.slots {
		if sl.leases > 0 {
			continue
		}
		if key.spare() {
			chosen = sl
			break
		}
		if chosen == nil || sl.idleSince.Before(chosen.idleSince) {
			chosen = sl
		}
	}
	if chosen == nil {
		return false
	}
	s.removeLocked(chosen)
	return true
}

// startLocked adds a slot, which begins to connect in the background.
func (s *server) startLocked(key slotKey) *slot {
	own := s.expandedFor(key.identity)
	sl := newSlot(s, key, s.writeLockLocked(&own))
	s.slots[key] = sl
	c := &connector{server: s, slot: sl, config: s.wireConfig(key.identity, &own)}
	s.pool.running.Go(c.run)
	return sl
}

// markIdleLocked notes that the slot has no lease. Unless it is kept warm, it is removed after IdleTimeout.
func (s *server) markIdleLocked(sl *slot) {
	sl.idleSince = time.Now()
	s.vacancy.Notify()
	if sl.warm && !sl.key.dedicated() {
		return
	}
	if sl.idleTimer != nil {
		sl.idleTimer.Reset(s.IdleTimeout)
		return
	}
	// A new lease does not stop the timer, so its function checks that the slot has been idle all the time.
	sl.idleTimer = time.AfterFunc(s.IdleTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if sl.leases == 0 && time.Since(sl.idleSince) >= s.IdleTimeout {
			s.removeLocked(sl)
		}
	})
}

// removeLocked takes the slot out of the table, so that it gets no new lease, and closes it if it has none. If it
// still has leases, the release of the last one calls removeLocked again.
func (s *server) removeLocked(sl *slot) {
	if s.slots[sl.key] == sl {
		delete(s.slots, sl.key)
		s.vacancy.Notify()
	}
	if sl.leases == 0 {
		sl.cancel(ErrClosed)
		if sl.idleTimer != nil {
			sl.idleTimer.Stop()
		}
	}
}
