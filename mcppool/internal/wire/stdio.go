package wire

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/runnel-dev/runnel/internal/base/proc"
)

const (
	stopGrace         = time.Second
	maxServerRequests = 256
)

var errExited = errors.New("the server exited")

// stdio is an mcp-go transport to a child process. It replaces mcp-go's own, whose writes ignore their context and
// whose reads have no size limit, so that one server which stopped reading or wrote without end would block every
// call.
type stdio struct {
	conn    *Conn
	process *proc.Process
	// writes passes lines to writeLoop. It has no buffer, so a line that writeLoop has not taken has not been sent.
	writes chan outgoing
	broken chan struct{} // closed by writeLoop when a write fails
	done   chan struct{} // closed when the process has exited and the connection has ended

	answering chan struct{} // has one element for each request from the server that is being answered

	mu      sync.Mutex            // guards pending
	pending map[string]chan reply // the requests that wait for a reply, by ID
}

type outgoing struct {
	line    []byte
	request *activeRequest // nil for the handshake, a notification or a response
}

type reply struct {
	response *transport.JSONRPCResponse
	err      error
}

func (c *Conn) startStdio() (transport.Interface, error) {
	process, err := proc.Start(proc.Spec{
		Command: c.config.Command, Args: c.config.Args, Dir: c.config.Dir,
		Env: proc.Environ(c.config.Env), Pipes: true, Grace: stopGrace,
	})
	if err != nil {
		return nil, err
	}
	s := &stdio{
		conn:      c,
		process:   process,
		writes:    make(chan outgoing),
		broken:    make(chan struct{}),
		done:      make(chan struct{}),
		answering: make(chan struct{}, maxServerRequests),
		pending:   map[string]chan reply{},
	}
	c.child.Store(s)
	go s.supervise()
	return s, nil
}

// supervise runs the loops that read and write. When either ends, or the process or the connection does, it stops
// the process and ends the connection.
func (s *stdio) supervise() {
	defer close(s.done)
	read := make(chan struct{})
	go func() {
		defer close(read)
		s.readLoop()
	}()
	go s.writeLoop()

	select {
	case <-s.conn.life.Done():
	case <-read:
	case <-s.broken:
	case <-s.process.Exited():
	}
	// Replies may be left in the pipe, so reading gets time to finish. That time is limited, because a process
	// that the server started may keep the pipe open.
	select {
	case <-s.conn.life.Done():
	case <-read:
	case <-time.After(stopGrace):
	}
	s.process.Stop()
	status := proc.ExitStatus(s.process.Wait())
	s.conn.kill(s.conn.Explain(fmt.Errorf("%w (%s)", errExited, status)))
}

func (s *stdio) writeLoop() {
	for {
		select {
		case out := <-s.writes:
			n, err := s.process.Stdin.Write(out.line)
			if err != nil {
				// If more than the line break is missing, the server cannot have acted on the request.
				if out.request != nil && n < len(out.line)-1 {
					out.request.sent.Store(false)
				}
				close(s.broken)
				return
			}
		case <-s.process.Exited():
			return
		}
	}
}

// write returns once writeLoop has taken the message, which is before the server has read it.
func (s *stdio) write(ctx context.Context, message any) error {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(message); err != nil {
		return err
	}
	active := activeOf(ctx)
	if active != nil {
		active.sent.Store(true)
	}
	var err error
	select {
	case s.writes <- outgoing{line.Bytes(), active}:
		return nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-s.conn.life.Done():
		err = context.Cause(s.conn.life)
	}
	if active != nil {
		active.sent.Store(false)
	}
	return err
}

// SendRequest implements [transport.Interface].
func (s *stdio) SendRequest(ctx context.Context, request transport.JSONRPCRequest) (*transport.JSONRPCResponse, error) {
	id := fmt.Sprint(request.ID.Value())
	replies := make(chan reply, 1)
	s.mu.Lock()
	s.pending[id] = replies
	s.mu.Unlock()
	defer s.takePending(id)

	if err := s.write(ctx, request); err != nil {
		return nil, err
	}
	var err error
	select {
	case r := <-replies:
		return r.response, r.err
	case <-ctx.Done():
		err = ctx.Err()
	case <-s.conn.life.Done():
		err = context.Cause(s.conn.life)
	}
	select {
	case r := <-replies: // The reply came at the same moment, and is worth more than the error.
		return r.response, r.err
	default:
		return nil, err
	}
}

func (s *stdio) takePending(id string) chan reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	replies := s.pending[id]
	delete(s.pending, id)
	return replies
}

// SendNotification implements [transport.Interface].
func (s *stdio) SendNotification(ctx context.Context, notification mcp.JSONRPCNotification) error {
	return s.write(ctx, notification)
}

// Close waits until the process has exited. It is the end of the connection's life that stops it.
func (s *stdio) Close() error {
	<-s.done
	return nil
}

// The child is already running and its messages go straight to the connection,
// so the rest of [transport.BidirectionalInterface] has nothing to do.

func (*stdio) Start(context.Context) error                          { return nil }
func (*stdio) SetNotificationHandler(func(mcp.JSONRPCNotification)) {}
func (*stdio) SetRequestHandler(transport.RequestHandler)           {}

//nolint:revive // The interface spells the name this way.
func (*stdio) GetSessionId() string { return "" }
