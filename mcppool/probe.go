package mcppool

import (
	"context"
	"errors"
)

// Probe returns the tools that a server offers the owner. Where [Pool.Acquire]
// waits for a server to recover, Probe reports the first failed attempt to connect.
func (p *Pool) Probe(ctx context.Context, server string, owner Caller) (*Catalog, error) {
	for {
		s, err := p.server(server)
		if err != nil {
			return nil, err
		}
		catalog, err := s.probe(ctx, owner.withTenant())
		if !errors.Is(err, ErrRetired) {
			return catalog, err
		}
	}
}

func (s *server) probe(ctx context.Context, owner Caller) (*Catalog, error) {
	sl, err := s.leaseSlot(ctx, owner)
	if err != nil {
		return nil, err
	}
	defer s.release(sl)
	state, err := sl.await(ctx, untilFailure)
	if err != nil {
		return nil, err
	}
	return state.catalog, nil
}
