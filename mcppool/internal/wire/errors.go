package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

var (
	// ErrNotSent matches the error of a request that the server provably did not act on.
	ErrNotSent = errors.New("not sent")
	// ErrTimeout matches the error of a request that passed Request.Timeout.
	ErrTimeout = errors.New("timed out")
	// ErrTooLarge matches the error of a request whose reply passed maxMessageBytes.
	ErrTooLarge = errors.New("the reply is larger than 32 MiB")
	// ErrDiedOnProbe matches the error of an Open during which a stdio server exited, perhaps because it did not
	// expect the request server/discover.
	ErrDiedOnProbe = errors.New("died on the version probe")
	// ErrHeaderMismatch matches the error of a call that the server refused, without running it, because its HTTP
	// headers are not those that the tool's schema requires.
	ErrHeaderMismatch = errors.New("header mismatch")

	errClosed    = errors.New("the connection was closed")
	errExplained = errors.New("has stderr") // marks an error that already quotes stderr
)

// marked is an error that also matches a sentinel, with no change to its text.
type marked struct {
	error
	mark error
}

func (m marked) Unwrap() error        { return m.error }
func (m marked) Is(target error) bool { return target == m.mark }

// Mark makes err match a sentinel as well.
func Mark(err, sentinel error) error { return marked{err, sentinel} }

// NotSent makes err match [ErrNotSent].
func NotSent(err error) error { return marked{err, ErrNotSent} }

// RPCError is a JSON-RPC error from a server.
type RPCError struct {
	Code    int
	Message string
	Data    json.RawMessage
}

func (e *RPCError) Error() string {
	return fmt.Sprintf("%s (JSON-RPC error %d)", e.Message, e.Code)
}

func newRPCError(details *mcp.JSONRPCErrorDetails) *RPCError {
	e := &RPCError{Code: details.Code, Message: details.Message}
	if details.Data != nil {
		data, _ := json.Marshal(details.Data) // It cannot fail: the value was decoded from JSON.
		e.Data = rawjson.Repair(data)
	}
	return e
}

// withStderr appends the last lines of a server's stderr to an error, unless it has them already.
func withStderr(err error, stderr string) error {
	const keep = 10
	if stderr == "" || errors.Is(err, errExplained) {
		return err
	}
	lines := strings.Split(stderr, "\n")
	last := strings.Join(lines[max(0, len(lines)-keep):], "\n")
	return Mark(fmt.Errorf("%w; last stderr:\n%s", err, last), errExplained)
}
