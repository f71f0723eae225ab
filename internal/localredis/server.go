// Package localredis provides the two stores that need no set-up: a durable Redis
// that runs as a private child process, and a throwaway one inside this process.
package localredis

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/runnel-dev/runnel/internal/proc"
	"github.com/runnel-dev/runnel/internal/sleep"
)

const (
	pollInterval = 5 * time.Millisecond
	minBackoff   = 100 * time.Millisecond
	maxBackoff   = 5 * time.Second
)

// Options adjust Start. The zero value is ready to use.
type Options struct {
	// MaxMemory is Redis's limit in bytes. Zero is none.
	MaxMemory int64
	// Logger hears of crashes and restarts. The default is slog.Default().
	Logger *slog.Logger
}

// Server is a running store.
type Server struct {
	url   string
	close func() error
}

// URL returns the address in the form that redis.ParseURL reads. It holds until Close,
// across restarts. The in-process store's URL contains its password.
func (s *Server) URL() string { return s.url }

// Close stops the store and waits until it is gone. It may be called many times.
func (s *Server) Close() error { return s.close() }

// Memory starts a store whose data ends with this process. It listens on loopback,
// behind a random password that keeps the machine's other users out.
func Memory() (*Server, error) {
	store, password := miniredis.NewMiniRedis(), rand.Text()
	store.RequireAuth(password)
	if err := store.StartAddr("127.0.0.1:0"); err != nil {
		return nil, fmt.Errorf("start in-process Redis: %w", err)
	}
	address := url.URL{Scheme: "redis", User: url.UserPassword("", password), Host: store.Addr()}
	return &Server{url: address.String(), close: func() error { store.Close(); return nil }}, nil
}

// Start runs redis-server or valkey-server on the data under dataDir, and returns once that
// data is loaded. Every write is on disk before it is acknowledged. The server is restarted
// if it dies, and ends with this process. ctx bounds the start only.
func Start(ctx context.Context, dataDir string, opts Options) (*Server, error) {
	program, err := findProgram(ctx)
	if err != nil {
		return nil, err
	}
	home, err := claim(ctx, dataDir)
	if err != nil {
		return nil, err
	}
	s := &supervisor{program: program, maxMemory: opts.MaxMemory, home: home, log: cmp.Or(opts.Logger, slog.Default())}
	child, err := s.launch(ctx)
	if err != nil {
		return nil, errors.Join(err, home.release())
	}

	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { s.keepAlive(ctx, child) })
	address := url.URL{Scheme: "unix", Path: home.socket()}
	return &Server{url: address.String(), close: sync.OnceValue(func() error {
		stop()
		running.Wait()
		return home.release()
	})}, nil
}

// supervisor keeps one Redis running in a home.
type supervisor struct {
	program   string
	maxMemory int64
	home      *home
	log       *slog.Logger
}

// keepAlive replaces child whenever it exits, and stops it when ctx ends.
func (s *supervisor) keepAlive(ctx context.Context, child *proc.Process) {
	for {
		select {
		case <-ctx.Done():
			child.Stop()
			return
		case <-child.Exited():
		}
		child.Stop()
		s.log.Error("Redis exited; restarting it", "status", proc.ExitStatus(child.Wait()), "output", child.Stderr())
		if child = s.relaunch(ctx); child == nil {
			return
		}
		s.log.Info("Redis is back")
	}
}

// relaunch tries until it succeeds, or returns nil when ctx ends.
func (s *supervisor) relaunch(ctx context.Context) *proc.Process {
	for backoff := minBackoff; sleep.For(ctx, backoff) == nil; backoff = min(2*backoff, maxBackoff) {
		child, err := s.launch(ctx)
		if err == nil {
			return child
		}
		if ctx.Err() == nil {
			s.log.Error("Redis did not restart", "error", err)
		}
	}
	return nil
}

// launch starts Redis and waits until it has loaded its data, however long that takes.
func (s *supervisor) launch(ctx context.Context) (*proc.Process, error) {
	if err := DropTornWrite(s.home.data); err != nil {
		return nil, fmt.Errorf("check the append-only file in %s: %w", s.home.data, err)
	}
	// There is no password to leak: the socket's directory admits only this user.
	child, err := proc.Start(s.home.tenant(s.program,
		"--port", "0",
		"--unixsocket", s.home.socket(),
		"--unixsocketperm", "600",
		"--appendonly", "yes",
		"--appendfsync", "always",
		"--aof-load-truncated", "no",
		"--save", "",
		"--maxmemory", strconv.FormatInt(s.maxMemory, 10),
		"--maxmemory-policy", "noeviction",
		"--loglevel", "warning",
	))
	if err != nil {
		return nil, err
	}
	for !answersPing(s.home.socket()) {
		select {
		case <-child.Exited():
			child.Stop()
			return nil, fmt.Errorf("%s stopped while starting in %s (%s):\n%s",
				s.program, s.home.data, proc.ExitStatus(child.Wait()), child.Stderr())
		case <-ctx.Done():
			child.Stop()
			return nil, fmt.Errorf("wait for Redis to load %s: %w", s.home.data, ctx.Err())
		case <-time.After(pollInterval):
		}
	}
	return child, nil
}

// answersPing is false while Redis is loading. It does without go-redis, whose
// pool logs failed dials and backs off after them.
func answersPing(socket string) bool {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return false
	}
	defer conn.Close()
	// If either of these fails, so does the read.
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "PING\r\n")
	reply, _ := bufio.NewReader(conn).ReadString('\n')
	return reply == "+PONG\r\n"
}
