package queue

import "time"

// A run can kill its worker, for example by using up its memory. All runs of that worker then lose it, and
// nothing says which was the cause. So each run counts the deaths that it has been through since it last
// finished a turn or a tool call, and the more it has, the fewer such runs share a worker with it.
const (
	// From suspectCrashes on, a run waits in the class classSuspect. A worker takes suspectPlaces of those.
	suspectCrashes = 2
	classSuspect   = "suspect"
	suspectPlaces  = 16

	// From aloneCrashes on, it waits in the class classAlone. A worker takes one of those, and then claims
	// nothing more during the quarantine. If the worker dies in that time, the death is put down to that run.
	aloneCrashes = 3
	classAlone   = "alone"
	alonePlaces  = 1
	quarantine   = 1500 * time.Millisecond
	// Redis knows the time of a death only by the last heartbeat, so the worker waits this much longer.
	quarantineMargin = 500 * time.Millisecond

	// After the quarantine the worker takes other runs again, and any of them could be what kills it. Such
	// a death counts as this fraction of one against the run of classAlone, unless that was the only run.
	// If it counted in full, a long run could be failed for the deaths that others cause. If it did not
	// count, a run that takes a while to kill each worker would never be stopped.
	sharedBlame = 0.25

	// MaxCrashes is how many workers may die under a run that makes no progress. The worker that claims it
	// after that fails it.
	MaxCrashes = 5
)
