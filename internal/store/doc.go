// Package store is a process's connection to Redis. It checks that a Redis is safe to keep runs in,
// divides it into partitions, runs Lua scripts on those, and keeps one subscription to each. It does
// not know what is stored: package queue and the packages under internal/fleet each bring a [Script].
//
// One script call carries many operations, which may come from unrelated runs. An operation that
// raises an error is undone and fails alone, and its error names the Lua file and line. A reply can be
// lost after Redis has acted, so every operation must be safe to send twice.
//
// # Adding an operation
//
// Define it in a file under the package's lua/ops, with a comment that names its replies and refusals:
//
//	-- Returns how often a tenant has been greeted.
//	-- Replies: count. Refusal: missing.
//	function operations.greetings(tenant)
//	  local count = call('GET', GREETINGS .. tenant)
//	  if not count then return {'missing'} end
//	  return {'ok', count}
//	end
//
// Arguments arrive as strings, and a [List] as a handle for the functions in lua/arguments.lua. Refuse
// before you write, and follow the rules in lua/steps.lua so that an error leaves nothing half done.
// Then call it from one Go function, which names the replies in the same order:
//
//	reply, err := runner.Call(ctx, "greetings", tenant)
//	reply.Scan(&count)
//
// `make lint` checks the Lua. Test on both redistest.Start and redistest.Memory, because one-shot runs
// use miniredis, which has another Lua interpreter.
package store
