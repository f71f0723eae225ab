package mcppool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
	"github.com/runnel-dev/runnel/mcppool/internal/wire"
	"github.com/runnel-dev/runnel/mcppool/internal/writelock"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 30 * time.Second
	// wantedBackoff is the longest pause while a caller is waiting.
	wantedBackoff = time.Second
	// stableAfter is how long a connection must last to reset the backoff.
	stableAfter = 10 * time.Second
	// optionalStart is how long an optional server may take to start before
	// callers go on without it.
	optionalStart = 10 * time.Second
)

// errWaitedOut tells the end of WaitTimeout from the end of the caller's context.
var errWaitedOut = errors.New("wait timeout")

// slot is a place for one connection. Its goroutine keeps the place filled, so
// connecting happens once however many callers wait, and none of them can abort it.
type slot struct {
	server *server
	config wire.Config
	turn   *writelock.Queue
	warm   bool
	ctx    context.Context
	cancel context.CancelCauseFunc
	wanted chan struct{}
	latest atomic.Pointer[wire.Conn] // even while it opens, for its stderr

	// Guarded by server.mu.
	key       slotKey
	leases    int
	idleSince time.Time
	idleTimer *time.Timer

	mu       sync.Mutex // orders changes of state; taken after server.mu
	endRound context.CancelFunc
	state    atomic.Pointer[state]
}

// state is an immutable view of a slot.
type state struct {
	conn *wire.Conn
	// catalog and instance stay as they were while the slot reconnects.
	catalog  *Catalog
	instance string
	err      error // why conn is nil, if known
	failed   bool  // err comes from an attempt to connect
	since    time.Time
	replaced chan struct{}
}

func (s *state) up() bool { return s.conn != nil && s.conn.Err() == nil }

func newSlot(s *server, key slotKey, t target) *slot {
	sl := &slot{
		server: s, key: key, config: t.wire, turn: t.turn,
		warm:     s.keepsWarm(key.identity),
		wanted:   make(chan struct{}, 1),
		endRound: func() {},
	}
	sl.ctx, sl.cancel = context.WithCancelCause(s.pool.ctx)
	sl.state.Store(&state{since: time.Now(), replaced: make(chan struct{})})
	return sl
}

// refused reports whether waiting would not help, because the user has no token.
func refused(err error) bool {
	return errors.Is(err, auth.ErrNoUserToken) || errors.Is(err, auth.ErrNotSignedIn)
}

// connection returns a state that is up, waiting as long as the settings allow a caller to.
func (sl *slot) connection(ctx context.Context) (*state, error) {
	s, state := sl.server, sl.state.Load()
	if state.up() {
		return state, nil
	}
	if waitOf(ctx) != nil && !s.Optional {
		return sl.await(ctx, true)
	}
	limit := s.WaitTimeout
	if s.Optional && state.conn == nil {
		limit = min(limit, max(0, optionalStart-time.Since(state.since)).Round(time.Second))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errWaitedOut)
	defer cancel()
	state, err := sl.await(ctx, !s.Optional)
	if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(context.Cause(ctx), errWaitedOut) {
		return state, err
	}

	return nil, s.unavailable(fmt.Errorf("waited %v: %w", limit, sl.whyDown()))
}

// whyDown says why the slot has no connection.
func (sl *slot) whyDown() error {
	state := sl.state.Load()
	cause := cmp.Or(state.err, errStarting)
	if state.conn != nil {
		if doubt := state.conn.Doubt(); doubt != nil {
			cause = doubt.Cause
		}
		cause = cmp.Or(state.conn.Err(), cause)
	}
	if conn := sl.latest.Load(); conn != nil {
		cause = conn.Explain(cause)
	}
	return cause
}

// await waits for a connection. A patient caller sits through failed attempts.
func (sl *slot) await(ctx context.Context, patient bool) (*state, error) {
	for {
		state := sl.state.Load()
		if state.up() {
			return state, nil
		}
		if state.failed {
			select {
			case sl.wanted <- struct{}{}:
			default:
			}
			if !patient || refused(state.err) {
				return nil, sl.server.unavailable(state.err)
			}
		}
		var retiring <-chan struct{}
		if wait := waitOf(ctx); wait != nil {
			wait.report(sl.server.unavailable(sl.whyDown()))
			retiring = sl.server.retiring
		}
		select {
		case <-retiring:
			return nil, ErrRetired
		case <-state.replaced:
		case <-sl.ctx.Done():
			return nil, ErrClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// restart abandons the present connection, attempt or pause.
func (sl *slot) restart() {
	sl.mu.Lock()
	defer sl.mu.Unlock()
	sl.endRound()
	sl.storeLocked(&state{})
}

// publish changes the state, unless restart has ended the round.
func (sl *slot) publish(round context.Context, next *state) {
	old := sl.state.Load()
	if round.Err() == nil {
		sl.server.record(next, old.conn == nil && old.catalog != nil)
	}
	sl.mu.Lock()
	defer sl.mu.Unlock()
	if round.Err() == nil {
		sl.storeLocked(next)
	}
}

func (sl *slot) storeLocked(next *state) {
	old := sl.state.Load()
	if next.conn == nil {
		next.catalog, next.instance = old.catalog, old.instance
	} else {
		next.instance = next.conn.Instance()
	}
	next.since, next.replaced = time.Now(), make(chan struct{})
	sl.state.Store(next)
	close(old.replaced)
}

// supervise runs rounds of connecting, watching and pausing until the slot closes.
func (sl *slot) supervise() {
	var backoff time.Duration
	for sl.ctx.Err() == nil {
		round, end := context.WithCancel(sl.ctx)
		sl.mu.Lock()
		sl.endRound = end
		sl.mu.Unlock()

		if sl.serve(round) >= stableAfter {
			backoff = 0
		}
		sl.pause(round, backoff)
		if sl.state.Load().failed {
			sl.server.retries.await(round)
		}
		backoff = min(max(2*backoff, minBackoff), maxBackoff)
		if round.Err() != nil {
			backoff = 0
		}
		end()
	}
}

// serve makes one connection and returns how long it was up.
func (sl *slot) serve(round context.Context) time.Duration {
	conn, catalog, err := sl.connectSignedIn(round)
	if errors.Is(err, wire.ErrDiedOnProbe) {
		// Some servers exit on any first message but initialize.
		config := sl.config
		config.Protocol = mcp.LATEST_LEGACY_PROTOCOL_VERSION
		conn, catalog, err = sl.connect(round, config)
	}
	if err != nil {
		sl.lose(round, &state{err: err, failed: true})
		return 0
	}
	defer sl.dispose(conn)

	since := time.Now()
	sl.server.retries.succeeded()
	sl.publish(round, &state{conn: conn, catalog: catalog})
	sl.lose(round, &state{err: sl.watch(round, conn)})
	return time.Since(since)
}

func (sl *slot) lose(round context.Context, next *state) {
	if old := sl.state.Load(); round.Err() == nil && !old.failed {
		sl.server.pool.logger.Warn("MCP server is not connected", "server", sl.server.Name, "error", next.err)
	}
	sl.publish(round, next)
}

var errNeedsToken = errors.New("needs a token")

// connectSignedIn gives up an attempt that would wait for a person, and makes
// another when they are done. Their time would otherwise count against
// ConnectTimeout, and make the server seem to ignore the newest revision.
func (sl *slot) connectSignedIn(round context.Context) (*wire.Conn, *Catalog, error) {
	person, ok := sl.config.Tokens.(*auth.Person)
	if !ok {
		return sl.connect(round, sl.config)
	}
	attempt, abandon := context.WithCancelCause(round)
	defer abandon(nil)
	config := sl.config
	config.Tokens = person.OnWait(func() { abandon(errNeedsToken) })
	conn, catalog, err := sl.connect(attempt, config)
	if !errors.Is(err, errNeedsToken) {
		return conn, catalog, err
	}
	if _, err := person.Token(round); err != nil {
		return nil, nil, err
	}
	return sl.connect(round, sl.config)
}

func (sl *slot) connect(ctx context.Context, config wire.Config) (*wire.Conn, *Catalog, error) {
	s := sl.server
	select {
	case s.open <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.ConnectTimeout,
		fmt.Errorf("no answer within %v of starting", s.ConnectTimeout))
	defer cancel()

	conn := wire.New(s.pool.ctx, config)
	sl.latest.Store(conn)
	var catalog *Catalog
	err := conn.Open(ctx)
	if err == nil {
		catalog, err = sl.list(ctx, conn)
	}
	if err != nil {
		err = conn.Explain(cmp.Or(context.Cause(ctx), err))
		sl.dispose(conn)
		return nil, nil, err
	}
	return conn, catalog, nil
}

// dispose closes a connection in the background, once its calls have ended.
func (sl *slot) dispose(conn *wire.Conn) {
	s := sl.server
	s.pool.running.Go(func() {
		conn.Close()
		<-s.open
		if s.http != nil && len(s.open) == 0 {
			s.http.CloseIdleConnections()
		}
	})
}

// pause waits out a jittered backoff, which a waiting caller shortens.
func (sl *slot) pause(ctx context.Context, backoff time.Duration) {
	backoff = backoff/2 + rand.N(backoff/2+1)
	select {
	case <-time.After(min(backoff, wantedBackoff)):
	case <-ctx.Done():
	}
	select {
	case <-time.After(backoff - wantedBackoff):
	case <-sl.wanted:
	case <-ctx.Done():
	}
}
