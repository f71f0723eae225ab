//go:build !linux

package cli

// These have nothing to work with on this system.

func keepPrivate() {}
func relaxTimers() {}
