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

// This file reads a child's standard output.

// edgeBytes is how much of each end of an oversized line is searched for its ID.
const edgeBytes = 256

var (
	// The TypeScript SDK writes the ID after the result.
	trailingID = regexp.MustCompile(`"id"\s*:\s*(\d+)\s*(,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?}\s*$`)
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

// readLongLine finishes a line that overflowed the buffer. One that passes the
// limit is skipped, and fails only the request that it answers.
func (s *stdio) readLongLine(reader *bufio.Reader, start []byte) ([]byte, error) {
	chunks, size := [][]byte{bytes.Clone(start)}, int64(len(start))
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

// dispatch handles one line. Banners and other noise are skipped.
func (s *stdio) dispatch(line []byte) {
	var m message
	if json.Unmarshal(line, &m) != nil {
		// Noise without a line break runs into the next reply.
		m = message{}
		at := replyStart.FindIndex(line)
		if at == nil || at[0] == 0 || json.Unmarshal(line[at[0]:], &m) != nil || m.Method != "" {
			return
		}
	}

	switch {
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
		s.answer(&m)
	}
}

func (s *stdio) deliver(id string, r reply) {
	if replies := s.takePending(strings.Trim(id, `"`)); replies != nil {
		replies <- r
	}
}

// answer drops the requests of a server that keeps asking without reading the answers.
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
			_ = s.write(s.conn.life, response) // Fails only if the child has gone.
		}
	}()
}
