package wire

import (
	"errors"
	"io"
	"net/http"
	"strings"

	json "github.com/goccy/go-json"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
)

// Decoder turns one protocol's events into a [Turn].
type Decoder interface {
	// Event takes an event and says whether it was the last. The data is valid UTF-8. Both slices are
	// reused for the next event.
	Event(name, data []byte) (last bool, err error)
	// End says whether the turn ended properly. It is called after the last event or at a clean end
	// of the stream.
	End() error
}

// readStream passes the events of a reply to d until the turn ends or fails.
func readStream(body *watchdog, header http.Header, d Decoder, turn *Turn) error {
	events := newEventReader(body)
	defer events.release()
	for {
		name, data, err := events.next()
		if errors.Is(err, io.EOF) {
			return endOfStream(events, header, d)
		}
		if err != nil {
			return err
		}
		turn.begun = true
		last, err := d.Event(name, data)
		if err != nil {
			return err
		}
		if last {
			body.drain()
			return d.End()
		}
	}
}

// endOfStream decides whether the turn is complete, when its stream has closed before d saw a last event.
// A finish reason followed by a clean close ends a turn properly. An end marker without a finish reason does not.
func endOfStream(events *eventReader, header http.Header, d Decoder) error {
	stray := events.stray
	if holdsError(stray) {
		return StreamError(stray)
	}
	name, data, cut := events.unfinished()
	if data != nil {
		if _, err := d.Event(name, data); err != nil {
			return err
		}
	}
	var err error
	if cut {
		// This fails the turn even after a finish reason, because the lost event may have been an error.
		err = Cut()
	} else {
		err = d.End()
	}
	kind := header.Get("Content-Type")
	if err != nil && data == nil && len(stray) > 0 && !strings.HasPrefix(kind, "text/event-stream") {
		return Fail(model.Rejected, "the reply is %q and not an event stream; check the base URL: %s", kind, stray)
	}
	return err
}

// Raw is a JSON value kept as it came.
type Raw = json.RawMessage

// Decode reads an event's data into v. It uses goccy/go-json because there is an event for each token,
// and that library decodes one with far less work than gjson, JSON v2 or encoding/json. segmentio/encoding is
// as fast, but overflows the stack on deeply nested input.
func Decode(data []byte, v any) error {
	if err := json.Unmarshal(data, v); err != nil {
		if holdsError(data) {
			return StreamError(data)
		}
		return Fail(model.Transient, "the stream holds a malformed event: %v", err)
	}
	return nil
}

// Present reports whether a member was there and not null.
func Present(r Raw) bool { return len(r) > 0 && string(r) != "null" }

// Unquote returns the text of a JSON string, and "" for any other value.
func Unquote(r Raw) string { return gjson.ParseBytes(r).Str }
