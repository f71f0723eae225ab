package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"unsafe"

	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/tidwall/gjson"
)

// This file takes the result out of a successful reply without encoding/json, which would go through a large
// result twice, a byte at a time. Any other message is left to encoding/json.

const (
	// maxDepth is the deepest nesting that encoding/json accepts.
	maxDepth = 10000
	// smallReplyBytes is the size of an HTTP reply up to which it costs no more to let mcp-go decode it.
	smallReplyBytes = 1 << 10
	// emptyReply is what mcp-go gets to decode in place of a reply whose result has been taken.
	emptyReply = `{"id":1,"result":{}}`
)

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// splitSuccess returns the ID and the result of a valid reply that has only the usual members of a success. Both
// share the memory of message.
func splitSuccess(message []byte) (id string, result json.RawMessage, ok bool) {
	root := gjson.Parse(unsafe.String(unsafe.SliceData(message), len(message))) // ParseBytes would copy it.
	if !root.IsObject() || !validJSON(message) {
		return "", nil, false
	}
	for key, value := range root.ForEach {
		switch {
		case key.Str == "jsonrpc" && value.Type == gjson.String:
		case key.Str == "id" && value.Type == gjson.Number:
			id = value.Raw
		case key.Str == "result" && value.IsObject():
			result = unsafe.Slice(unsafe.StringData(value.Raw), len(value.Raw))
		default:
			return "", nil, false
		}
	}
	return id, result, id != "" && result != nil
}

// validJSON is json.Valid, but faster. gjson's check recurses without limit, so it is used only on a text with too
// few brackets to be nested deeper than maxDepth.
func validJSON(text []byte) bool {
	if bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) > maxDepth {
		return json.Valid(text)
	}
	return gjson.ValidBytes(text)
}

// isLargeJSON reports whether a response is a JSON document that is large, or of unknown length.
func isLargeJSON(response *http.Response) bool {
	small := response.ContentLength >= 0 && response.ContentLength <= smallReplyBytes
	return !small && strings.HasPrefix(response.Header.Get("Content-Type"), "application/json")
}

// takeResult reads a response's body. If that is a successful reply, it returns the result and leaves emptyReply
// as the body. A large reply is diverted. Otherwise it leaves a body that reads as the original would have.
func (c *Conn) takeResult(response *http.Response) json.RawMessage {
	body := response.Body
	buffer := buffers.Get().(*bytes.Buffer)
	defer recycle(buffer)
	size, err := buffer.ReadFrom(io.LimitReader(body, largeBytes+1))
	if err == nil && size > largeBytes {
		c.divertBody(response, io.MultiReader(buffer, body))
		return nil
	}
	if err == nil {
		if _, result, ok := splitSuccess(buffer.Bytes()); ok {
			_ = body.Close()
			response.Body = io.NopCloser(strings.NewReader(emptyReply))
			return bytes.Clone(result)
		}
	}
	// After what has been read, the original body repeats its error, if it had one.
	replaceBody(response, io.MultiReader(strings.NewReader(buffer.String()), body))
	return nil
}

// divertBody reads a large body to its end, and replaces it with what mcp-go is to decode.
func (c *Conn) divertBody(response *http.Response, whole io.Reader) {
	message := new(spool)
	defer func(body io.Closer) { _ = body.Close() }(response.Body)
	if _, err := io.Copy(message, io.LimitReader(whole, maxMessageBytes+1)); err != nil {
		message.discard()
		replaceBody(response, failedReader{err})
		return
	}
	reply, err := c.divert(message)
	if errors.Is(err, ErrTooLarge) {
		err = transport.ErrMessageTooLarge
	}
	if err != nil {
		replaceBody(response, failedReader{err})
		return
	}
	replaceBody(response, bytes.NewReader(reply))
}

func replaceBody(response *http.Response, content io.Reader) {
	response.Body = struct {
		io.Reader
		io.Closer
	}{content, response.Body}
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

func recycle(buffer *bytes.Buffer) {
	buffer.Reset()
	buffers.Put(buffer)
}
