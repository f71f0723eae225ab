package wire

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"regexp"
	"strings"

	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/tidwall/gjson"
)

// This file reads a stdio server's standard output, which has one message to a line.

// edgeBytes is how much of each end of an oversized line is searched for its ID.
const edgeBytes = 256

var (
	// trailingID finds an ID at the end of a reply, where the TypeScript SDK writes it.
	trailingID = regexp.MustCompile(`"id"\s*:\s*(\d+)\s*(,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?}\s*$`)
	// replyStart finds the beginning of a reply in a line that begins with other output.
	replyStart = regexp.MustCompile(`{\s*"(jsonrpc|id|result|error)"\s*:`)
)

type message struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
	Result json.RawMessage `json:"result"`
	Error  *struct {
		Code    int             `json:"code"`
		Message string          `json:"message"`
		Data    json.RawMessage `json:"data"`
	} `json:"error"`
}

func (s *stdio) readLoop() {
	reader := bufio.NewReaderSize(s.process.Stdout, 64<<10)
	for {
		line, err := reader.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			line, err = s.readLongLine(reader, line)
		}
		s.dispatch(line)
		if err != nil {
			return
		}
	}
}

// readLongLine reads the rest of a line that did not fit in the buffer. A line longer than maxMessageBytes is
// dropped, and only the request that it answers fails. To find that request's ID, both ends of the line are kept.
func (s *stdio) readLongLine(reader *bufio.Reader, start []byte) ([]byte, error) {
	chunks := [][]byte{bytes.Clone(start)}
	size := int64(len(start))
	var chunk, tail []byte
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) {
		chunk, err = reader.ReadSlice('\n')
		tail = append(tail[max(0, len(tail)-edgeBytes):], chunk[max(0, len(chunk)-edgeBytes):]...)
		size += int64(len(chunk))
		if size <= maxMessageBytes {
			chunks = append(chunks, bytes.Clone(chunk))
		} else {
			chunks = chunks[:1:1]
		}
	}
	if size <= maxMessageBytes {
		return bytes.Join(chunks, nil), err
	}

	head := gjson.ParseBytes(chunks[0][:edgeBytes])
	id := head.Get("id").Raw
	if match := trailingID.FindSubmatch(tail); match != nil {
		id = cmp.Or(id, string(match[1]))
	}
	if !head.Get("method").Exists() {
		s.deliver(id, reply{err: transport.ErrMessageTooLarge})
	}
	return nil, err
}

// dispatch handles one line. A line that is no JSON-RPC message, such as a banner, is skipped.
func (s *stdio) dispatch(line []byte) {
	if id, result, ok := splitSuccess(line); ok {
		s.deliver(id, reply{response: &transport.JSONRPCResponse{Result: result}})
		return
	}

	m := decodeLine(line)
	switch {
	case m == nil:
	case m.Method == "" && (m.Result != nil || m.Error != nil):
		response := &transport.JSONRPCResponse{Result: m.Result}
		if m.Error != nil {
			response.Error = &mcp.JSONRPCErrorDetails{Code: m.Error.Code, Message: m.Error.Message}
			if m.Error.Data != nil {
				response.Error.Data = m.Error.Data
			}
		}
		s.deliver(string(m.ID), reply{response: response})
	case m.Method != "" && m.ID == nil:
		var notification mcp.JSONRPCNotification
		if json.Unmarshal(line, &notification) == nil {
			s.conn.onNotification(notification)
		}
	case m.Method != "":
		s.answer(m)
	}
}

// decodeLine returns the message in a line, or nil.
func decodeLine(line []byte) *message {
	m := new(message)
	if json.Unmarshal(line, m) == nil {
		return m
	}
	// If the server printed something without a line break, its next reply is at the end of the same line.
	at := replyStart.FindIndex(line)
	if at == nil || at[0] == 0 {
		return nil
	}
	m = new(message)
	if json.Unmarshal(line[at[0]:], m) != nil || m.Method != "" {
		return nil
	}
	return m
}

// deliver passes a reply to the request that waits for it, if any does.
func (s *stdio) deliver(id string, r reply) {
	if replies := s.takePending(strings.Trim(id, `"`)); replies != nil {
		replies <- r
	}
}

// answer handles a server's request in the background. While maxServerRequests are in progress, further ones are
// dropped: the server is probably not reading the responses.
func (s *stdio) answer(m *message) {
	request := transport.JSONRPCRequest{Method: m.Method, Params: m.Params}
	if json.Unmarshal(m.ID, &request.ID) != nil {
		return
	}
	select {
	case s.answering <- struct{}{}:
	default:
		return
	}
	go func() {
		defer func() { <-s.answering }()
		if response, err := s.conn.onRequest(s.conn.life, request); err == nil {
			_ = s.write(s.conn.life, response) // This fails only if the server has gone.
		}
	}()
}
