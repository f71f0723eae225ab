package mcppool

import (
	"errors"
	"fmt"

	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

var (
	// ErrNotSent matches the error of a call that provably did not run.
	ErrNotSent = wire.ErrNotSent
	// ErrTimeout matches the error of a call that passed its timeout.
	ErrTimeout = wire.ErrTimeout
	// ErrTooLarge matches the error of a call whose result passed 32 MiB.
	ErrTooLarge = wire.ErrTooLarge
	// ErrFull matches the error of a wait that ran out because MaxConnections connections stayed in use.
	ErrFull = errors.New("no connection is free")
	// ErrBusy matches the cause that [Wait.OnWait] gets while other calls have the write lock.
	ErrBusy = errors.New("other writes have the write lock")
	// ErrRetired matches the error of a wait that ended because an update replaced the lease's server. A new lease
	// gets the new settings.
	ErrRetired = errors.New("the server's settings have been replaced")
	// ErrBadCall matches the error of a call that can never be sent as it is. It also matches ErrNotSent.
	ErrBadCall = errors.New("the call cannot be sent")
	// ErrUnknownServer is returned for a name that is not configured.
	ErrUnknownServer = errors.New("unknown MCP server")
	// ErrUnknownTool is returned for a name that is not in the catalog.
	ErrUnknownTool = errors.New("unknown tool")
	// ErrClosed is returned after [Pool.Close] or [Lease.Release].
	ErrClosed = errors.New("the connection pool or lease is closed")
)

// RPCError is a JSON-RPC error that a server answered a call with. Its fields
// are Code, Message and Data (raw JSON, or nil).
type RPCError = wire.RPCError

// StatusError is an HTTP reply with a status of 300 or more. Its fields are Code and RetryAfter. An error with a
// 4xx status also matches [ErrNotSent], unless the reply's body is an [RPCError] for the call.
type StatusError = wire.StatusError

// UnavailableError says that no connection to a server could be had. It matches
// [ErrNotSent].
type UnavailableError struct {
	Server string
	// Optional repeats the server's setting. If it is true, the program should go on without the server.
	Optional bool
	// Err is the cause, which ends with a stdio server's last lines of stderr.
	Err error
}

func (e *UnavailableError) Error() string {
	return fmt.Sprintf("MCP server %q is unavailable: %v", e.Server, e.Err)
}

// Unwrap returns the cause.
func (e *UnavailableError) Unwrap() error { return e.Err }

// Is matches [ErrNotSent].
func (e *UnavailableError) Is(target error) bool { return target == ErrNotSent }
