// Package queue keeps the live state of runs in Redis: their logs, the lanes in which they wait, the
// claims by which workers advance them, and the sessions and batches that they belong to.
//
// A frontend calls [Queue.Create] and [Queue.Watch]. A worker calls [Queue.Consume], and is given a
// [Claim] for each run. For each partition of the store, a process has one writer, which sends the
// changes of all its runs in one script call (writer.go), and one hub, which passes events on to all
// its watchers (hub.go).
//
// # Adding an operation
//
// Every read and every change is an operation of one Lua script. Define the operation in a file under
// lua/ops, as package store describes, and call it from one Go function, which scans its reply into
// named variables. A new key goes in lua/lib/keys.lua, and a new refusal in errors.go. A value that both
// Go and Lua need is a constant in script.go. A function that several files need goes in lua/lib; each
// script call defines all of those anew, so keep a function beside its operation if you can.
//
// A reply can be lost after Redis has acted, so every operation must be safe to send twice.
package queue
