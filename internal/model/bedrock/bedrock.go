// Package bedrock is what Amazon Bedrock's protocols share: the paths of models, and AWS's binary framing of events.
package bedrock

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/smithy-go/encoding/httpbinding"
	"github.com/aws/smithy-go/eventstream"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// ModelURL returns the path of an operation on a model, whose name is one segment even if it is an ARN.
func ModelURL(name, operation string) *url.URL {
	return &url.URL{
		Path:    "/model/" + name + "/" + operation,
		RawPath: "/model/" + httpbinding.EscapePath(name, true) + "/" + operation,
	}
}

// Transport turns replies in AWS's framing into server-sent events, so that they are read like any other's.
type Transport struct{ Next http.RoundTripper }

// RoundTrip implements [http.RoundTripper].
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.Next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	// A reply that is clearly not in AWS's framing, such as a proxy's error page, is passed on unchanged so that
	// the adapter can quote it in its error.
	kind := resp.Header.Get("Content-Type")
	if !strings.HasPrefix(kind, "text/") && !strings.HasPrefix(kind, "application/json") {
		resp.Body = &events{Closer: resp.Body, frames: bufio.NewReader(resp.Body), decoder: eventstream.NewDecoder()}
	}
	return resp, nil
}

const maxFrame = 16 << 20

// events is a reply's body that reads AWS's frames and gives each out as a server-sent event.
type events struct {
	io.Closer
	frames  *bufio.Reader
	decoder *eventstream.Decoder

	frame   bytes.Buffer // the latest frame
	payload []byte       // its payload; the memory is reused for the next
	unread  bytes.Buffer // the part of its event that Read has yet to return
}

func (e *events) Read(p []byte) (int, error) {
	if e.unread.Len() == 0 {
		message, err := e.next()
		if err != nil {
			return 0, err
		}
		if err := e.write(message); err != nil {
			return 0, err
		}
	}
	return e.unread.Read(p)
}

// next returns the next frame. It reads the whole frame itself before decoding it, because AWS's decoder has no
// limit on size and cannot tell a stream that was cut from one that ended.
func (e *events) next() (eventstream.Message, error) {
	var none eventstream.Message
	length, err := e.frames.Peek(4)
	if err == nil {
		size := int64(binary.BigEndian.Uint32(length))
		if size > maxFrame {
			return none, wire.Fail(model.Rejected, "an event is larger than %d MiB, or is not in AWS's framing",
				maxFrame>>20)
		}
		e.frame.Reset()
		_, err = io.CopyN(&e.frame, e.frames, size)
	}
	if errors.Is(err, io.EOF) && len(length) > 0 {
		return none, wire.Cut()
	}
	if err != nil {
		return none, err
	}
	message, err := e.decoder.Decode(&e.frame, e.payload[:0])
	if err != nil {
		return none, wire.Fail(model.Transient, "the stream holds a malformed event: %v", err)
	}
	e.payload = message.Payload
	return message, nil
}

// write puts a frame into e.unread as a server-sent event.
func (e *events) write(message eventstream.Message) error {
	header := func(name string) string {
		value, _ := message.Headers.Get(name).(eventstream.StringValue)
		return string(value)
	}
	name := header(":event-type")
	data := message.Payload
	if kind := header(":message-type"); kind == "exception" || kind == "error" {
		name = "error"
		data = exception(cmp.Or(header(":exception-type"), header(":error-code")), header(":error-message"), data)
	} else if name == "chunk" { // an event of the model's own protocol
		var err error
		data, err = base64.StdEncoding.DecodeString(gjson.GetBytes(data, "bytes").Str)
		if err != nil {
			return wire.Fail(model.Transient, "the stream holds a malformed event: %v", err)
		}
	}
	e.writeField("event: ", []byte(name))
	e.writeField("data: ", data)
	return e.unread.WriteByte('\n')
}

// writeField writes one line of an event. It turns line ends in the value into spaces, which is safe because
// JSON has them only between its tokens.
func (e *events) writeField(key string, value []byte) {
	e.unread.WriteString(key)
	for i, c := range value {
		if c == '\n' || c == '\r' {
			value[i] = ' '
		}
	}
	e.unread.Write(value)
	e.unread.WriteByte('\n')
}

// exceptionStatus gives the HTTP status that an exception would have had, had it come before the stream began.
var exceptionStatus = map[string]int{
	"validationexception":         http.StatusBadRequest,
	"modeltimeoutexception":       http.StatusRequestTimeout,
	"modelstreamerrorexception":   http.StatusFailedDependency,
	"throttlingexception":         http.StatusTooManyRequests,
	"internalserverexception":     http.StatusInternalServerError,
	"serviceunavailableexception": http.StatusServiceUnavailable,
}

// exception rewrites an exception of AWS as the kind of error body that package wire classifies.
func exception(kind, message string, payload []byte) []byte {
	fields := gjson.ParseBytes(payload)
	message = cmp.Or(fields.Get("message").Str, fields.Get("Message").Str, message, kind)
	if original := fields.Get("originalMessage").Str; original != "" {
		message += ": " + original
	}
	status := cmp.Or(int(fields.Get("originalStatusCode").Int()), exceptionStatus[strings.ToLower(kind)])
	body, _ := json.Marshal(map[string]any{ // strings and a number always encode
		"error": map[string]any{"type": kind, "code": status, "message": message},
	})
	return body
}
