package mcppool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/base/wake"
	"github.com/runnel-dev/runnel/mcppool/internal/auth"
	"github.com/runnel-dev/runnel/mcppool/internal/wire"
	"github.com/runnel-dev/runnel/mcppool/internal/writelock"
)

// optionalStart is how long an optional server may take to start before work goes on without it.
const optionalStart = 10 * time.Second

var (
	// errWaitedOut is the cause of a context that WaitTimeout has ended, as opposed to the program.
	errWaitedOut = errors.New("wait timeout")
	errStarting  = errors.New("it has not finished starting")
)

// slot stands for one connection through all of its reconnections. Its [connector] publishes each change as a new
// state, and leases read that state or wait for the next. Leases never connect themselves, so one attempt serves
// all that wait, and none of them can abort it.
type slot struct {
	server    *server
	writeLock *writelock.Lock // nil if the server's writes need no lock
	warm      bool            // the slot's identity is one that connections are kept warm for
	// ctx ends when the slot has been removed and has no lease left, or when the pool closes.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// wanted tells the connector that somebody needs the connection, so that it shortens a long pause.
	wanted wake.Chan
	// latest is the newest connection, even one that is still opening. Errors quote its stderr.
	latest atomic.Pointer[wire.Conn]

	// These fields are guarded by server.mu.
	key       slotKey
	leases    int
	idleSince time.Time
	idleTimer *time.Timer

	// mu is held to change state or endRound. Because restart ends the round under it, a connector cannot publish
	// the result of a round that has been abandoned. Reading state needs no mutex.
	mu       sync.Mutex
	endRound context.CancelFunc
	state    atomic.Pointer[state]
}

// state is what a slot has at one moment. It is never changed once it has been stored.
type state struct {
	conn *wire.Conn // nil while the slot is not connected
	// catalog and instance keep their last values while the slot reconnects.
	catalog  *Catalog
	instance string
	err      error // why conn is nil, if that is known
	failed   bool  // err is that of an attempt to connect, and not that of a connection that was lost
	since    time.Time
	// replaced is closed after the next state has been stored. A goroutine that reads a state and then waits on
	// its channel therefore misses no change.
	replaced chan struct{}
}

func (s *state) up() bool { return s.conn != nil && s.conn.Err() == nil }

func newSlot(s *server, key slotKey, writeLock *writelock.Lock) *slot {
	sl := &slot{
		server:    s,
		key:       key,
		writeLock: writeLock,
		warm:      s.keepsWarm(key.identity),
		wanted:    wake.New(),
		endRound:  func() {},
	}
	sl.ctx, sl.cancel = context.WithCancelCause(s.pool.ctx)
	sl.state.Store(&state{since: time.Now(), replaced: make(chan struct{})})
	return sl
}

// connection returns a state that is up. It waits for one as long as the server's settings or ctx's [Wait] allow.
func (sl *slot) connection(ctx context.Context) (*state, error) {
	state := sl.state.Load()
	if state.up() {
		return state, nil
	}
	s := sl.server
	if waitOf(ctx) != nil && !s.Optional {
		return sl.await(ctx, throughFailures)
	}

	limit := s.WaitTimeout
	mode := throughFailures
	if s.Optional {
		mode = untilFailure
		if state.conn == nil {
			left := max(0, optionalStart-time.Since(state.since))
			limit = min(limit, left.Round(time.Second))
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errWaitedOut)
	defer cancel()
	state, err := sl.await(ctx, mode)
	if errors.Is(err, context.DeadlineExceeded) && errors.Is(context.Cause(ctx), errWaitedOut) {
		return nil, s.unavailable(fmt.Errorf("waited %v: %w", limit, sl.whyDown()))
	}
	return state, err
}

// awaitMode says what a wait for a connection does when an attempt to connect fails.
type awaitMode int

const (
	untilFailure    awaitMode = iota // return the attempt's error
	throughFailures                  // wait for the next attempt, unless the user has no token
)

// await waits until the slot is connected, and returns that state.
func (sl *slot) await(ctx context.Context, mode awaitMode) (*state, error) {
	for {
		state := sl.state.Load()
		if state.up() {
			return state, nil
		}
		if state.failed {
			sl.wanted.Notify()
			if mode == untilFailure || lacksToken(state.err) {
				return nil, sl.server.unavailable(state.err)
			}
		}
		// A wait under WithWait may have no time limit, so it must not stay with settings that have been replaced.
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

// lacksToken reports whether connecting failed because the user has no token, which waiting would not change.
func lacksToken(err error) bool {
	return errors.Is(err, auth.ErrNoUserToken) || errors.Is(err, auth.ErrNotSignedIn)
}

// whyDown says why the slot has no usable connection.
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

// beginRound returns the context of the connector's next round, which restart can end.
func (sl *slot) beginRound() (round context.Context, end context.CancelFunc) {
	sl.mu.Lock()
	defer sl.mu.Unlock()
	round, sl.endRound = context.WithCancel(sl.ctx)
	return round, sl.endRound
}

// restart makes the connector drop its present connection, attempt or pause, and connect again at once.
func (sl *slot) restart() {
	sl.mu.Lock()
	defer sl.mu.Unlock()
	sl.endRound()
	sl.storeLocked(&state{})
}

// publish makes next the slot's state, unless the round that produced it has been ended.
func (sl *slot) publish(round context.Context, next *state) {
	sl.mu.Lock()
	defer sl.mu.Unlock()
	if round.Err() != nil {
		return
	}
	sl.server.history.record(sl.state.Load(), next)
	sl.storeLocked(next)
}

func (sl *slot) storeLocked(next *state) {
	old := sl.state.Load()
	if next.conn == nil {
		next.catalog = old.catalog
		next.instance = old.instance
	} else {
		next.instance = next.conn.Instance()
	}
	next.since = time.Now()
	next.replaced = make(chan struct{})
	sl.state.Store(next)
	close(old.replaced)
}
