//go:build !linux

package cli

// keepPrivate does nothing, since only Linux shows a process's environment in /proc.
func keepPrivate() {}
