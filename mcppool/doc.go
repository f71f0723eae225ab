// Package mcppool keeps warm, supervised connections to MCP servers.
//
// A [Pool] starts its servers at once, checks their health, reconnects them and
// follows changes to their tools. [Pool.Tools] and [Pool.Call] are enough for a
// simple program. One that serves many tenants, users or conversations takes a
// [Lease] for each with [Pool.Acquire].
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
