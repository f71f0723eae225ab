package mcppool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/base/wake"
	"github.com/runnel-dev/runnel/mcppool/internal/auth"
	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

const (
	// The pause between attempts to connect doubles from firstPause to longestPause. Each is moved at random by up
	// to a third, so the first is at most 100 ms and the longest at most 30 s.
	firstPause   = 75 * time.Millisecond
	longestPause = 22500 * time.Millisecond
	pauseJitter  = 1.0 / 3
	// wantedPause is the longest pause while somebody is waiting for the connection.
	wantedPause = time.Second
	// stableAfter is how long a connection must have lasted for its successor to be opened without a pause.
	stableAfter = 10 * time.Second
	// retrySpacing is the least time between two retries of a server's failing slots.
	retrySpacing = 100 * time.Millisecond
)

var errNeedsToken = errors.New("needs a token")

// connector keeps one slot connected, on a goroutine of its own. It works in rounds: connect, watch the connection
// until it is lost, and pause.
type connector struct {
	server *server
	slot   *slot
	config wire.Config
}

// run returns when the slot is closed.
func (c *connector) run() {
	pauses := backoff.ExponentialBackOff{
		InitialInterval:     firstPause,
		MaxInterval:         longestPause,
		Multiplier:          2,
		RandomizationFactor: pauseJitter,
	}
	first := true // The first failure is retried without a pause.
	for c.slot.ctx.Err() == nil {
		round, end := c.slot.beginRound()
		uptime := c.serve(round)
		if first || uptime >= stableAfter {
			pauses.Reset()
		} else {
			c.pause(round, pauses.NextBackOff())
		}
		if c.slot.state.Load().failed {
			c.server.retries.await(round)
		}
		first = round.Err() != nil // A restart forgets the earlier failures.
		end()
	}
}

// serve makes one connection, keeps it until it is lost, and returns how long it was up.
func (c *connector) serve(round context.Context) time.Duration {
	conn, catalog, err := c.connectSignedIn(round)
	if errors.Is(err, wire.ErrDiedOnProbe) {
		// Some servers exit if their first message is not initialize, so try again with a revision that begins so.
		config := c.config
		config.Protocol = mcp.LATEST_LEGACY_PROTOCOL_VERSION
		conn, catalog, err = c.connect(round, config)
	}
	if err != nil {
		c.publishDown(round, &state{err: err, failed: true})
		return 0
	}
	defer c.closeLater(conn)

	since := time.Now()
	c.server.retries.connected.Notify()
	c.slot.publish(round, &state{conn: conn, catalog: catalog})
	err = c.watch(round, conn)
	c.publishDown(round, &state{err: err})
	return time.Since(since)
}

// publishDown publishes a state without a connection. Of a series of failed attempts, only the first is logged.
func (c *connector) publishDown(round context.Context, next *state) {
	if round.Err() == nil && !c.slot.state.Load().failed {
		c.server.pool.logger.Warn("MCP server is not connected", "server", c.server.Name, "error", next.err)
	}
	c.slot.publish(round, next)
}

// connectSignedIn connects. If the attempt turns out to need a person to sign in, it is abandoned, and a new one
// is made once they have. Otherwise the person's time would count against ConnectTimeout, and the unanswered
// version probe would make the server look like one that speaks only older revisions.
func (c *connector) connectSignedIn(round context.Context) (*wire.Conn, *Catalog, error) {
	person, ok := c.config.Tokens.(*auth.Person)
	if !ok {
		return c.connect(round, c.config)
	}
	attempt, abandon := context.WithCancelCause(round)
	defer abandon(nil)
	config := c.config
	config.Tokens = person.OnWait(func() { abandon(errNeedsToken) })
	conn, catalog, err := c.connect(attempt, config)
	if !errors.Is(err, errNeedsToken) {
		return conn, catalog, err
	}
	if _, err := person.Token(round); err != nil {
		return nil, nil, err
	}
	return c.connect(round, c.config)
}

// connect opens a connection and lists its tools. It first waits until fewer than MaxConnections are open.
func (c *connector) connect(ctx context.Context, config wire.Config) (*wire.Conn, *Catalog, error) {
	s := c.server
	select {
	case s.open <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	tooSlow := fmt.Errorf("no answer within %v of starting", s.ConnectTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, s.ConnectTimeout, tooSlow)
	defer cancel()

	conn := wire.New(s.pool.ctx, config)
	c.slot.latest.Store(conn)
	var catalog *Catalog
	err := conn.Open(ctx)
	if err == nil {
		catalog, err = c.slot.list(ctx, conn)
	}
	if err != nil {
		err = conn.Explain(cmp.Or(context.Cause(ctx), err))
		c.closeLater(conn)
		return nil, nil, err
	}
	return conn, catalog, nil
}

// closeLater closes a connection in the background, once its calls have ended.
func (c *connector) closeLater(conn *wire.Conn) {
	s := c.server
	s.pool.running.Go(func() {
		conn.Close()
		<-s.open
		if s.http != nil && len(s.open) == 0 {
			s.http.CloseIdleConnections()
		}
	})
}

// pause waits for d. If somebody wants the connection, it waits for no more than wantedPause.
func (c *connector) pause(ctx context.Context, d time.Duration) {
	if sleep.For(ctx, min(d, wantedPause)) != nil {
		return
	}
	select {
	case <-time.After(d - wantedPause):
	case <-c.slot.wanted:
	case <-ctx.Done():
	}
}

// retrySpacer lets only one of a server's failing slots try again in each retrySpacing. Without it, a thousand
// sessions that wait for a server which is down would each try every second.
type retrySpacer struct {
	// recent has a capacity of one, and is full for retrySpacing after a slot was let through.
	recent chan struct{}
	// connected lets all waiting slots through as soon as one has connected. A slot that misses this wake-up only
	// waits to be let through in the usual way.
	connected wake.Broadcast
}

// await returns when a slot may try to connect again, or ctx ends.
func (r *retrySpacer) await(ctx context.Context) {
	select {
	case r.recent <- struct{}{}:
		time.AfterFunc(retrySpacing, func() { <-r.recent })
	case <-r.connected.Next():
	case <-ctx.Done():
	}
}
