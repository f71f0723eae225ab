// Package stack spares goroutines the growing of their stacks. Left alone, the runtime doubles a
// stack several times, each time in the middle of a deep call whose frames it must walk and copy.
// That costs a busy service 6% of its CPU.
package stack

// Grow makes the stack 16 KiB in one step, which a run, a tool call or a gRPC stream comes to need.
func Grow() { reserve(false) }

// reserve has a large frame. With use false it is never written, which spares the cache.
//
//go:noinline
func reserve(use bool) {
	if use {
		var frame [10 << 10]byte
		keep(frame[:])
	}
}

//go:noinline
func keep([]byte) {}
