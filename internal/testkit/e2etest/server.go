package e2etest

import (
	"encoding/json"
	"fmt"
	"slices"
	"syscall"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
)

// Server is `runnel serve`. Its log, in JSON, is Stderr. Its methods are for one goroutine at a time.
type Server struct {
	*Process
	// Addr and HTTPAddr are the same across restarts, and empty without such a listener.
	Addr, HTTPAddr string

	project *Project
	args    []string
}

// Serve starts `runnel serve` on free loopback ports and waits until it is ready. args are placed after the flags
// that Serve adds, so they override those. A worker gets an HTTP listener only if args name one.
func (p *Project) Serve(args ...string) *Server {
	p.t.Helper()
	own := []string{"serve", "--log-format", "json"}
	if !slices.Contains(args, "worker") && !slices.Contains(args, "--role=worker") {
		own = append(own, "--listen", p.FreeAddr(), "--http", p.FreeAddr())
	}
	s := &Server{project: p, args: append(own, args...)}
	s.Restart()
	return s
}

// FreeAddr returns an unused loopback host:port.
func (p *Project) FreeAddr() string { return fmt.Sprint("127.0.0.1:", testkit.FreePort(p.t)) }

// Restart kills the server if it is running, starts it as before and waits until it is ready.
func (s *Server) Restart() {
	t := s.project.t
	t.Helper()
	if s.Process != nil {
		s.Kill()
	}
	s.Process = s.project.Start(s.args...)
	var ready struct{ GRPC, HTTP string }
	line := s.Stderr.Await(`.*"msg":"ready".*\n`)[0]
	require.NoError(t, json.Unmarshal([]byte(line), &ready))
	s.Addr = ready.GRPC
	s.HTTPAddr = ready.HTTP
}

// Reload sends SIGHUP, and reports whether the server took the project's configuration.
func (s *Server) Reload() bool {
	s.project.t.Helper()
	s.Signal(syscall.SIGHUP)
	return s.AwaitReload()
}

// AwaitReload is the second half of Reload, for a test that has sent the signal itself.
func (s *Server) AwaitReload() bool {
	s.project.t.Helper()
	return s.Stderr.Await(`"msg":"(not )?reloaded`)[1] == ""
}

// Client returns the project with RUNNEL_SERVER naming this server.
func (s *Server) Client() *Project { return s.project.With("RUNNEL_SERVER=" + s.Addr) }

// Run runs a client command against this server.
func (s *Server) Run(args ...string) Result {
	s.project.t.Helper()
	return s.Client().Run(args...)
}

// Dial returns gRPC clients for this server.
func (s *Server) Dial(opts ...grpc.DialOption) *apptest.Clients {
	s.project.t.Helper()
	return apptest.Dial(s.project.t, s.Addr, opts...)
}
