package main

import (
	"fmt"
	"os"
	"runtime/pprof"
)

// heapFloor is never touched, so it takes no memory itself. It counts as live heap, which spares a
// service whose real heap is a few megabytes from collecting garbage dozens of times a second.
var heapFloor []byte //nolint:unused // being reachable is its use

// tuneCollector leaves the collector alone if the operator has set it.
func tuneCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		heapFloor = make([]byte, 32<<20)
	}
}

// profileCPU profiles the process until stop is called. It does nothing without a path.
func profileCPU(path string) (stop func(), err error) {
	if path == "" {
		return func() {}, nil
	}
	file, err := os.Create(path)
	if err == nil {
		err = pprof.StartCPUProfile(file)
	}
	if err != nil {
		return nil, fmt.Errorf("--cpu-profile: %w", err)
	}
	return func() {
		pprof.StopCPUProfile()
		_ = file.Close() // a short file is the only harm
	}, nil
}
