package queue

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing/fstest"

	"github.com/runnel-dev/runnel/internal/store"
)

// NewPatched is New with a faulty script. In the queue's Lua, each text given is replaced by the one after it.
func NewPatched(s *store.Store, opts Options, patches ...string) (*Queue, error) {
	names, _ := fs.Glob(luaFiles, "lua/*/*.lua")
	files := fstest.MapFS{}
	for _, name := range names {
		text, _ := luaFiles.ReadFile(name)
		files[name] = &fstest.MapFile{Data: text}
	}
	for i := 0; i < len(patches); i += 2 {
		found := 0
		for _, file := range files {
			found += strings.Count(string(file.Data), patches[i])
			file.Data = []byte(strings.Replace(string(file.Data), patches[i], patches[i+1], 1))
		}
		if found != 1 {
			return nil, fmt.Errorf("the Lua must have %q once", patches[i])
		}
	}
	source := luaSource
	source.Files = files
	return newQueue(s, opts, store.NewScript(source)), nil
}

// Close ends the process that the queue belongs to, as far as the store can tell.
func (q *Queue) Close() error { return q.store.Close() }

// Partitions returns how many the store has.
func (q *Queue) Partitions() int { return len(q.partitions) }

// StartRoutineSweep does now what a worker does every few minutes.
func (q *Queue) StartRoutineSweep() { q.startRoutineSweep() }

// CollectPlans removes the unused plans as if none had been stored lately.
func (q *Queue) CollectPlans() { q.collectPlans(0) }

// CollectPlansAround is CollectPlans in a store of one partition. It calls meanwhile just before it deletes them.
func (q *Queue) CollectPlansAround(meanwhile func()) error {
	collection := &planCollection{p: q.partitions[0]}
	if err := errors.Join(collection.findDoubtful(0), collection.findUsers()); err != nil {
		return err
	}
	meanwhile()
	return collection.settle()
}

// CachedPlans returns how many plans the process takes to be stored.
func (q *Queue) CachedPlans() (count int) {
	for _, p := range q.partitions {
		p.writer.mu.Lock()
		count += len(p.writer.storedPlans.hashes)
		p.writer.mu.Unlock()
	}
	return count
}

// QueuedRunsHome returns a key of the partition that has the lock on a tenant's queued runs.
func (q *Queue) QueuedRunsHome(tenant string) string {
	return q.partitionFor(tenant, runsQuota).stored.Prefix() + "meta"
}
