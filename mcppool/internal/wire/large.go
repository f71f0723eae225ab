package wire

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/tidwall/gjson"
)

// This file takes large replies past the transports. Whichever transport reads one puts it in a spool, leaves that
// with the request, and goes on with an empty reply in its place. The request has then been answered, so it can
// neither time out nor be lost with its connection while it waits for room to read the spool.

var (
	// trailingID finds an ID at the end of a reply, where the TypeScript SDK writes it.
	trailingID = regexp.MustCompile(`"id"\s*:\s*(\d+)\s*(,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?}\s*$`)

	dataField = []byte("data:")
)

// replyID returns the ID of the request that a spool's message answers, or "" if the message's ends do not say.
func replyID(message *spool) string {
	head := gjson.ParseBytes(message.head)
	isReply := head.IsObject() && (head.Get("result").Exists() || head.Get("error").Exists())
	if !isReply || head.Get("method").Exists() {
		return ""
	}
	id := head.Get("id").Raw
	if match := trailingID.FindSubmatch(message.tail); match != nil {
		id = cmp.Or(id, string(match[1]))
	}
	return id
}

// divert returns what a transport is to decode for a spool's message. For a large reply, that is an empty one.
func (c *Conn) divert(message *spool) ([]byte, error) {
	if !message.isLarge() {
		return message.take()
	}
	id := replyID(message)
	number, err := strconv.ParseInt(strings.Trim(id, `"`), 10, 64)
	if err != nil || number <= firstID {
		return message.take() // It is no reply, or it belongs to the handshake.
	}
	c.mu.Lock()
	active := c.requests[number]
	c.mu.Unlock()
	if active == nil || !active.keepLarge(message) {
		message.discard()
	}
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"result":{}}`, id), nil
}

// keepLarge leaves a reply with its request, and reports whether that still wants one.
func (active *activeRequest) keepLarge(reply *spool) bool {
	active.mu.Lock()
	defer active.mu.Unlock()
	if active.settled || active.large != nil {
		return false
	}
	active.large = reply
	return true
}

// settle returns the request's large reply, if it has one. It takes none after that.
func (active *activeRequest) settle() *spool {
	active.mu.Lock()
	defer active.mu.Unlock()
	active.settled = true
	return active.large
}

// readLarge waits for room, and then returns the result of a large reply.
func (active *activeRequest) readLarge(reply *spool) (json.RawMessage, error) {
	if active.AwaitRoom != nil && !reply.isTooLarge() {
		reply.shelve()
		active.AwaitRoom(reply.size)
	}
	line, err := reply.take()
	if err != nil {
		return nil, err
	}
	if _, result, ok := splitSuccess(line); ok {
		return result, nil
	}
	var m message
	if err := json.Unmarshal(line, &m); err != nil {
		return nil, fmt.Errorf("the reply cannot be read: %w", err)
	}
	return resultOf(m.response())
}

// eventBody is a stream of server-sent events in which each large reply has been diverted.
type eventBody struct {
	io.Closer
	conn   *Conn
	lines  *bufio.Reader
	unread []byte // of the latest line
	err    error  // follows unread
}

func (c *Conn) divertEvents(body io.ReadCloser) io.ReadCloser {
	return &eventBody{Closer: body, conn: c, lines: bufio.NewReader(body)}
}

func (b *eventBody) Read(p []byte) (int, error) {
	for len(b.unread) == 0 && b.err == nil {
		b.unread, b.err = b.nextLine()
	}
	if len(b.unread) == 0 {
		return 0, b.err
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}

// nextLine returns a line, or a part of one that is no data.
func (b *eventBody) nextLine() ([]byte, error) {
	part, err := b.lines.ReadSlice('\n')
	if !errors.Is(err, bufio.ErrBufferFull) {
		return part, err
	}
	data, isData := bytes.CutPrefix(part, dataField)
	if !isData {
		return part, nil
	}
	message := new(spool)
	_, _ = message.Write(data)
	for errors.Is(err, bufio.ErrBufferFull) && !message.isTooLarge() {
		part, err = b.lines.ReadSlice('\n')
		_, _ = message.Write(part)
	}
	return b.inPlaceOf(message, err)
}

// inPlaceOf returns the line that stands for a long one, whose reading has ended with readErr.
func (b *eventBody) inPlaceOf(message *spool, readErr error) (line []byte, err error) {
	switch {
	case message.isTooLarge():
		_, _ = b.conn.divert(message) // Its request, if that can be found, is to fail with ErrTooLarge.
		return nil, transport.ErrMessageTooLarge
	case readErr == nil && message.isLarge() && b.isEndOfEvent():
		line, err = b.conn.divert(message)
	default:
		line, err = message.take()
	}
	if readErr == nil && !bytes.HasSuffix(line, []byte("\n")) {
		line = append(line, '\n')
	}
	return append(bytes.Clone(dataField), line...), cmp.Or(err, readErr)
}

// isEndOfEvent reports whether no further line of data comes next.
func (b *eventBody) isEndOfEvent() bool {
	next, _ := b.lines.Peek(1) // If this fails, so does the next read.
	return !bytes.HasPrefix(dataField, next) || len(next) == 0
}
