package wire

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"strings"

	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
)

// This file reads a stdio server's standard output, which has one message to a line.

// replyStart finds the beginning of a reply in a line that begins with other output.
var replyStart = regexp.MustCompile(`{\s*"(jsonrpc|id|result|error)"\s*:`)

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

// response returns a message that is a reply as mcp-go's transports do.
func (m *message) response() *transport.JSONRPCResponse {
	response := &transport.JSONRPCResponse{Result: m.Result}
	if m.Error != nil {
		response.Error = &mcp.JSONRPCErrorDetails{Code: m.Error.Code, Message: m.Error.Message}
		if m.Error.Data != nil {
			response.Error.Data = m.Error.Data
		}
	}
	return response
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
// dropped, and only the request that it answers fails.
func (s *stdio) readLongLine(reader *bufio.Reader, part []byte) ([]byte, error) {
	message := new(spool)
	_, _ = message.Write(part)
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) {
		part, err = reader.ReadSlice('\n')
		_, _ = message.Write(part)
	}
	line, lost := s.conn.divert(message)
	if errors.Is(lost, ErrTooLarge) {
		s.deliver(replyID(message), reply{err: transport.ErrMessageTooLarge})
	}
	return line, err
}

// dispatch handles one line. A line that is no JSON-RPC message, such as a banner, is skipped.
func (s *stdio) dispatch(line []byte) {
	if id, result, ok := splitSuccess(line); ok {
		s.deliver(id, reply{response: &transport.JSONRPCResponse{Result: bytes.Clone(result)}})
		return
	}

	m := decodeLine(line)
	switch {
	case m == nil:
	case m.Method == "" && (m.Result != nil || m.Error != nil):
		s.deliver(string(m.ID), reply{response: m.response()})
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
