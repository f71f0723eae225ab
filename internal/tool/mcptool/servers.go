// Package mcptool carries out a run's calls of MCP tools, over connections from package mcppool.
//
// Its main rule is that trouble on Runnel's side never reaches the model as a tool's answer. A call
// waits for a server that is down or busy, and is sent again when that is safe. If it cannot be
// sent within the run's patience, the run fails and the call stays open for a retry.
package mcptool

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/internal/tool"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Shared is what all runs of a worker share.
type Shared struct {
	Pool     *mcppool.Pool
	Outages  *outage.Watch
	Redactor *secret.Redactor
	// Observer may be nil.
	Observer Observer
}

// Observer is told of each sending of a call, for traces and metrics.
type Observer interface {
	// Tool returns the values to add to the request's _meta, and a function to call when the sending
	// has ended. That function gets UNSPECIFIED if the call goes on.
	Tool(ctx context.Context, name, callID string) (meta map[string]string, end func(runnelv1.ToolCallState))
}

// Host is the worker, as one run's calls see it. Tools are named as in the run's plan.
type Host interface {
	// ServerFor returns the server of a tool in the configuration now in force. If that
	// configuration does not let the run call the tool, ServerFor waits for a reload, or returns
	// the error with which the run must leave this worker.
	ServerFor(ctx context.Context, tool string) (*mcppool.Server, error)
	// Allows reports whether the configuration now in force lets the run call a tool.
	Allows(tool string) bool
	// HandOver looks for another worker on which one server is up and some others are not down. If
	// there is one, it returns the *tool.HandOver that sends the run there, and otherwise nil.
	HandOver(serverUp string, notDown []string) *tool.HandOver
	// Patience returns how long a call waits for a server, or 0 if there is no limit.
	Patience() time.Duration
	// NewDelay returns a way to tell the run's clients of a wait.
	NewDelay() tool.Delay
}

// Servers is one run's connections to its MCP servers, for as long as the run stays on one worker.
// It implements [tool.Tool].
//
// A reload can rename a server while the run's plan keeps the old name. Everything here is filed
// under the name in the plan.
type Servers struct {
	shared *Shared
	host   Host
	owner  mcppool.Caller
	// background is true for a batch's item, which lets other runs have the write lock first.
	background bool

	mu     sync.Mutex
	leases map[string]*mcppool.Lease
	lines  map[string]*line
}

// NewServers returns a run's servers, with no connection leased yet. Call Release when done.
func NewServers(shared *Shared, host Host, owner mcppool.Caller, background bool) *Servers {
	return &Servers{shared: shared, host: host, owner: owner, background: background}
}

// Lease returns the run's lease of a server, or nil if it has none.
func (s *Servers) Lease(server string) *mcppool.Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leases[server]
}

// Acquire returns the run's lease of a server, and gets one from the pool if there is no usable one.
// planned is the server's name in the run's plan, and present is its name now.
func (s *Servers) Acquire(ctx context.Context, planned, present string) (*mcppool.Lease, error) {
	old := s.Lease(planned)
	if old != nil {
		if usable(old) {
			return old, nil
		}
		// The new process may be unable to start until the old one is gone. Calls in flight still finish.
		old.Release()
	}
	lease, err := s.shared.Pool.Acquire(ctx, present, s.owner)
	if err != nil {
		return nil, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if current := s.leases[planned]; current != old {
		lease.Release() // a parallel call was quicker
		return current, nil
	}
	if s.leases == nil {
		s.leases = map[string]*mcppool.Lease{}
	}
	s.leases[planned] = lease
	return lease, nil
}

// Release gives all leases back. No job may be running.
func (s *Servers) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, lease := range s.leases {
		lease.Release()
	}
	s.leases = nil
}

// Instance identifies the process or session behind the run's lease of a server. It is empty if the
// run has no lease, or if the server keeps no state between calls.
func (s *Servers) Instance(server string) string {
	lease := s.Lease(server)
	if lease == nil {
		return ""
	}
	return lease.Instance()
}

// RepeatsFreely reports whether a tool is known to be safe to call twice.
func (s *Servers) RepeatsFreely(name string) bool {
	server, toolName := SplitName(name)
	lease := s.Lease(server)
	return lease != nil && repeatOf(lease, toolName) == agent.RepeatFreely
}

// repeatOf says whether a call of a tool may be sent again when its outcome is unknown.
func repeatOf(lease *mcppool.Lease, toolName string) agent.Repeat {
	described, _ := lease.Catalog().Lookup(toolName) // nothing is assumed of a tool that has gone
	switch {
	case described.ReadOnly || described.Idempotent:
		return agent.RepeatFreely
	case described.OperationIDArgument != "":
		return agent.RepeatWithOperationID
	default:
		return agent.RepeatNever
	}
}

// usable reports whether a run should keep a lease. Once a reload has changed the server, it does so
// only while the old connection still has the state of its session or run.
func usable(lease *mcppool.Lease) bool {
	return !lease.Retired() || HasState(lease.Scope()) && lease.IsReady()
}

// HasState reports whether a scope gives each session or run a connection of its own.
func HasState(scope mcppool.Scope) bool {
	return scope == mcppool.ScopeSession || scope == mcppool.ScopeRun
}

// SplitName splits "server__tool".
func SplitName(name string) (server, toolName string) {
	server, toolName, _ = strings.Cut(name, "__")
	return server, toolName
}

// canDoWithout reports whether an error says that an optional server is down.
func canDoWithout(err error) bool {
	down, ok := errors.AsType[*mcppool.UnavailableError](err)
	return ok && down.Optional && !errors.Is(err, mcppool.ErrFull)
}

// withoutServer returns the error with which a run stops when it cannot have a server. The run
// fails, unless the server is only full on this worker or is up on another.
func withoutServer(err error) error {
	_, elsewhere := errors.AsType[*tool.HandOver](err)
	_, failed := errors.AsType[*agent.Failure](err)
	if elsewhere || failed || errors.Is(err, mcppool.ErrFull) {
		return err
	}
	return agent.Failf(runnelv1.EndReason_END_REASON_SERVER_UNAVAILABLE, "%v", err)
}
