package store

import (
	"cmp"
	"sync"
	"time"
)

// This file tells the operator that the store is filling, and what to do about it.

const defaultRemedy = "raise store.max_memory or Redis's maxmemory, set store.retention, delete runs, " +
	"or add a history with --history"

// Remedy says how to make room in the store, as a clause in the imperative.
func (s *Store) Remedy() string {
	remedy, _ := s.memory.remedy.Load().(string)
	return cmp.Or(remedy, defaultRemedy)
}

// SetRemedy replaces what Remedy returns. An empty text restores the one for a store without a history.
func (s *Store) SetRemedy(remedy string) { s.memory.remedy.Store(remedy) }

// warningMark is where the log first warns, while nothing is refused yet.
const warningMark mark = 50

// stages are what a filling store goes through, in order.
var stages = [...]struct {
	from    mark
	meaning string
}{
	{0, "it takes all new work"},
	{warningMark, "it still takes all new work"},
	{uploadMark, "it refuses new batches"},
	{itemMark, "it refuses new batches, and starts no more batch items"},
	{runMark, "it refuses new runs and batches, and starts no more batch items"},
}

const (
	// A store may go back and forth across a mark. Each stage is warned of at most once in warningPause.
	warningPause = time.Minute
	// reminderPause is how often the warning is repeated while the stage stays the same.
	reminderPause = 10 * time.Minute
	// recoveryMargin is how far the store must be below a mark to have left it. A batch keeps it right at one.
	recoveryMargin mark = 2
)

// fillingLog is what has been logged of the stages.
type fillingLog struct {
	mu       sync.Mutex
	stage    int // the one that the last line was about
	lastLine time.Time
	warnedAt [len(stages)]time.Time
}

// logFilling logs the stage that the store is in, if that is news. refusedAt is the mark at which something has just
// been refused, or 0. That can happen below the mark, to something large or in a burst.
func (s *Store) logFilling(fullness float64, refusedAt mark) {
	percent := mark(fullness * 100)
	stage := 0
	for i := range stages {
		if max(percent, refusedAt) >= stages[i].from {
			stage = i
		}
	}
	logged := &s.memory.filling
	logged.mu.Lock()
	defer logged.mu.Unlock()
	isWorse := stage > logged.stage && time.Since(logged.warnedAt[stage]) > warningPause
	lasts := stage > 0 && stage == logged.stage && time.Since(logged.lastLine) > reminderPause
	switch {
	case stage < logged.stage && percent < stages[logged.stage].from-recoveryMargin:
		s.log.Info("the store has more room again: "+stages[stage].meaning, "percent_full", int64(percent))
	case isWorse, lasts:
		s.log.Warn("the store is filling: "+stages[stage].meaning, "percent_full", int64(percent), "remedy", s.Remedy())
		logged.warnedAt[stage] = time.Now()
	default:
		return
	}
	logged.stage = stage
	logged.lastLine = time.Now()
}
