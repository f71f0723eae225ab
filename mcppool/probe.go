package mcppool

import (
	"context"
	"errors"
)

// Probe returns the tools that a server offers the caller. Where [Pool.Acquire]
// waits for a server to recover, Probe reports the first failed attempt to connect.
func (p *Pool) Probe(ctx context.Context, server string, c Caller) (*Catalog, error) {
	for {
		s, err := p.server(server)
		if err != nil {
			return nil, err
		}
		catalog, err := s.probe(ctx, c.withTenant())
		if !errors.Is(err, ErrRetired) {
			return catalog, err
		}
	}
}

func (s *server) probe(ctx context.Context, c Caller) (*Catalog, error) {
	sl, err := s.occupy(ctx, c)
	if err != nil {
		return nil, err
	}
	defer s.release(sl)
	state, err := sl.await(ctx, false)
	if err != nil {
		return nil, err
	}
	return state.catalog, nil
}
