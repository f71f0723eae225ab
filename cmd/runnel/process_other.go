//go:build !linux

package main

// These have nothing to work with on this system.

func keepPrivate() {}
func relaxTimers() {}
