package queue

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	inlinePayload = 8 << 10   // a larger payload is kept outside the log, where watchers do not read it
	chunkSize     = 256 << 10 // part of the store format
)

// write is an entry, ready to send.
type write struct {
	event  *runnelv1.Event // with its run and sequence, for this process's watchers
	entry  []byte          // nil when only the change is to be made
	data   []any           // fields and values for the run's DATA
	size   int
	change *change
}

// encode prepares an entry for a place in a run's log, and stamps its event with that place.
func encode(runID string, sequence int64, entry *storev1.Entry) (write, error) {
	w := write{event: entry.GetEvent()}
	payload := entry.GetPayload()
	if len(payload) > inlinePayload {
		for n := 0; n*chunkSize < len(payload); n++ {
			w.data = append(w.data, chunkField(sequence, int64(n)),
				payload[n*chunkSize:min((n+1)*chunkSize, len(payload))])
		}
		w.size = len(payload)
		entry.Payload, entry.ChunkedSize = nil, int64(len(payload))
	}
	w.event.RunId, w.event.Sequence = "", 0
	var err error
	w.entry, err = proto.Marshal(entry)
	w.size += len(w.entry)
	entry.Payload, w.event.RunId, w.event.Sequence = payload, runID, sequence
	if err != nil {
		return write{}, fmt.Errorf("encode event %d of %s: %w", sequence, runID, err)
	}
	return w, nil
}

// encodeAll returns entries as the script's "writes", and their size.
func encodeAll(runID string, after int64, entries []*storev1.Entry) ([]write, int, error) {
	writes, size := make([]write, len(entries)), 0
	for i, entry := range entries {
		var err error
		writes[i], err = encode(runID, after+int64(i)+1, entry)
		if err != nil {
			return nil, 0, err
		}
		size += writes[i].size
	}
	return writes, size, nil
}

// appendWrites lays out writes as lua/lib/3_runs.lua expects them.
func appendWrites(args []any, writes []write) []any {
	at := len(args)
	args = append(args, nil)
	for _, w := range writes {
		if w.entry != nil {
			args = append(args, w.entry)
		}
	}
	args[at] = len(args) - at - 1
	for _, w := range writes {
		args = append(args, w.data...)
	}
	return args
}

// addTurn makes a write also store what its run adds to its session.
func (w *write) addTurn(turn *storev1.Exchange) error {
	if turn == nil {
		return nil
	}
	data, err := proto.Marshal(turn)
	w.data, w.size = append(w.data, "turn", data), w.size+len(data)
	return err
}

func decode(runID string, sequence int64, data []byte) (*storev1.Entry, error) {
	entry := new(storev1.Entry)
	if err := proto.Unmarshal(data, entry); err != nil || entry.Event == nil {
		return nil, fmt.Errorf("event %d of %s is damaged", sequence, runID)
	}
	entry.Event.RunId, entry.Event.Sequence = runID, sequence
	return entry, nil
}

func errNoLog(runID string) error { return fmt.Errorf("the events of %s are missing", runID) }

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
	p, err := q.locate(runKind, event.GetRunId())
	if err != nil {
		return nil, err
	}
	data := make([]byte, 0, end-offset)
	for at := offset; at < end; at = offset + int64(len(data)) {
		args := []any{event.GetRunId()}
		for n := at / chunkSize; n*chunkSize < end && len(args) <= 8; n++ {
			args = append(args, chunkField(event.GetSequence(), n))
		}
		chunks, err := p.call(ctx, "data", args...)
		if err != nil {
			return nil, err
		}
		data = append(data, chunks.text(0)[at%chunkSize:]...)
		for _, chunk := range chunks[1:].texts() {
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
