//go:build !linux

package main

// keepPrivate has nothing to work with on this system.
func keepPrivate() {}
