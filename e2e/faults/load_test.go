package faults

import (
	"testing"
	"time"

	"github.com/runnel-dev/runnel/internal/testkit/rig"
)

// newLoad starts two frontends and two workers.
func newLoad(t *testing.T, redisURL, settings string) *rig.Load {
	load := rig.NewLoad(t, 1, settings)
	for _, name := range []string{"a", "b"} {
		load.Worker(name, redisURL)
		load.Frontends = append(load.Frontends, load.Frontend(redisURL))
	}
	return load
}

// inject causes a fault while some runs begin, others go on, and one is in the middle of an unsafe call.
func inject(load *rig.Load, fault func()) {
	load.Start(30, time.Second)[0].Wait()
	load.Start(30, time.Second)
	paused := load.StartPaused(rig.InTool)
	fault()
	paused.Release()
	paused.Wait()
}

func requireClean(t *testing.T, load *rig.Load) {
	t.Helper()
	if verdict := load.Judge(); len(verdict) > 0 {
		t.Fatalf("%s\n%s", verdict, verdict.Evidence())
	}
}
