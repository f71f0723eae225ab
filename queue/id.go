package queue

import (
	"crypto/rand"
	"encoding/binary"
	"strings"
	"sync/atomic"
	"time"
)

// An ID is its kind, and then in base 32: 11 digits of microseconds, 10 random digits and 2 that name
// its partition. So IDs sort by age, and any process can find a run from its ID alone.
const (
	runKind   = "run_"
	batchKind = "batch_"

	digits   = "0123456789abcdefghjkmnpqrstvwxyz"
	idDigits = 11 + 10 + 2
)

// lastMicros is the time in this process's latest ID.
var lastMicros atomic.Int64

// nextMicros returns the time for an ID. It rises strictly, whatever the clock's resolution is.
func nextMicros() int64 {
	now := time.Now().UnixMicro()
	for {
		last := lastMicros.Load()
		next := max(now, last+1)
		if lastMicros.CompareAndSwap(last, next) {
			return next
		}
	}
}

func appendDigits(b []byte, n uint64, count int) []byte {
	for i := count - 1; i >= 0; i-- {
		b = append(b, digits[n>>(5*i)&31])
	}
	return b
}

func random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // it never fails
	return binary.LittleEndian.Uint64(b[:])
}

// newID returns an ID that starts with kind, for something in a partition.
func newID(kind string, partition int) string {
	id := append(make([]byte, 0, 32), kind...)
	id = appendDigits(id, uint64(nextMicros()), 11)
	id = appendDigits(id, random(), 10)
	return string(appendDigits(id, uint64(partition), 2))
}

// firstIDAt returns a text that sorts after every ID made before t, and before every later one.
func firstIDAt(kind string, t time.Time) string {
	return string(appendDigits([]byte(kind), uint64(max(t.UnixMicro(), 0)), 11))
}

func isID(kind, id string) bool {
	rest, ok := strings.CutPrefix(id, kind)
	return ok && len(rest) == idDigits && strings.Trim(rest, digits) == ""
}

// locate returns the partition that an ID names.
func (q *Queue) locate(kind, id string) (*partition, error) {
	if isID(kind, id) {
		index := strings.IndexByte(digits, id[len(id)-2])*len(digits) + strings.IndexByte(digits, id[len(id)-1])
		if index < len(q.partitions) {
			return q.partitions[index], nil
		}
	}
	return nil, ErrNotFound
}
