package queue

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/store"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// write is an entry that is ready to send, a change of the run's state, or both.
type write struct {
	event  *runnelv1.Event // with its run and sequence, for this process's watchers
	entry  []byte          // nil if there is only the change
	data   []any           // fields and values for the run's DATA
	size   int
	change *change
	plan   []byte // the hash of the plan that the entry names, if any
	tree   treeWrite
}

// encode prepares an entry for a sequence in a run's log, and stamps its event with both.
func encode(runID string, sequence int64, entry *storev1.Entry) (write, error) {
	w := write{event: entry.GetEvent(), tree: treeWrite{isReported: entry.GetReported(), budget: entry.GetTreeBudget()}}
	payload := entry.GetPayload()
	if len(payload) > inlinePayload {
		for name, chunk := range PayloadChunks(sequence, payload) {
			field, value := packChunk(name, chunk)
			w.data = append(w.data, field, value)
		}
		w.size = len(payload)
		entry.Payload = nil
		entry.ChunkedSize = int64(len(payload))
	}
	// The run and the sequence are not stored, because the entry's position in the log says both.
	w.event.RunId = ""
	w.event.Sequence = 0
	data, err := proto.Marshal(entry)
	entry.Payload = payload
	w.event.RunId = runID
	w.event.Sequence = sequence
	if err != nil {
		return write{}, fmt.Errorf("encode event %d of %s: %w", sequence, runID, err)
	}
	w.entry = packEntry(data)
	w.size += len(data)
	return w, nil
}

// encodeAll encodes the entries that follow a sequence, and returns their size too.
func encodeAll(runID string, after int64, entries []*storev1.Entry) (writes []write, size int, err error) {
	writes = make([]write, len(entries))
	for i, entry := range entries {
		writes[i], err = encode(runID, after+int64(i)+1, entry)
		if err != nil {
			return nil, 0, err
		}
		size += writes[i].size
	}
	return writes, size, nil
}

// argsWithWrites returns an operation's arguments, followed by the two lists that lua/lib/logs.lua describes.
func argsWithWrites(writes []write, args ...any) []any {
	// One allocation holds the arguments, and behind them the list of entries.
	count := len(args) + 2
	buffer := make([]any, count+len(writes))
	entries := store.List(buffer[count:count])
	var data store.List
	for _, w := range writes {
		if w.entry != nil {
			entries = append(entries, w.entry)
		}
		data = append(data, w.data...)
	}
	copy(buffer, args)
	buffer[count-2] = entries
	buffer[count-1] = data
	return buffer[:count:count]
}

// DecodeEntry reads a stored entry, and stamps its event with its run and sequence.
func DecodeEntry(runID string, sequence int64, data []byte) (*storev1.Entry, error) {
	entry := new(storev1.Entry)
	if err := proto.Unmarshal(unpackEntry(data), entry); err != nil || entry.Event == nil {
		return nil, damage(fmt.Sprintf("event %d of %s is damaged", sequence, runID))
	}
	entry.Event.RunId = runID
	entry.Event.Sequence = sequence
	return entry, nil
}

// NoLogError is the error for a run whose log has been lost.
func NoLogError(runID string) error { return damage("the events of " + runID + " are missing") }
