package app

import "github.com/runnel-dev/runnel/internal/base/allowance"

// copies is about how often a byte that has been admitted is in memory at once: as it was read, as it was decoded,
// and in the request or reply that is made of it.
const copies = 4

// memory has a process's allowances. One that its role has no use for is nil, as all are without a limit.
type memory struct{ runs, results, calls *allowance.Allowance }

// divideMemory gives half of a limit to the allowances. The other half is for garbage that has not been collected
// yet, for what is not counted, and for the MCP servers. Runs and calls get parts of their own, because a run keeps
// its share for minutes and a call can wait only for seconds.
func divideMemory(limit int64, role Role) memory {
	if limit == 0 {
		return memory{}
	}
	eighths := func(n int64) *allowance.Allowance { return allowance.New(limit / 8 * n / copies) }
	switch role {
	case API:
		return memory{calls: eighths(4)}
	case Worker:
		return memory{runs: eighths(3), results: eighths(1)}
	default:
		return memory{runs: eighths(2), results: eighths(1), calls: eighths(1)}
	}
}

// byName returns the allowances that the process has.
func (m memory) byName() map[string]*allowance.Allowance {
	named := map[string]*allowance.Allowance{}
	for name, part := range map[string]*allowance.Allowance{"runs": m.runs, "results": m.results, "calls": m.calls} {
		if part != nil {
			named[name] = part
		}
	}
	return named
}
