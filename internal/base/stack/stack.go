// Package stack grows a new goroutine's stack in one step.
//
// Left alone, the runtime doubles a stack several times. It does so each time in the middle of a deep
// call, and must then walk and copy all of its frames. Even a small run starts several
// goroutines, so in a burst that takes about 5% of the CPU.
package stack

// Grow makes the stack 16 KiB, which a run, a tool call or a gRPC stream comes to need. Call it first in the goroutine.
func Grow() { reserve(false) }

// reserve has a large frame, for which the runtime makes room on entry. use is always false, so the
// frame is never written. The parameter only keeps the compiler from removing the frame.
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
