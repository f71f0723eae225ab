// Package mcppool keeps warm, supervised connections to MCP servers.
//
// A [Pool] starts its servers at once, checks their health, reconnects them and follows changes to their tools.
// [Pool.Tools] and [Pool.Call] are enough for a simple program.
//
// # Owners and leases
//
// A program that serves many tenants, users or conversations names the owner of each piece of work in a [Caller],
// and takes a [Lease] for it with [Pool.Acquire]. The server's [Scope] decides which owners share a connection. A
// call on a lease has three steps:
//
//  1. [Lease.Ready] waits until the server is known to be up. This step is optional.
//  2. [Lease.Turn] takes the write lock, if the tool needs it.
//  3. [Lease.Call] sends the call and waits for its result.
//
// # The write lock
//
// Many stdio servers rewrite a file on each call, and lose data if two calls overlap. So a call to a tool that is
// not read-only first takes the server's write lock, which by default one call on the host has at a time. See
// [Server.MaxConcurrentWrites].
//
// # Outcomes
//
// A call ends in one of four ways:
//
//   - a [Result], which may report that the tool failed;
//   - an [*RPCError]: the server answered with a protocol error;
//   - an error matching [ErrNotSent]: the tool provably did not run;
//   - any other error: the tool may or may not have run.
//
// The pool resends only calls that provably did not run.
package mcppool

// How the package is built, from the outside in:
//
//	Pool       has a server for each configured MCP server (pool.go), and swaps them on an update (stage.go).
//	server     has a slot for each connection, and decides which one an owner gets (server.go, slots.go).
//	slot       stands for one connection through all of its reconnections (slot.go).
//	connector  is the goroutine that keeps a slot connected (connect.go) and checks its health (health.go).
//	wire.Conn  is one process or HTTP session, and is never reopened (internal/wire).
//
// Mutexes are taken in this order: Pool.staging, Pool.updating, server.mu, and then either tokenSources.mu or
// slot.mu followed by history.mu.
