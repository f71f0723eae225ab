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
	// ErrFull matches the error of a caller that found every connection in use for all of its wait.
	ErrFull = errors.New("no connection is free")
	// ErrBusy matches the cause of a wait for the write turn.
	ErrBusy = errors.New("other writes have the turn")
	// ErrRetired matches the error of a lease's wait for a server that an update has replaced.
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

// StatusError is an HTTP reply to a call that is no success. Its fields are Code and RetryAfter.
// A 4xx also matches [ErrNotSent], unless it holds an [RPCError] for the call.
type StatusError = wire.StatusError

// UnavailableError says that no connection to a server could be had. It matches
// [ErrNotSent].
type UnavailableError struct {
	Server string
	// Optional is the server's setting: the caller should go on without it.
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
