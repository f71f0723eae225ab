package mcppool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

// checkSpacing is the least time between two checks, however often a server
// announces changes or calls go unanswered.
const checkSpacing = 100 * time.Millisecond

// watch keeps the catalog current and returns why the connection is of no more use.
//
// The health check is a listing of the tools. Every revision has one, unlike
// ping, and it also finds the changes of a server that announces none.
func (sl *slot) watch(ctx context.Context, conn *wire.Conn) error {
	failures := 0
	for {
		wait := sl.server.HealthInterval
		if failures > 0 {
			wait = min(wait, time.Second)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-conn.Done():
			return conn.Err()
		case <-conn.Stale():
		case <-time.After(wait):
		}

		doubt := conn.Doubt()
		catalog, err := sl.check(ctx, conn)
		switch {
		case err == nil || wire.Answered(err):
			failures = 0
			conn.Settle(doubt)
			if err == nil && catalog != sl.state.Load().catalog {
				sl.publish(ctx, &state{conn: conn, catalog: catalog})
			}
		case failures == 0 && !errors.Is(err, errUnresponsive):
			failures++ // One bad reply is no reason to throw a session's state away.
		default:
			return conn.Explain(fmt.Errorf("health check: %w", err))
		}
		select {
		case <-time.After(checkSpacing):
		case <-ctx.Done():
		case <-conn.Done():
		}
	}
}

var errUnresponsive = errors.New("the server has stopped answering")

// check lists the tools, and gives up only on a server that answers nothing at
// all. One that does one thing at a time is not at fault while it works on a call,
// and none is while the request waits for a person to sign in.
func (sl *slot) check(ctx context.Context, conn *wire.Conn) (*Catalog, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	person, _ := sl.config.Tokens.(*auth.Person)
	go func() {
		for ctx.Err() == nil {
			answers, since := conn.Answers(), time.Now()
			select {
			case <-time.After(sl.server.ConnectTimeout):
			case <-conn.Done():
				cancel(conn.Err())
			case <-ctx.Done():
			}
			conn.AwaitCalls(ctx)
			if conn.Answers() == answers && (person == nil || !person.AskedSince(since)) {
				cancel(errUnresponsive)
			}
		}
	}()
	return sl.list(ctx, conn)
}

// list returns the connection's catalog. The same tools give the same pointer.
func (sl *slot) list(ctx context.Context, conn *wire.Conn) (*Catalog, error) {
	listed, err := conn.ListTools(ctx)
	if err != nil {
		return nil, fmt.Errorf("list tools: %w", err)
	}
	s, source := sl.server, fingerprint(listed, conn)
	if own := sl.state.Load().catalog; own != nil && own.source == source {
		return own, nil
	}

	s.building.Lock()
	defer s.building.Unlock()
	catalog := s.catalog.Load()
	if catalog == nil || catalog.source != source {
		catalog = newCatalog(&s.Server, listed, conn)
		for _, warning := range catalog.Warnings {
			s.pool.logger.Warn("MCP tool needs attention", "server", s.Name, "warning", warning)
		}
		s.catalog.Store(catalog)
	}
	return catalog, nil
}
