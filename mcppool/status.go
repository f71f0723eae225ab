package mcppool

import (
	"slices"
	"sync"
)

// Health sums up a server's connections.
type Health string

// The states of health.
const (
	HealthIdle       Health = "idle"       // no connection is wanted now
	HealthConnecting Health = "connecting" // none is up and none has failed
	HealthUp         Health = "up"         // some are up and none is failing
	HealthDegraded   Health = "degraded"   // some are up and some are failing
	HealthDown       Health = "down"       // none is up, and the last attempt failed
)

// Status describes one server, over all tenants.
type Status struct {
	Name      string
	Transport Transport
	Scope     Scope
	Optional  bool
	Health    Health
	// Connections counts the connections that are up. Spares counts those of them that are not yet any session's
	// or run's.
	Connections, Spares int
	// Leases counts the leases that have not been released.
	Leases int
	// Restarts counts connections made to replace another.
	Restarts int
	// Protocol is the revision that the latest connection agreed on.
	Protocol string
	// Tools is the number of tools in the latest catalog, and Warnings has that catalog's warnings.
	Tools    int
	Warnings []string
	// LastError is the latest failure, even if the server has recovered since.
	LastError string
}

// Status describes every server, sorted by name.
func (p *Pool) Status() []Status {
	var all []Status
	for _, name := range p.Names() {
		if s := (*p.servers.Load())[name]; s != nil {
			all = append(all, s.status())
		}
	}
	return all
}

func (s *server) status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := Status{Name: s.Name, Transport: s.Transport, Scope: s.Scope, Optional: s.Optional}
	if catalog := s.catalogs.latest.Load(); catalog != nil {
		status.Tools = len(catalog.Tools)
		status.Warnings = slices.Clone(catalog.Warnings)
	}

	failing := false
	for key, sl := range s.slots {
		state := sl.state.Load()
		status.Leases += sl.leases
		failing = failing || state.failed
		if state.up() {
			status.Connections++
			if key.spare() {
				status.Spares++
			}
		}
	}

	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	status.Restarts = s.history.restarts
	status.Protocol = s.history.protocol
	if s.history.lastErr != nil {
		status.LastError = s.history.lastErr.Error()
	}
	// A server with no slot left counts as down if its last attempt to connect failed.
	if len(s.slots) == 0 {
		failing = s.history.failing
	}

	up := status.Connections > 0
	switch {
	case up && failing:
		status.Health = HealthDegraded
	case up:
		status.Health = HealthUp
	case failing:
		status.Health = HealthDown
	case len(s.slots) > 0:
		status.Health = HealthConnecting
	default:
		status.Health = HealthIdle
	}
	return status
}

// history keeps, for [Status], what has happened to a server's connections. It outlasts their slots.
type history struct {
	mu       sync.Mutex // guards the other fields
	protocol string
	restarts int
	lastErr  error
	failing  bool // the latest change was a failed attempt to connect
}

// record notes that a slot goes from one state to the next.
func (h *history) record(old, next *state) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failing = next.failed
	if next.conn == nil {
		h.lastErr = next.err
		return
	}
	h.protocol = next.conn.Protocol()
	// A slot that has a catalog but no connection was connected before.
	if old.conn == nil && old.catalog != nil {
		h.restarts++
	}
}
