package queue

import (
	"crypto/rand"
	"encoding/binary"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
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
	const latest = 1<<(5*11) - 1
	micros := t.Add(time.Microsecond - 1).UnixMicro()
	return string(appendDigits([]byte(kind), uint64(min(max(micros, 0), latest)), 11))
}

// stampCreation gives a run's first event the time that is in the run's ID. So a range of times is a range of IDs.
func stampCreation(runID string, created *storev1.Entry) {
	var micros int64
	for _, digit := range []byte(runID[len(runKind):][:11]) {
		micros = micros<<5 | int64(strings.IndexByte(digits, digit))
	}
	created.Event.Time = timestamppb.New(time.UnixMicro(micros))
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
