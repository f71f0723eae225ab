package wire

import (
	"bytes"
	"encoding/json"
	"io"
	"sync"
	"unicode/utf8"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
)

const (
	maxEvent  = 16 << 20
	maxStream = 256 << 20 // the longest answers on offer come to about 50 MB of events
	readSize  = 8 << 10   // kept small, since every stream in flight has a buffer of this size
)

// eventReader parses server-sent events without allocating. As the standard requires, it drops an event that
// the end of the stream cuts off. The go-sse library would deliver that event, and takes longer to parse an
// event than we take to decode its JSON.
type eventReader struct {
	src     io.Reader
	err     error // from src; it is returned once the bytes before it have been parsed
	total   int   // the bytes read so far
	buf     []byte
	unread  []byte // the part of buf not yet parsed
	partial []byte // the start of a line that spans reads
	afterCR bool   // the last line ended with CR, so an LF that comes next is part of that line end
	started bool   // the first line, which may have a byte order mark, has been read

	name, data []byte
	stray      []byte // lines that are no part of an event: some servers send errors as bare JSON
}

var eventReaders = sync.Pool{New: func() any { return &eventReader{buf: make([]byte, readSize)} }}

func newEventReader(src io.Reader) *eventReader {
	r := eventReaders.Get().(*eventReader)
	r.src = src
	return r
}

// release returns the reader to the pool, unless a large event has made its buffers grow.
func (r *eventReader) release() {
	if cap(r.partial)+cap(r.name)+cap(r.data) <= 4*readSize {
		*r = eventReader{buf: r.buf, partial: r.partial[:0], name: r.name[:0], data: r.data[:0]}
		eventReaders.Put(r)
	}
}

// next returns the next event that has data, valid until the following call, or io.EOF.
func (r *eventReader) next() (name, data []byte, err error) {
	r.clearEvent()
	for {
		line, err := r.line()
		if err != nil {
			r.keepStray(r.partial)
			return nil, nil, err
		}
		if len(line) > 0 {
			r.field(line)
			continue
		}
		if len(r.data) > 1 {
			return r.name, rawjson.Repair(r.data[:len(r.data)-1]), nil
		}
		r.clearEvent()
	}
}

func (r *eventReader) clearEvent() {
	r.name = r.name[:0]
	r.data = r.data[:0]
}

// unfinished looks at what was left when the stream ended. If that is a whole event that lacks only its line
// ends, it returns the event. If it is part of anything other than a comment, it reports that the stream was cut.
func (r *eventReader) unfinished() (name, data []byte, cut bool) {
	line := bytes.TrimSpace(r.partial)
	if bytes.HasPrefix(line, []byte("data:")) {
		r.field(line)
	}
	data = bytes.TrimSpace(r.data)
	if IsDone(data) || bytes.HasPrefix(data, []byte("{")) && utf8.Valid(data) && json.Valid(data) {
		return r.name, data, false
	}
	return nil, nil, len(data) > 0 || len(r.name) > 0 || len(line) > 0 && line[0] != ':'
}

// IsDone reports whether an event is Chat Completions' end marker, which gateways send on every protocol.
func IsDone(data []byte) bool { return string(bytes.TrimSpace(data)) == "[DONE]" }

// field adds a line to the event that is being read.
func (r *eventReader) field(line []byte) {
	key, value, _ := bytes.Cut(line, []byte(":"))
	value = bytes.TrimPrefix(value, []byte(" "))
	switch string(key) {
	case "data":
		r.data = append(r.data, value...)
		r.data = append(r.data, '\n')
	case "event":
		r.name = append(r.name[:0], value...)
	case "", "id", "retry":
	default:
		r.keepStray(line)
	}
}

func (r *eventReader) keepStray(line []byte) {
	r.stray = append(r.stray, line[:min(len(line), maxErrorBody-len(r.stray))]...)
}

// line returns the next line without its CR, LF or CRLF.
func (r *eventReader) line() ([]byte, error) {
	for {
		if len(r.unread) == 0 {
			if err := r.fill(); err != nil {
				return nil, err
			}
			continue
		}
		if r.afterCR {
			r.afterCR = false
			r.unread = bytes.TrimPrefix(r.unread, []byte("\n"))
		}
		end := lineEnd(r.unread)
		if len(r.data)+len(r.partial)+end > maxEvent {
			return nil, Fail(model.Rejected, "an event is larger than %d MiB", maxEvent>>20)
		}
		if end == len(r.unread) {
			r.partial = append(r.partial, r.unread...)
			r.unread = nil
			continue
		}
		line := r.unread[:end]
		r.afterCR = r.unread[end] == '\r'
		r.unread = r.unread[end+1:]
		if len(r.partial) > 0 {
			line = append(r.partial, line...)
			r.partial = line[:0]
		}
		if !r.started {
			r.started = true
			line = bytes.TrimPrefix(line, []byte("\uFEFF"))
		}
		return line, nil
	}
}

func (r *eventReader) fill() error {
	if r.err != nil {
		return r.err
	}
	var n int
	n, r.err = r.src.Read(r.buf)
	r.unread = r.buf[:n]
	r.total += n
	if r.total > maxStream {
		return Fail(model.Rejected, "the reply is larger than %d MiB", maxStream>>20)
	}
	return nil
}

// lineEnd is the index of the first CR or LF, or else len(b). Two calls of IndexByte are faster than one of IndexAny.
func lineEnd(b []byte) int {
	if i := bytes.IndexByte(b, '\n'); i >= 0 {
		b = b[:i]
	}
	if i := bytes.IndexByte(b, '\r'); i >= 0 {
		return i
	}
	return len(b)
}
