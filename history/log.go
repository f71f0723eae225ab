package history

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A log is stored in three parts. Its first and last entries, its ends, have columns of their own, so that a summary
// needs nothing else. The entries between them are packed in segments.

// pageBytes is the most that a segment or a LogPage holds, unless it is a single entry.
const pageBytes = 256 << 10

// ends are a log's ends as they are stored. The input and the output have columns that SQL can read, so they are
// cut out of the entries.
type ends struct {
	first, last   []byte
	input, output string
}

// packEnd packs an entry without the given text, after the place where that was. The text was decoded from the
// entry, so it is in there, and an empty one is at the start.
func packEnd(entry []byte, text string) []byte {
	place := bytes.Index(entry, []byte(text))
	data := make([]byte, 0, binary.MaxVarintLen32+len(entry)-len(text))
	data = binary.AppendUvarint(data, uint64(place))
	data = append(data, entry[:place]...)
	return pack(append(data, entry[place+len(text):]...))
}

// unpackEnd returns the entry that packEnd was given, byte for byte.
func unpackEnd(packed []byte, text string) ([]byte, error) {
	data, err := unpack(packed)
	if err != nil {
		return nil, err
	}
	place, rest, err := cutSize(data)
	if err != nil {
		return nil, err
	}
	entry := make([]byte, 0, len(rest)+len(text))
	entry = append(entry, rest[:place]...)
	entry = append(entry, text...)
	return append(entry, rest[place:]...), nil
}

// eventOf returns an entry's event, or nil if the entry is damaged.
func eventOf(encoded []byte) *runnelv1.Event {
	var entry storev1.Entry
	err := proto.Unmarshal(encoded, &entry)
	if err != nil {
		return nil
	}
	return entry.GetEvent()
}

// segment is some consecutive entries, packed.
type segment struct {
	end    int64 // the sequence of the last
	packed []byte
}

// splitLog is a log in the parts that are stored.
type splitLog struct {
	ends
	endsSize int64
	segments []segment

	// What the ends say. Each is zero if its entry is damaged or missing.
	createTime int64
	finished   *runnelv1.RunFinished
}

func split(entries [][]byte) splitLog {
	if len(entries) == 0 {
		return splitLog{}
	}
	first, last := entries[0], entries[len(entries)-1]
	opening := eventOf(first)
	log := splitLog{endsSize: int64(len(first) + len(last)), finished: eventOf(last).GetRunFinished()}
	if opening.GetTime() != nil {
		log.createTime = micros(opening.GetTime().AsTime())
	}
	log.input = opening.GetRunCreated().GetInput()
	log.output = log.finished.GetOutput()
	log.first = packEnd(first, log.input)
	log.last = packEnd(last, log.output)

	for done := 1; done < len(entries)-1; {
		page := firstPage(entries[done : len(entries)-1])
		done += len(page)
		log.segments = append(log.segments, segment{end: int64(done), packed: packList(page)})
	}
	return log
}

// firstPage returns as many of the first entries as fit in pageBytes, and at least one.
func firstPage(entries [][]byte) [][]byte {
	size := 0
	for i, entry := range entries {
		size += len(entry)
		if size > pageBytes && i > 0 {
			return entries[:i]
		}
	}
	return entries
}

// pageAfter returns the entries that follow a sequence. The segment is the first that ends after it, if there is one.
func pageAfter(after, length int64, ends ends, segment segment) ([][]byte, error) {
	var entries [][]byte
	if after == 0 {
		first, err := unpackEnd(ends.first, ends.input)
		if err != nil {
			return nil, err
		}
		entries = append(entries, first)
		after++
	}
	if after < length-1 {
		between, err := unpackList[[]byte](segment.packed)
		if err != nil {
			return nil, err
		}
		wanted := int(segment.end - after)
		if wanted <= 0 || wanted > len(between) {
			return nil, errMalformed
		}
		entries = append(slices.Grow(entries, wanted+1), between[len(between)-wanted:]...)
		after = segment.end
	}
	if after == length-1 {
		last, err := unpackEnd(ends.last, ends.output)
		if err != nil {
			return nil, err
		}
		entries = append(entries, last)
	}
	return firstPage(entries), nil
}

// endReasonName returns a name such as step_limit, or nothing for a run that simply succeeded.
func endReasonName(reason runnelv1.EndReason) string {
	if reason == runnelv1.EndReason_END_REASON_UNSPECIFIED {
		return ""
	}
	return strings.ToLower(strings.TrimPrefix(reason.String(), "END_REASON_"))
}
