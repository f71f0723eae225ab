package queue

import (
	"context"
	"slices"
	"strconv"

	"github.com/runnel-dev/runnel/internal/store"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
)

// An entry's payload is kept in the entry if it is small. A larger one is cut into chunks, which are kept
// beside the log, so that watchers need not read them.
const (
	inlinePayload = 8 << 10
	chunkSize     = 256 << 10 // part of the store format
	chunksPerRead = 8
)

// chunkField names a chunk among the fields of a run's DATA.
func chunkField(sequence, n int64) string {
	return strconv.FormatInt(sequence, 10) + ":" + strconv.FormatInt(n, 10)
}

// PayloadSize returns the size of an entry's payload, wherever that is kept.
func PayloadSize(entry *storev1.Entry) int64 {
	return max(entry.GetChunkedSize(), int64(len(entry.GetPayload())))
}

// ReadPayload returns up to limit bytes of a stored entry's payload, from an offset within it.
func (q *Queue) ReadPayload(ctx context.Context, entry *storev1.Entry, offset, limit int64) ([]byte, error) {
	end := min(offset+limit, PayloadSize(entry))
	if entry.GetPayload() != nil || offset == end {
		return entry.GetPayload()[offset:end], nil
	}
	event := entry.GetEvent()
	data := make([]byte, 0, end-offset)
	for at := offset; at < end; at = offset + int64(len(data)) {
		var fields store.List
		for n := at / chunkSize; n*chunkSize < end && len(fields) < chunksPerRead; n++ {
			fields = append(fields, chunkField(event.GetSequence(), n))
		}
		reply, err := q.callAt(ctx, runKind, event.GetRunId(), "read_chunks", event.GetRunId(), fields)
		if err != nil {
			return nil, err
		}
		var chunks []string
		reply.Scan(&chunks)
		chunks[0] = chunks[0][at%chunkSize:]
		for _, chunk := range chunks {
			data = append(data, chunk...)
		}
	}
	return data[:end-offset], nil
}

// WithoutWholeResults leaves out the entries whose payload is a tool's whole result and nothing
// that a model gets. Those can be very large, and no run needs them again.
func WithoutWholeResults(entries []*storev1.Entry) []*storev1.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(entry *storev1.Entry) bool {
		return entry.GetEvent().GetToolCallFinished() != nil && !entry.GetHasMedia()
	})
}

// LoadPayloads fills in the payloads that are kept outside the log.
func (q *Queue) LoadPayloads(ctx context.Context, entries []*storev1.Entry) (err error) {
	for _, entry := range entries {
		if entry.GetChunkedSize() > 0 {
			entry.Payload, err = q.ReadPayload(ctx, entry, 0, entry.GetChunkedSize())
			if err != nil {
				return err
			}
		}
	}
	return nil
}
