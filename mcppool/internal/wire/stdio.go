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

// stdio is an mcp-go transport to a supervised child. It stands in for mcp-go's
// own, whose writes ignore their context and whose reads have no size limit, so
// that one wedged or flooding server would hold every caller.
type stdio struct {
	conn    *Conn
	process *proc.Process
	writes  chan outgoing // unbuffered: what it has not taken has not been sent
	broken  func()
	done    chan struct{}

	answering chan struct{} // bounds the server's requests in progress

	mu      sync.Mutex
	pending map[string]chan reply // by the JSON text of the ID
}

type outgoing struct {
	line     []byte
	exchange *exchange // may be nil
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
	broken := make(chan struct{})
	s := &stdio{
		conn: c, process: process, writes: make(chan outgoing), done: make(chan struct{}),
		broken:    sync.OnceFunc(func() { close(broken) }),
		answering: make(chan struct{}, maxServerRequests),
		pending:   map[string]chan reply{},
	}
	c.child.Store(s)
	go s.supervise(broken)
	return s, nil
}

func (s *stdio) supervise(broken <-chan struct{}) {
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
	case <-broken:
	case <-s.process.Exited():
	}
	// The child may have left replies to read, and a grandchild may hold the pipe.
	select {
	case <-s.conn.life.Done():
	case <-read:
	case <-time.After(stopGrace):
	}
	s.process.Stop()
	s.conn.kill(s.conn.Explain(fmt.Errorf("%w (%s)", errExited, proc.ExitStatus(s.process.Wait()))))
}

func (s *stdio) writeLoop() {
	for {
		select {
		case out := <-s.writes:
			// Without at least all but its line break, the child cannot have acted on it.
			if n, err := s.process.Stdin.Write(out.line); err != nil {
				if out.exchange != nil && n < len(out.line)-1 {
					out.exchange.sent.Store(false)
				}
				s.broken()
				return
			}
		case <-s.process.Exited():
			return
		}
	}
}

func (s *stdio) write(ctx context.Context, message any) error {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(message); err != nil {
		return err
	}
	x := exchangeOf(ctx)
	if x != nil {
		x.sent.Store(true)
	}
	var err error
	select {
	case s.writes <- outgoing{line.Bytes(), x}:
		return nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-s.conn.life.Done():
		err = context.Cause(s.conn.life)
	}
	if x != nil {
		x.sent.Store(false)
	}
	return err
}

// SendRequest implements [transport.Interface].
func (s *stdio) SendRequest(ctx context.Context, request transport.JSONRPCRequest) (*transport.JSONRPCResponse, error) {
	id, replies := fmt.Sprint(request.ID.Value()), make(chan reply, 1)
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
	case r := <-replies: // A known outcome beats an unknown one.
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

// Close waits for the child to go. The end of the connection's life is what stops it.
func (s *stdio) Close() error {
	<-s.done
	return nil
}

// The child is already running and its messages go straight to the connection,
// so the rest of [transport.BidirectionalInterface] has nothing to do.

func (*stdio) Start(context.Context) error                          { return nil }
func (*stdio) SetNotificationHandler(func(mcp.JSONRPCNotification)) {}
func (*stdio) SetRequestHandler(transport.RequestHandler)           {}
func (*stdio) GetSessionId() string {
	return ""
} //nolint:revive // The interface's spelling.
