package cli

import "golang.org/x/sys/unix"

// keepPrivate stops the same user's other processes, such as MCP servers, from reading this one's
// environment and memory through /proc. Root can read them regardless.
func keepPrivate() {
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // it fails only on a wrong argument
}
