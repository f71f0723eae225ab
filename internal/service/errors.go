package service

import (
	"errors"
	"fmt"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/secret"
)

// Kind says broadly what went wrong. Each front door maps it to a status of its own protocol.
type Kind string

// The kinds of error.
const (
	InvalidArgument    Kind = "INVALID_ARGUMENT"    // the request is wrong, whatever is stored
	OutOfRange         Kind = "OUT_OF_RANGE"        // a position lies past the end of what is stored
	FailedPrecondition Kind = "FAILED_PRECONDITION" // what the request names is in the wrong state for it
	NotFound           Kind = "NOT_FOUND"           // it does not exist, or the principal may not know of it
	AlreadyExists      Kind = "ALREADY_EXISTS"      // the request ID was used with other content
	Aborted            Kind = "ABORTED"             // other work is in the way for now
	Unauthenticated    Kind = "UNAUTHENTICATED"     // the credential is missing or not valid
	PermissionDenied   Kind = "PERMISSION_DENIED"   // the credential is valid, and does not allow this
	ResourceExhausted  Kind = "RESOURCE_EXHAUSTED"  // the tenant or the store is at a limit
	Unavailable        Kind = "UNAVAILABLE"         // something is down, and the same request may work later
	Cancelled          Kind = "CANCELLED"           // the context was cancelled
	DeadlineExceeded   Kind = "DEADLINE_EXCEEDED"   // the context's deadline passed
	Internal           Kind = "INTERNAL"            // a fault in Runnel, which the log describes
)

// Error is a failure as a caller may see it.
type Error struct {
	Kind       Kind
	Reason     string        // the exact cause, for programs; docs/api.md lists the reasons
	Message    string        // the cause, for people
	Field      string        // the request's field that is at fault, if any; Message begins with it
	RetryAfter time.Duration // if not zero, the same request may succeed after this long
	// Cause is the error that led to this one, if any. It may hold secrets, so it is never shown.
	Cause error
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error { return e.Cause }

// Errorf returns an error with a formatted message.
func Errorf(kind Kind, reason, format string, args ...any) *Error {
	return &Error{Kind: kind, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// ErrorIn returns the [Error] in err, or one that has no kind and no reason.
func ErrorIn(err error) *Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	return new(Error)
}

// maxErrorMessage keeps an error small enough for a protocol that sends it in a header.
const maxErrorMessage = 2 << 10

// Redacted returns a copy of the error with a message that is short and holds no secret.
func (e *Error) Redacted(redactor *secret.Redactor) *Error {
	redacted := *e
	redacted.Message = redactor.String(agent.Cut(e.Message, maxErrorMessage))
	return &redacted
}

// about returns a copy of the error that names the request's field at fault.
func (e *Error) about(field string) *Error {
	named := *e
	named.Field = field
	named.Message = field + ": " + e.Message
	return &named
}

// within puts a path in front of the field that an error names, for a field of a nested message.
func within(path string, err error) error {
	inner, ok := errors.AsType[*Error](err)
	if !ok || inner.Field == "" {
		return err
	}
	outer := *inner
	outer.Field = path + inner.Field
	outer.Message = path + inner.Message
	return &outer
}

func invalid(field, format string, args ...any) error {
	return Errorf(InvalidArgument, "INVALID_FIELD", format, args...).about(field)
}

func tooLarge(field, format string, args ...any) error {
	return Errorf(InvalidArgument, "LIMIT_EXCEEDED", format, args...).about(field)
}

func notFound(field, noun, id string) error {
	return Errorf(NotFound, "NOT_FOUND", "there is no %s %q", noun, excerpt(id)).about(field)
}

func isNotFound(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Kind == NotFound
}

// excerpt shortens a text of the caller's, so that an error can quote it.
func excerpt(text string) string { return agent.Cut(text, 100) }

// ErrStopping ends the calls that are open when the service stops.
var ErrStopping = &Error{
	Kind:       Unavailable,
	Reason:     "STOPPING",
	Message:    "this frontend is stopping; runs go on, so resume from the last sequence",
	RetryAfter: 100 * time.Millisecond,
}
