// Package localredis provides the two stores that need no set-up: a durable Redis
// that runs as a private child process, and a throwaway one inside this process.
package localredis

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

const pollInterval = 5 * time.Millisecond

// Options adjust Start. The zero value is ready to use.
type Options struct {
	// MaxMemory is Redis's limit in bytes. Zero is none.
	MaxMemory int64
	// Logger gets the reports of crashes and restarts. The default is slog.Default().
	Logger *slog.Logger
	// CountDeletions, if set, has deleted data purged from Redis's files: at the start, at intervals and at Close.
	CountDeletions CountDeletions
	// PurgeInterval is two minutes by default.
	PurgeInterval time.Duration
}

// Server is a running store.
type Server struct {
	url        string
	close      func() error
	supervisor *supervisor // nil for the in-process store
}

// Problem is why Redis is down and has not come back.
type Problem struct {
	// Cause is one line of text. It contains no stored data, so it may be shown to callers.
	Cause string
	// Disk is true if the cause is a disk that takes no writes. Restarting this process would not help then.
	Disk bool
}

// URL returns the address in the form that redis.ParseURL reads. It stays valid until Close,
// across restarts. The in-process store's URL contains its password.
func (s *Server) URL() string { return s.url }

// Close stops the store and waits until it is gone. It may be called many times.
func (s *Server) Close() error { return s.close() }

// Memory starts a store whose data ends with this process. It listens on loopback,
// behind a random password that keeps the machine's other users out.
func Memory() (*Server, error) {
	store := miniredis.NewMiniRedis()
	password := rand.Text()
	store.RequireAuth(password)
	if err := store.StartAddr("127.0.0.1:0"); err != nil {
		return nil, fmt.Errorf("start in-process Redis: %w", err)
	}
	address := url.URL{Scheme: "redis", User: url.UserPassword("", password), Host: store.Addr()}
	closeStore := func() error {
		store.Close()
		return nil
	}
	return &Server{url: address.String(), close: closeStore}, nil
}

// Start runs redis-server or valkey-server on the data under dataDir, and returns once that
// data is loaded. Every write is on disk before it is acknowledged. The server is restarted
// if it dies or loses its socket, and ends with this process. ctx bounds the start only.
func Start(ctx context.Context, dataDir string, opts Options) (*Server, error) {
	data, err := filepath.Abs(filepath.Join(dataDir, DirName))
	if err != nil {
		return nil, err
	}
	log := cmp.Or(opts.Logger, slog.Default())
	// The program is chosen first, so that a folder which no program can read is left untouched.
	program, err := chooseProgram(ctx, data, log)
	if err != nil {
		return nil, err
	}
	home, err := acquireHome(ctx, data)
	if err != nil {
		return nil, err
	}
	s := &supervisor{home: home, log: log}
	s.maxMemory.Store(opts.MaxMemory)
	markPurgedIfNew(data)
	child, err := s.launchFirst(ctx, program)
	if err != nil {
		return nil, errors.Join(err, home.release())
	}

	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { s.keepAlive(ctx, child) })
	address := url.URL{Scheme: "unix", Path: home.socket()}
	server := &Server{url: address.String(), supervisor: s}

	purgeCtx, stopPurging := context.WithCancel(ctx)
	var purging sync.WaitGroup
	if opts.CountDeletions != nil {
		p := &purger{server: server, dir: data, count: opts.CountDeletions, log: log}
		purging.Go(func() { p.run(purgeCtx, cmp.Or(opts.PurgeInterval, purgeInterval)) })
	}
	server.close = sync.OnceValue(func() error {
		stopPurging()
		purging.Wait() // the last purge needs Redis
		stop()
		running.Wait()
		return home.release()
	})
	return server, nil
}

// Client returns a new client of the Redis that Start runs. The caller must close it.
func (s *Server) Client() *redis.Client {
	return redis.NewClient(&redis.Options{
		Dialer:                func(ctx context.Context, _, _ string) (net.Conn, error) { return s.Dial(ctx) },
		DialerRetries:         1,
		ContextTimeoutEnabled: true,
	})
}

// Problem returns nil while Redis runs, and during a restart that nothing is known to hinder.
func (s *Server) Problem() *Problem {
	if s.supervisor == nil {
		return nil
	}
	return s.supervisor.problem.Load()
}

// Dial connects to the Redis that Start runs. It waits for a restart, so that clients do not notice
// a quick one, but fails at once with the cause of a [Problem].
func (s *Server) Dial(ctx context.Context) (net.Conn, error) {
	home := s.supervisor.home
	for {
		if problem := s.Problem(); problem != nil {
			return nil, errors.New(problem.Cause)
		}
		if s.supervisor.up.Load() && home.checkPrivate() == nil {
			conn, err := new(net.Dialer).DialContext(ctx, "unix", home.socket())
			if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ENOENT) {
				return conn, err
			}
		}
		if err := sleep.For(ctx, pollInterval); err != nil {
			return nil, fmt.Errorf("wait for Redis to restart: %w", err)
		}
	}
}
