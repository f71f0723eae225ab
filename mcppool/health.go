package mcppool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

const (
	// checkSpacing is the least time between two checks, however often a server announces changes or calls fail.
	checkSpacing = 100 * time.Millisecond
	// recheckAfter is the longest time between a check that failed and the one that confirms the failure.
	recheckAfter = time.Second
)

var errUnresponsive = errors.New("the server has stopped answering")

// watch checks the connection's health and keeps the slot's catalog current. It returns, with the reason, when the
// connection is of no more use.
//
// The health check lists the tools. Unlike ping, that exists in every revision, and it also finds the changes of a
// server that does not announce them.
func (c *connector) watch(ctx context.Context, conn *wire.Conn) error {
	lastFailed := false
	for {
		interval := c.server.HealthInterval
		if lastFailed {
			interval = min(interval, recheckAfter)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-conn.Done():
			return conn.Err()
		case <-conn.CheckWanted():
		case <-time.After(interval):
		}

		// The doubt is read first, because only a check that began after it arose can settle it.
		doubt := conn.Doubt()
		catalog, err := c.check(ctx, conn)
		switch {
		case err == nil || wire.Answered(err):
			lastFailed = false
			conn.Settle(doubt)
			if err == nil && catalog != c.slot.state.Load().catalog {
				c.slot.publish(ctx, &state{conn: conn, catalog: catalog})
			}
		case !lastFailed && !errors.Is(err, errUnresponsive):
			// Reconnecting loses what the server keeps for the session, so it takes two bad replies in a row.
			lastFailed = true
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

// check lists the tools. It has no fixed timeout, and gives up only on a server that answers nothing at all.
func (c *connector) check(ctx context.Context, conn *wire.Conn) (*Catalog, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(c.awaitSilence(ctx, conn)) }()
	return c.slot.list(ctx, conn)
}

// awaitSilence returns errUnresponsive once the server has answered no request for a whole ConnectTimeout, or
// another error if the connection or ctx ends first.
//
// Two kinds of silence are not the server's fault. A server that does one thing at a time is silent while it works
// on a call, so the calls in flight get to finish first. And no request reaches a server while the pool waits for
// a person to sign in.
func (c *connector) awaitSilence(ctx context.Context, conn *wire.Conn) error {
	person, _ := c.config.Tokens.(*auth.Person)
	for {
		answers := conn.Answers()
		since := time.Now()
		select {
		case <-time.After(c.server.ConnectTimeout):
		case <-conn.Done():
			return conn.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
		conn.AwaitCalls(ctx)
		signingIn := person != nil && person.SigningInSince(since)
		if conn.Answers() == answers && !signingIn {
			return errUnresponsive
		}
	}
}
