package wire

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"unsafe"

	"github.com/tidwall/gjson"
)

// This file takes the result out of a successful reply without encoding/json, which would go through a large
// result twice, a byte at a time. Any other message is left to encoding/json.

const (
	// maxDepth is the deepest nesting that encoding/json accepts.
	maxDepth = 10000
	// smallReplyBytes is the size of an HTTP reply up to which it costs no more to let mcp-go decode it.
	smallReplyBytes = 1 << 10
	// maxPooledBytes is the size of the largest buffer that is kept for reuse.
	maxPooledBytes = 1 << 20
	// emptyReply is what mcp-go gets to decode in place of a reply whose result has been taken.
	emptyReply = `{"id":1,"result":{}}`
)

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// splitSuccess returns the ID and the result of a valid reply that has only the usual members of a success. The
// result is a copy, but the ID shares the memory of message.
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
			result = json.RawMessage(value.Raw)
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
// as the body. Otherwise it returns nil, and leaves a body that reads as the original would have.
func takeResult(response *http.Response) json.RawMessage {
	body := response.Body
	buffer := buffers.Get().(*bytes.Buffer)
	defer recycle(buffer)
	size, err := buffer.ReadFrom(io.LimitReader(body, maxMessageBytes+1))
	if err == nil && size <= maxMessageBytes {
		if _, result, ok := splitSuccess(buffer.Bytes()); ok {
			_ = body.Close()
			response.Body = io.NopCloser(strings.NewReader(emptyReply))
			return result
		}
	}
	// After what has been read, the original body gives the rest of an oversized reply, or repeats its error.
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(strings.NewReader(buffer.String()), body), body}
	return nil
}

func recycle(buffer *bytes.Buffer) {
	if buffer.Cap() <= maxPooledBytes {
		buffer.Reset()
		buffers.Put(buffer)
	}
}
