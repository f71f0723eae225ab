package store

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// notReadyError is a state of the store that is expected to pass.
type notReadyError string

func (e notReadyError) Error() string { return string(e) }

func notReady(state string) error { return fmt.Errorf("%w: %w", ErrUnavailable, notReadyError(state)) }

// callError is a failed script call. It wraps ErrUnavailable but not its cause, so that a timeout of Redis
// is never taken for the end of the context that the call was given.
type callError struct{ cause error }

func (e *callError) Error() string { return ErrUnavailable.Error() + ": " + e.cause.Error() }

func (e *callError) Unwrap() error { return ErrUnavailable }

// passingReplies start the errors with which Redis refuses work for the time being.
var passingReplies = []string{
	"LOADING", "BUSY", "MISCONF", "OOM", "NOREPLICAS", "MASTERDOWN",
	"CLUSTERDOWN", "TRYAGAIN", "MOVED", "ASK", "max number of clients",
}

// NotReady reports whether an error from [Open] may pass by waiting: the store cannot be reached, is
// loading, or has no master yet. It is false where a setting must change, such as a password or a certificate.
func NotReady(err error) bool {
	if !errors.Is(err, ErrUnavailable) {
		return false
	}
	if call, ok := errors.AsType[*callError](err); ok {
		err = call.cause
	}
	if _, ok := errors.AsType[notReadyError](err); ok {
		return true
	}
	// The errors of several sentinels come joined. A refusal of the password then counts, and not a sentinel
	// that is down, so Redis's replies are looked for before network errors.
	if _, ok := errors.AsType[redis.Error](err); ok {
		return slices.ContainsFunc(passingReplies, func(reply string) bool { return redis.HasErrorPrefix(err, reply) })
	}
	_, isBadAddress := errors.AsType[*net.AddrError](err)
	if isBadAddress || errors.Is(err, os.ErrPermission) {
		return false
	}
	// crypto/tls reports an alert as a network operation named "remote error" or "local error".
	if failure, ok := errors.AsType[*net.OpError](err); ok && strings.HasSuffix(failure.Op, " error") {
		return false
	}
	if _, ok := errors.AsType[net.Error](err); ok {
		return true
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrClusterTopologyUnhealthy)
}
