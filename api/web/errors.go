package web

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"

	"github.com/runnel-dev/runnel/internal/service"
)

// unimplemented is the kind of error for a path that exists, but not with the request's verb.
const unimplemented service.Kind = "UNIMPLEMENTED"

// statusClientClosedRequest is nginx's status for a request whose client has gone.
const statusClientClosedRequest = 499

var statusOfKind = map[service.Kind]int{
	service.InvalidArgument:    http.StatusBadRequest,
	service.OutOfRange:         http.StatusBadRequest,
	service.FailedPrecondition: http.StatusBadRequest,
	service.NotFound:           http.StatusNotFound,
	service.AlreadyExists:      http.StatusConflict,
	service.Aborted:            http.StatusConflict,
	service.Unauthenticated:    http.StatusUnauthorized,
	service.PermissionDenied:   http.StatusForbidden,
	service.ResourceExhausted:  http.StatusTooManyRequests,
	service.Unavailable:        http.StatusServiceUnavailable,
	service.Cancelled:          statusClientClosedRequest,
	service.DeadlineExceeded:   http.StatusGatewayTimeout,
	service.Internal:           http.StatusInternalServerError,
}

// statusError is the cause of an error for which HTTP has a more exact status than that of its kind.
type statusError int

func (e statusError) Error() string { return http.StatusText(int(e)) }

func withStatus(status int, failure *service.Error) *service.Error {
	failure.Cause = statusError(status)
	return failure
}

func statusOf(failure *service.Error) int {
	if status, ok := errors.AsType[statusError](failure); ok {
		return int(status)
	}
	return cmp.Or(statusOfKind[failure.Kind], http.StatusInternalServerError)
}

// invalid shortens the field and the message, because both can quote the request.
func invalid(field, format string, args ...any) error {
	field = fmt.Sprintf("%.100s", field)
	problem := fmt.Sprintf(format, args...)
	failure := service.Errorf(service.InvalidArgument, "INVALID_FIELD", "%s: %.500s", field, problem)
	failure.Field = field
	return failure
}

// badBody explains why a body could not be read or parsed.
func badBody(err error) error {
	if refusal, ok := errors.AsType[*service.Error](err); ok {
		return refusal
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		failure := service.Errorf(service.InvalidArgument, "LIMIT_EXCEEDED", "body: is larger than %d MiB", maxBody>>20)
		return withStatus(http.StatusRequestEntityTooLarge, failure)
	}
	return invalid("body", "%v", err)
}

// errorJSON returns an error as a client sees it.
func errorJSON(failure *service.Error) []byte {
	var body struct {
		Error struct {
			Code    service.Kind `json:"code"`
			Message string       `json:"message"`
			Reason  string       `json:"reason"`
			Field   string       `json:"field,omitempty"`
		} `json:"error"`
	}
	body.Error.Code = failure.Kind
	body.Error.Message = failure.Message
	body.Error.Reason = failure.Reason
	body.Error.Field = failure.Field
	data, _ := json.Marshal(body) // strings always encode
	return data
}

// writeError answers a request with an error.
func writeError(w http.ResponseWriter, failure *service.Error) {
	if failure.RetryAfter > 0 {
		seconds := int(math.Ceil(failure.RetryAfter.Seconds()))
		w.Header().Set("Retry-After", strconv.Itoa(seconds))
	}
	if failure.Kind == service.Unauthenticated {
		w.Header().Set("WWW-Authenticate", "Bearer")
		// A client can present a renewed certificate only on a new connection.
		w.Header().Set("Connection", "close")
	}
	writeJSON(w, statusOf(failure), errorJSON(failure))
}

// writeStreamError ends a stream of events with an error. The event is not named "error", because an
// EventSource uses that name itself for a lost connection.
func writeStreamError(w http.ResponseWriter, failure *service.Error) {
	allowWrite(w)
	_, _ = fmt.Fprintf(w, "event: stream_error\ndata: %s\n\n", errorJSON(failure)) // the client may have gone
}
