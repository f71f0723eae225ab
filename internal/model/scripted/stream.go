package scripted

import (
	"fmt"
	"net/http"
	"unicode/utf8"
)

// stream writes server-sent events. It ignores write errors, which only mean that the client has left.
type stream struct {
	w       http.ResponseWriter
	newline string
	wrap    func(event object) // if set, writes typed events in another framing
}

func (s *stream) data(v object) { s.raw(marshal(v)) }

func (s *stream) raw(data []byte) { _, _ = fmt.Fprintf(s.w, "data: %s%s%[2]s", data, s.newline) }

// typed writes an event that is named both in its header and in its data.
func (s *stream) typed(kind string, v object) {
	v["type"] = kind
	if s.wrap != nil {
		s.wrap(v)
		return
	}
	_, _ = fmt.Fprintf(s.w, "event: %s%s", kind, s.newline)
	s.data(v)
}

// chunks writes the reply's text through write.
func (s *stream) chunks(r Reply, write func(string)) {
	for i, chunk := range r.Chunks {
		write(chunk)
		_ = http.NewResponseController(s.w).Flush()
		if r.After != nil {
			r.After(i)
		}
	}
}

// halves splits s in two, so that the client is tested on joining pieces.
func halves(s string) []string {
	middle := len(s) / 2
	for middle > 0 && !utf8.RuneStart(s[middle]) {
		middle--
	}
	return []string{s[:middle], s[middle:]}
}
