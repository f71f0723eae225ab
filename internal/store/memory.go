package store

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"
)

// Memory is measured only when the figure is needed, so an idle process sends no INFO.
const (
	// A figure that is older than memoryFresh is still used, but is measured again in the background.
	memoryFresh = 250 * time.Millisecond
	// If it is older than memoryStale, its user waits for that measurement, for at most memoryWait.
	memoryStale = time.Second
	memoryWait  = 500 * time.Millisecond
)

// memoryWatch is what a process knows of how full the store is.
type memoryWatch struct {
	room        atomic.Int64  // how many more bytes the fullest master can admit
	used, limit atomic.Int64  // summed over the masters
	fullness    atomic.Uint64 // of the fullest master, as math.Float64bits
	measuredAt  atomic.Pointer[time.Time]

	measuring singleflight.Group
	warning   string // the last that was logged; only a measurement touches it
}

// memoryUse is one master's figures in bytes. Zero is unknown.
type memoryUse struct {
	used, limit int64
	guessed     bool // the limit is the machine's memory
}

func (s *Store) memoryOf(server info) memoryUse {
	if server.isUpstash() && server.number("max_data_size") > 0 {
		// Upstash's memory is only a cache of its disk. A size of 0 is true there, and must not read as unknown.
		return memoryUse{used: max(server.number("total_data_size"), 1), limit: server.number("max_data_size")}
	}
	stated := cmp.Or(server.number("maxmemory"), s.opts.MaxMemory)
	return memoryUse{
		used:    server.number("used_memory"),
		limit:   cmp.Or(stated, server.number("total_system_memory")),
		guessed: stated == 0,
	}
}

// problem says why the figures cannot tell that the master is full, and what to do. It is empty if they can.
func (m memoryUse) problem() string {
	switch {
	case m.used <= 0:
		return "the store's INFO has no used_memory, so Runnel cannot refuse new runs before it is full; " +
			"use another store"
	case m.limit <= 0:
		return "the store's INFO has no maxmemory, so Runnel cannot refuse new runs before it is full; " +
			"set store.max_memory to its size"
	}
	return ""
}

// measureMemory notes how much more the fullest master can admit before it reaches 80% of its
// limit. The rest is for running work to finish in.
func (s *Store) measureMemory(ctx context.Context) error {
	// A measurement that fails counts too. Otherwise every new run would repeat it.
	defer func() { s.memory.measuredAt.Store(new(time.Now())) }()
	// It reads all of the default sections, since services differ in where they put the figures.
	infos, err := s.masters(ctx)
	if _, refused := errors.AsType[redis.Error](err); refused {
		s.warnOfMemory("the store refuses INFO, so Runnel goes by the last figures of its memory: " + err.Error())
	}
	if err != nil {
		return err
	}
	room := int64(math.MaxInt64)
	var total memoryUse
	var fullness float64
	var warning string
	for _, server := range infos {
		master := s.memoryOf(server)
		total.used += master.used
		if problem := master.problem(); problem != "" {
			warning = problem
			continue
		}
		if master.guessed && warning == "" {
			warning = "the store has no maxmemory, so new runs are refused only at 80% of its machine's memory; " +
				"set maxmemory in Redis, or store.max_memory"
		}
		total.limit += master.limit
		room = min(room, master.limit/5*4-master.used)
		fullness = max(fullness, float64(master.used)/float64(master.limit))
	}
	s.warnOfMemory(warning)
	s.memory.room.Store(room)
	s.memory.used.Store(total.used)
	s.memory.limit.Store(total.limit)
	s.memory.fullness.Store(math.Float64bits(fullness))
	return nil
}

// warnOfMemory logs a warning, unless it is the same as the last. An empty one means that all is well.
func (s *Store) warnOfMemory(warning string) {
	if warning != "" && warning != s.memory.warning {
		s.log.Warn(warning)
	}
	s.memory.warning = warning
}

// refreshMemory is called before the figures are used. Under load they never get stale, so nobody waits.
func (s *Store) refreshMemory() {
	measuredAt := s.memory.measuredAt.Load()
	if measuredAt == nil { // a store in this process is never measured
		return
	}
	age := time.Since(*measuredAt)
	if age < memoryFresh {
		return
	}
	// The error is dropped because the queue reports an outage.
	measured := s.memory.measuring.DoChan("", func() (any, error) { return nil, s.measureMemory(s.life) })
	if age < memoryStale || !s.Healthy() { // in an outage, calls fail at once
		return
	}
	select {
	case <-measured:
	case <-time.After(memoryWait):
	}
}

// Admit reports whether the store has room for something new of a size, and if so takes that off the room.
// That way, a burst between two measurements cannot overfill the store.
func (s *Store) Admit(size int) bool {
	const overhead = 3 << 10 // a run's keys and index entries
	s.refreshMemory()
	charge := int64(size + overhead)
	if s.memory.room.Add(-charge) >= 0 {
		return true
	}
	s.memory.room.Add(charge)
	return false
}

// Memory returns the bytes that the store uses and may use. The limit is 0 if it is not known.
func (s *Store) Memory() (used, limit int64) {
	s.refreshMemory()
	return s.memory.used.Load(), s.memory.limit.Load()
}

// Fullness returns the share of its limit that the fullest master uses, or 0 if that is not known.
func (s *Store) Fullness() float64 {
	s.refreshMemory()
	return math.Float64frombits(s.memory.fullness.Load())
}
