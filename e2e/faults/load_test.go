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

// strike has a fault happen while runs begin and go on, and one is in an unsafe call.
func strike(load *rig.Load, fault func()) {
	load.Start(30, time.Second)[0].Wait()
	load.Start(30, time.Second)
	bait := load.Bait(rig.InTool)
	fault()
	bait.Release()
	bait.Wait()
}

func requireClean(t *testing.T, load *rig.Load) {
	t.Helper()
	if verdict := load.Judge(); len(verdict) > 0 {
		t.Fatalf("%s\n%s", verdict, verdict.Evidence())
	}
}
