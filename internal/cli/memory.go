package cli

import (
	"math"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"

	"github.com/runnel-dev/runnel/internal/app"
)

// leastMemoryLimit leaves an idle process room to work.
const leastMemoryLimit = 128 << 20

// memoryLimit returns how much memory the process has: the setting if that is not empty, else GOMEMLIMIT, else its
// cgroup's limit, else the machine's memory. It returns 0 if none of them is known.
func memoryLimit(setting string) (int64, error) {
	if setting != "" {
		limit, err := humanize.ParseBytes(setting)
		if err != nil || limit < leastMemoryLimit || limit > math.MaxInt64 {
			return 0, usagef("--memory-limit or RUNNEL_MEMORY_LIMIT must be a size of at least 128MiB, "+
				"such as 2GiB, not %q", setting)
		}
		return int64(limit), nil
	}
	// A negative value only asks. The runtime has read GOMEMLIMIT, and has this value without one.
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		return limit, nil
	}
	limit, _ := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)() // it is 0 after an error
	return int64(min(limit, math.MaxInt64)), nil
}

// limitCollector makes the garbage collector work harder as the process nears its limit, unless the operator has set
// GOMEMLIMIT. Far below the limit, tuneCollector sets the pace. A worker leaves more, since its MCP servers are in
// the same cgroup.
func limitCollector(limit int64, role app.Role) {
	switch {
	case limit == 0 || os.Getenv("GOMEMLIMIT") != "":
	case role == app.API:
		debug.SetMemoryLimit(limit / 100 * 80)
	default:
		debug.SetMemoryLimit(limit / 100 * 65)
	}
}
