package cli

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"runtime/pprof"
)

// tuneCollector lets the heap grow by 48 MiB between collections, or by half if that is more. Go's
// default doubles it, which collects a small heap dozens of times a second and wastes memory on the
// large one of thousands of streams. An operator's own setting stands.
func tuneCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		retune(100)
	}
}

// retune runs after each collection, as the cleanup of an object that nothing refers to.
func retune(current int) {
	const headroom = 48 << 20
	sizes := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(sizes)
	live := max(sizes[0].Value.Uint64()+sizes[1].Value.Uint64(), 4<<20)
	// Changing it stops the world, so small changes are not worth it.
	if percent := int(max(100*headroom/live, 50)); percent > current*5/4 || percent < current*4/5 ||
		percent == 50 && current != 50 {
		debug.SetGCPercent(percent)
		current = percent
	}
	runtime.AddCleanup(new(*int), retune, current)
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
