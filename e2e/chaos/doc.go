// Package chaos puts many runs through kills, freezes, restarts, cut connections, outages, queues and
// reloads. Its tests carry the build tag chaos, and `make chaos` runs them.
//
//	RUNNEL_CHAOS_RUNS     how many runs; 500 by default
//	RUNNEL_CHAOS_SEED     fixes the runs and the faults, though not how they interleave; 1 by default
package chaos
