package queue

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"

	"github.com/klauspost/compress/s2"

	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/store"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
)

// An entry's payload is kept in the entry if it is small. A larger one is cut into chunks, which are kept
// beside the log, so that watchers need not read them.
const (
	inlinePayload = 8 << 10
	chunkSize     = 256 << 10 // part of the store format
	// ChunksPerRead is how many chunks are best read at a time.
	ChunksPerRead = 8
)

// ChunkReader reads the chunks of runs.
type ChunkReader interface {
	// ReadChunks returns the content of each of the named chunks of a run, or ErrNotFound if it lacks one.
	ReadChunks(ctx context.Context, runID string, names []string) ([][]byte, error)
}

// ReadChunks implements [ChunkReader]. With ErrDamaged it also returns the chunks, of which the damaged are nil.
func (q *Queue) ReadChunks(ctx context.Context, runID string, names []string) ([][]byte, error) {
	reply, err := q.callAt(ctx, runKind, runID, "read_chunks", runID, store.ListOf(names))
	if err != nil {
		return nil, err
	}
	var rows store.Reply
	reply.Scan(&rows)
	chunks := make([][]byte, len(rows))
	for i := range rows {
		var isPacked bool
		rows.Row(i).Scan(&chunks[i], &isPacked)
		if !isPacked {
			continue
		}
		unpacked, unpackErr := s2.Decode(nil, chunks[i])
		if unpackErr != nil {
			err = fmt.Errorf("%w: chunk %s of %s", ErrDamaged, names[i], runID)
		}
		chunks[i] = unpacked
	}
	return chunks, err
}

// chunkName names a chunk among those of its run.
func chunkName(sequence, n int64) string {
	return strconv.FormatInt(sequence, 10) + ":" + strconv.FormatInt(n, 10)
}

// PayloadChunks yields the name and the content of each chunk of the payload that the entry at a sequence has.
func PayloadChunks(sequence int64, payload []byte) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		var n int64
		for chunk := range slices.Chunk(payload, chunkSize) {
			if !yield(chunkName(sequence, n), chunk) {
				return
			}
			n++
		}
	}
}

// PayloadSize returns the size of an entry's payload, wherever that is kept.
func PayloadSize(entry *storev1.Entry) int64 {
	return max(entry.GetChunkedSize(), int64(len(entry.GetPayload())))
}

// ReadPayload returns up to limit bytes of a stored entry's payload, from an offset within it. Within an
// [allowance.Read], it counts them before it reads any.
func ReadPayload(ctx context.Context, from ChunkReader, entry *storev1.Entry, offset, limit int64) ([]byte, error) {
	end := min(offset+limit, PayloadSize(entry))
	if entry.GetPayload() != nil || offset == end {
		return entry.GetPayload()[offset:end], nil
	}
	if err := allowance.Count(ctx, end-offset); err != nil {
		return nil, err
	}
	ctx = allowance.Uncounted(ctx)
	event := entry.GetEvent()
	data := make([]byte, 0, end-offset)
	for at := offset; at < end; at = offset + int64(len(data)) {
		var names []string
		for n := at / chunkSize; n*chunkSize < end && len(names) < ChunksPerRead; n++ {
			names = append(names, chunkName(event.GetSequence(), n))
		}
		chunks, err := from.ReadChunks(ctx, event.GetRunId(), names)
		if err != nil {
			return nil, err
		}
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
func LoadPayloads(ctx context.Context, from ChunkReader, entries []*storev1.Entry) (err error) {
	for _, entry := range entries {
		if entry.GetChunkedSize() > 0 {
			entry.Payload, err = ReadPayload(ctx, from, entry, 0, entry.GetChunkedSize())
			if err != nil {
				return err
			}
		}
	}
	return nil
}
