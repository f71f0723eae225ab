package store

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"sync"
	"sync/atomic"
)

// Partition is the share of the store whose keys have one hash tag. On Cluster they are on one master,
// so one script call can change them together. Keys of different partitions never meet in a call.
type Partition struct {
	store  *Store
	index  int
	prefix string

	batcher batcher
	outage  atomic.Pointer[error]

	mu        sync.Mutex // held to replace listeners
	listeners atomic.Pointer[[]Listener]
}

func (s *Store) newPartition(index int) *Partition {
	p := &Partition{store: s, index: index, prefix: partitionPrefix(s.opts.Prefix, index)}
	p.listeners.Store(new([]Listener))
	return p
}

func partitionPrefix(storePrefix string, index int) string {
	return fmt.Sprintf("%s:{%d}:", cmp.Or(storePrefix, defaultPrefix), index)
}

// Index returns the partition's number, from 0.
func (p *Partition) Index() int { return p.index }

// Prefix returns what all of the partition's keys and channels start with.
func (p *Partition) Prefix() string { return p.prefix }

// SetOutage records why the partition cannot be reached, or with nil that it can, and reports whether
// it went from the one state to the other. The queue's writer sets it, because that calls Redis at
// least once a second. During an outage, [Runner.Call] fails at once and does not wait for a timeout.
func (p *Partition) SetOutage(cause error) (changed bool) {
	if cause == nil {
		return p.outage.Swap(nil) != nil
	}
	return p.outage.Swap(new(cause)) == nil
}

// Outage returns why the partition cannot be reached, or nil.
func (p *Partition) Outage() error {
	if cause := p.outage.Load(); cause != nil {
		return *cause
	}
	return nil
}

//go:embed lua
var luaFiles embed.FS

var ownScript = NewScript(Source{Dir: "internal/store", Files: luaFiles})

// open writes the format and the number of partitions unless they are there, and returns the stored ones.
func (p *Partition) open(ctx context.Context, wanted int) (format, partitions int, err error) {
	reply, err := p.Runner(ownScript).Call(ctx, "open", Format, wanted)
	reply.Scan(&format, &partitions)
	return format, partitions, err
}
