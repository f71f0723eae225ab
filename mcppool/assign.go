package mcppool

import (
	"context"
	"fmt"
	"time"
)

// This file decides which slot a caller gets, and when a slot goes.

// identity is what a connection is opened as. Nothing crosses identities.
type identity struct{ tenant, user string }

// holder is the session or run that has a connection to itself.
type holder struct{ tenant, session, run string }

// slotKey is one of:
//
//	identity                   a tenant's or a user's connection
//	identity, serial           a spare
//	identity, holder           a session's or a run's
//	identity, holder, serial   one lease's, whose caller named neither
type slotKey struct {
	identity identity
	holder   holder
	serial   int
}

func (k slotKey) held() bool    { return k.holder != holder{} }
func (k slotKey) spare() bool   { return k.serial != 0 && !k.held() }
func (k slotKey) private() bool { return k.held() && k.holder.session == "" && k.holder.run == "" }

func (s *server) key(c Caller) (slotKey, error) {
	id, err := s.identity(c)
	key := slotKey{identity: id}
	if s.Scope == ScopeSession && c.Session != "" {
		key.holder = holder{tenant: c.Tenant, session: c.Session}
	} else if s.Scope == ScopeSession || s.Scope == ScopeRun {
		key.holder = holder{tenant: c.Tenant, run: c.Run}
	}
	return key, err
}

func (s *server) acquire(ctx context.Context, c Caller) (*Lease, error) {
	sl, err := s.occupy(ctx, c)
	if err != nil {
		return nil, err
	}
	if _, err := sl.connection(ctx); err != nil {
		s.release(sl)
		return nil, err
	}
	return &Lease{slot: sl, caller: c}, nil
}

// occupy leases the caller's slot, which may not be connected yet. At the cap it waits for a place.
func (s *server) occupy(ctx context.Context, c Caller) (*slot, error) {
	key, err := s.key(c)
	if err != nil {
		return nil, s.unavailable(err)
	}
	if err := s.makeUserDir(key.identity); err != nil {
		return nil, s.unavailable(err)
	}
	sl, vacancy, err := s.claim(key)
	// A place that comes free at the last moment still gets a whole wait to connect in.
	var waitedOut <-chan time.Time
	if vacancy != nil {
		waitedOut = time.After(s.WaitTimeout)
		waitOf(ctx).report(s.unavailable(fmt.Errorf("%w: all %d are in use", ErrFull, s.MaxConnections)))
	}
	for vacancy != nil {
		select {
		case <-vacancy:
			sl, vacancy, err = s.claim(key)
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-waitedOut:
			return nil, s.unavailable(fmt.Errorf("%w: all %d connections stayed in use for %v",
				ErrFull, s.MaxConnections, s.WaitTimeout))
		}
	}
	return sl, err
}

// claim leases the key's slot. At the cap it returns a channel that says when to try again.
func (s *server) claim(key slotKey) (*slot, <-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired {
		return nil, nil, ErrRetired
	}
	if sl := s.slots[key]; sl != nil {
		sl.leases++
		return sl, nil, nil
	}

	if key.private() {
		s.serial++
		key.serial = s.serial
	}
	sl, _ := s.sparesLocked(key.identity)
	switch {
	case sl != nil && s.Optional && sl.state.Load().failed:
		// Left in place, the spare goes on probing, and later callers fail at once too.
		return nil, nil, s.unavailable(sl.state.Load().err)
	case sl != nil:
		delete(s.slots, sl.key)
		sl.key, s.slots[key] = key, sl
	case s.hasRoomLocked() || s.evictLocked():
		sl = s.startLocked(key)
	default:
		if s.vacancy == nil {
			s.vacancy = make(chan struct{})
		}
		return nil, s.vacancy, nil
	}
	sl.leases++
	if key.held() && key.identity.user == "" {
		s.replenishLocked(key.identity, s.Spares)
	}
	return sl, nil, nil
}

func (s *server) release(sl *slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sl.leases--
	if sl.leases > 0 {
		return
	}
	// A slot that never connected has no state to come back to.
	state := sl.state.Load()
	useless := state.catalog == nil && (sl.key.held() || refused(state.err))
	if s.slots[sl.key] != sl || sl.key.private() || useless {
		s.removeLocked(sl)
		return
	}
	s.idleLocked(sl)
}

// sparesLocked returns the identity's readiest spare, and how many it has.
func (s *server) sparesLocked(id identity) (best *slot, count int) {
	for key, sl := range s.slots {
		if !key.spare() || key.identity != id {
			continue
		}
		count++
		if best == nil || !best.state.Load().up() && (sl.state.Load().up() || key.serial < best.key.serial) {
			best = sl
		}
	}
	return best, count
}

func (s *server) replenishLocked(id identity, want int) {
	for _, have := s.sparesLocked(id); have < want && s.hasRoomLocked(); have++ {
		s.serial++
		s.idleLocked(s.startLocked(slotKey{identity: id, serial: s.serial}))
	}
}

func (s *server) hasRoomLocked() bool {
	return !s.retired && len(s.slots) < s.MaxConnections
}

// evictLocked makes room by closing a slot that nobody leases: a spare, which
// has no state to lose, or else the one that has been idle longest.
func (s *server) evictLocked() bool {
	var victim *slot
	for key, sl := range s.slots {
		if sl.leases > 0 {
			continue
		}
		if key.spare() {
			victim = sl
			break
		}
		if victim == nil || sl.idleSince.Before(victim.idleSince) {
			victim = sl
		}
	}
	if victim != nil {
		s.removeLocked(victim)
	}
	return victim != nil
}

func (s *server) startLocked(key slotKey) *slot {
	sl := newSlot(s, key, s.targetLocked(key.identity))
	s.slots[key] = sl
	s.pool.running.Go(sl.supervise)
	return sl
}

// idleLocked notes that nobody leases the slot.
func (s *server) idleLocked(sl *slot) {
	sl.idleSince = time.Now()
	s.announceVacancyLocked()
	if sl.warm && !sl.key.held() {
		return
	}
	if sl.idleTimer != nil {
		sl.idleTimer.Reset(s.IdleTimeout)
		return
	}
	sl.idleTimer = time.AfterFunc(s.IdleTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if sl.leases == 0 && time.Since(sl.idleSince) >= s.IdleTimeout {
			s.removeLocked(sl)
		}
	})
}

// removeLocked keeps new callers from the slot, and closes it if it has no lease.
// Otherwise the last release comes back here.
func (s *server) removeLocked(sl *slot) {
	if s.slots[sl.key] == sl {
		delete(s.slots, sl.key)
		s.announceVacancyLocked()
	}
	if sl.leases == 0 {
		sl.cancel(ErrClosed)
		if sl.idleTimer != nil {
			sl.idleTimer.Stop()
		}
	}
}

func (s *server) announceVacancyLocked() {
	if s.vacancy != nil {
		close(s.vacancy)
		s.vacancy = nil
	}
}
