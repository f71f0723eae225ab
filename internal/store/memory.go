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

// A mark is the percentage of its limit up to which a master takes one kind of new work. What lies above the
// highest is for running work to finish in.
type mark int64

const (
	// uploadMark is below itemMark, or items that have not started could use up the room that they need to start.
	uploadMark mark = 60
	// itemMark is below runMark, so that a batch which has filled the store does not keep interactive runs out.
	itemMark mark = 70
	runMark  mark = 80
)

// memoryWatch is what a process knows of how full the store is.
type memoryWatch struct {
	latest       atomic.Pointer[measurement]
	measuredAt   atomic.Pointer[time.Time]
	assumedLimit atomic.Int64 // see Options.MaxMemory
	remedy       atomic.Value // a string: see SetRemedy

	measuring singleflight.Group
	warning   string // the last that was logged; only a measurement touches it
	filling   fillingLog
}

// measurement is the figures of all masters at one time.
type measurement struct {
	masters     []memoryUse  // those whose use and limit are known
	used, limit int64        // summed over the masters
	admitted    atomic.Int64 // the bytes that this process has admitted since
}

// roomBelow returns how many more bytes every master can take before it reaches a mark.
func (m *measurement) roomBelow(percent mark) int64 {
	room := int64(math.MaxInt64)
	for _, master := range m.masters {
		room = min(room, master.limit/100*int64(percent)-master.used)
	}
	return room
}

func (m *measurement) fullness() (most float64) {
	for _, master := range m.masters {
		most = max(most, float64(master.used)/float64(master.limit))
	}
	return most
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
	stated := cmp.Or(server.number("maxmemory"), s.memory.assumedLimit.Load())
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

// measureMemory asks every master how full it is.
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
	total := new(measurement)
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
		total.masters = append(total.masters, master)
	}
	s.warnOfMemory(warning)
	s.memory.latest.Store(total)
	s.logFilling(total.fullness(), 0)
	return nil
}

// warnOfMemory logs a warning, unless it is the same as the last. An empty one means that all is well.
func (s *Store) warnOfMemory(warning string) {
	if warning != "" && warning != s.memory.warning {
		s.log.Warn(warning)
	}
	s.memory.warning = warning
}

// startMeasuring begins a measurement, unless one is under way.
func (s *Store) startMeasuring() <-chan singleflight.Result {
	return s.memory.measuring.DoChan("", func() (any, error) { return nil, s.measureMemory(s.life) })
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
	measured := s.startMeasuring()
	if age < memoryStale || !s.Healthy() { // in an outage, calls fail at once
		return
	}
	select {
	case <-measured:
	case <-time.After(memoryWait):
	}
}

// Admit reports whether the store has room for a new run of a size, and if so takes that off the room.
// That way, a burst between two measurements cannot overfill the store.
func (s *Store) Admit(size int) bool { return s.admitBelow(runMark, size) }

// AdmitUpload is Admit for a batch, or for an item that is to start later.
func (s *Store) AdmitUpload(size int) bool { return s.admitBelow(uploadMark, size) }

func (s *Store) admitBelow(percent mark, size int) bool {
	const overhead = 3 << 10 // a run's keys and index entries
	s.refreshMemory()
	latest := s.memory.latest.Load()
	charge := int64(size + overhead)
	if latest.admitted.Add(charge) <= latest.roomBelow(percent) {
		return true
	}
	latest.admitted.Add(-charge)
	s.logFilling(latest.fullness(), percent)
	return false
}

// RoomForItems measures the store anew, and returns how many bytes the items of batches may still add to it. That is
// negative if they have added too many, and math.MaxInt64 if the store cannot tell.
func (s *Store) RoomForItems(ctx context.Context) (int64, error) {
	if s.opts.InProcess {
		return math.MaxInt64, nil
	}
	select {
	case measured := <-s.startMeasuring():
		_, refused := errors.AsType[redis.Error](measured.Err) // then the last figures count, as the warning says
		if measured.Err != nil && !refused {
			return 0, measured.Err
		}
		return s.memory.latest.Load().roomBelow(itemMark), nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// Memory returns the bytes that the store uses and may use. The limit is 0 if it is not known.
func (s *Store) Memory() (used, limit int64) {
	s.refreshMemory()
	latest := s.memory.latest.Load()
	return latest.used, latest.limit
}

// Fullness returns the share of its limit that the fullest master uses, or 0 if that is not known.
func (s *Store) Fullness() float64 {
	s.refreshMemory()
	return s.memory.latest.Load().fullness()
}

// SetMaxMemory replaces [Options.MaxMemory], from the next measurement on.
func (s *Store) SetMaxMemory(limit int64) { s.memory.assumedLimit.Store(limit) }
