package mcppool

import "slices"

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
	// Connections counts those that are up; Spares, those of them that nobody has yet.
	Connections, Spares int
	// Leases counts those not yet released.
	Leases int
	// Restarts counts connections made to replace another.
	Restarts int
	// Protocol is the revision that the latest connection agreed on.
	Protocol string
	// Tools is the size of the latest catalog, and Warnings is its warnings.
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
	status := Status{
		Name: s.Name, Transport: s.Transport, Scope: s.Scope, Optional: s.Optional,
		Restarts: s.restarts, Protocol: s.protocol,
	}
	if catalog := s.catalog.Load(); catalog != nil {
		status.Tools, status.Warnings = len(catalog.Tools), slices.Clone(catalog.Warnings)
	}
	if s.lastErr != nil {
		status.LastError = s.lastErr.Error()
	}

	// With no slot left to ask, the latest attempt speaks for the server.
	failing := len(s.slots) == 0 && s.failing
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
	switch up := status.Connections > 0; {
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
