package mcptool

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/internal/tool"
	"github.com/runnel-dev/runnel/mcppool"
)

// job is one call of an MCP tool. It prepares, sends, and does both again if the sending gave no
// result and a resend is safe.
type job struct {
	servers *Servers
	call    tool.Call
	// server is the server's name in the run's plan, and toolName is the server's own name for the tool.
	server   string
	toolName string
	position position
	// prepared is set once the call has first been ready to leave.
	prepared atomic.Bool

	ctx          tool.Contexts
	log          tool.Log
	wait         serverWait
	outage       *outage.Request
	misses       misses
	lastProgress time.Time
}

// Start puts a call in line behind the run's earlier calls of the same server.
func (s *Servers) Start(call tool.Call) (tool.Outcome, tool.Job) {
	server, toolName := SplitName(call.Name)
	return tool.Outcome{}, &job{
		servers: s, call: call, server: server, toolName: toolName, position: s.joinLine(server),
	}
}

// AwaitsSibling reports whether the call has not left yet, while its server waits for input.
func (j *job) AwaitsSibling() bool {
	return !j.prepared.Load() && j.position.line.inputRequests.Load() > 0
}

// Close lets the run's next write go. That comes only after the outcome has been recorded, so that
// no write overtakes one that has failed the run.
func (j *job) Close() { j.position.close() }

// Run sends the call until it has an outcome or the run leaves this worker.
func (j *job) Run(ctx tool.Contexts, log tool.Log) (tool.Outcome, error) {
	j.ctx = ctx
	j.log = log
	j.wait = serverWait{servers: j.servers, delay: log.Delay(), patience: j.servers.host.Patience()}
	defer j.wait.close()

	j.position.awaitPrevious()
	for ctx.Work.Err() == nil {
		lease, unlock, err := j.prepare()
		if cameDuringReload(err) {
			continue
		}
		if err != nil {
			return j.cannotSend(err)
		}
		outcome, err := j.sendOnce(lease, unlock)
		if !errors.Is(err, errResend) {
			return outcome, err
		}
	}
	return tool.Outcome{}, nil
}

// errPrepareAgain says that something changed while a call waited.
var errPrepareAgain = fmt.Errorf("the call must prepare again: %w", mcppool.ErrRetired)

// cameDuringReload reports whether an error only says that a reload came between two steps.
func cameDuringReload(err error) bool {
	return errors.Is(err, mcppool.ErrRetired) || errors.Is(err, mcppool.ErrUnknownServer)
}

// prepare waits until the call can leave at once: the configuration in force allows it, its server
// is up, and it has the write lock if it needs one. unlock gives the write lock back.
func (j *job) prepare() (lease *mcppool.Lease, unlock func(), err error) {
	j.wait.server, err = j.servers.host.ServerFor(j.ctx.Work, j.call.Name)
	if err != nil {
		return nil, nil, err
	}
	lease, err = j.awaitServer()
	if err != nil {
		return nil, nil, err
	}
	if j.misses.inARow == 0 {
		j.wait.downSince = time.Time{}
	}
	unlock, err = j.awaitWriteLock(lease)
	if err != nil {
		return nil, nil, err
	}
	// Other tenants' connections share the write lock, so it is never kept while waiting for this one.
	if !lease.IsReady() || !usable(lease) || !j.servers.host.Allows(j.call.Name) {
		unlock()
		return nil, nil, errPrepareAgain
	}
	j.position.leave()
	j.prepared.Store(true)
	return lease, unlock, nil
}

// awaitServer returns a lease whose connection is ready.
func (j *job) awaitServer() (*mcppool.Lease, error) {
	var lease *mcppool.Lease
	err := j.wait.during(j.ctx.Work, func(ctx context.Context) error {
		var err error
		lease, err = j.servers.Acquire(ctx, j.server, j.wait.server.Name)
		if err != nil {
			return err
		}
		if err := lease.Ready(ctx); err != nil {
			return err
		}
		return j.awaitTool(ctx)
	})
	return lease, unlessReplaced(lease, err)
}

// awaitTool waits while the tool's calls keep failing although its server passes its health checks,
// as when something behind the server is down. Otherwise every write of a batch would be sent into
// the outage and get an unknown outcome.
func (j *job) awaitTool(ctx context.Context) error {
	if j.outage == nil {
		name := j.servers.owner.Tenant + " " + j.call.Name
		if j.wait.server.NeedsUser() {
			name += " " + j.servers.owner.User
		}
		j.outage = j.servers.shared.Outages.ToolRequest(name)
	}
	return j.outage.Wait(ctx, func(latest error) time.Time {
		// This ends ctx when the patience is used up, so the outage's wait needs no limit of its own.
		j.wait.note(j.wait.unavailable(latest))
		return time.Time{}
	})
}

func (j *job) awaitWriteLock(lease *mcppool.Lease) (unlock func(), err error) {
	if err := j.position.awaitPreviousWrite(j.ctx.Work, lease.WriteLimit(j.toolName)); err != nil {
		return nil, err
	}
	err = j.wait.during(j.ctx.Work, func(ctx context.Context) error {
		var err error
		unlock, err = lease.Turn(ctx, j.toolName)
		return err
	})
	return unlock, unlessReplaced(lease, err)
}

// unlessReplaced returns the error of a wait, unless the wait ended because a parallel call replaced
// the lease after a reload. Then the call only has to prepare again.
func unlessReplaced(lease *mcppool.Lease, err error) error {
	if errors.Is(err, mcppool.ErrClosed) && lease != nil && !usable(lease) {
		return errPrepareAgain
	}
	return err
}
