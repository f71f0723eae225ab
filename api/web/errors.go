package web

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	rpccode "google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// failure is an error as a client sees it.
type failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Reason  string `json:"reason"`
	Field   string `json:"field,omitempty"`

	status     int
	retryAfter int // seconds
}

func (f *failure) Error() string { return f.Message }

func refuse(code codes.Code, reason, format string, args ...any) *failure {
	name := rpccode.Code(code).String()
	return &failure{
		Code:    name,
		Message: fmt.Sprintf(format, args...),
		Reason:  cmp.Or(reason, name),
		status:  runtime.HTTPStatusFromCode(code),
	}
}

// as gives a failure a more exact HTTP status than its code has.
func (f *failure) as(status int) *failure {
	f.status = status
	return f
}

func invalid(field, format string, args ...any) error {
	f := refuse(codes.InvalidArgument, "INVALID_FIELD", "%.100s: %.500s", field, fmt.Sprintf(format, args...))
	f.Field = fmt.Sprintf("%.100s", field)
	return f
}

// badBody explains why a body could not be read or parsed.
func badBody(err error) error {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return refuse(codes.InvalidArgument, "LIMIT_EXCEEDED", "body: is larger than %d MiB", maxBody>>20).
			as(http.StatusRequestEntityTooLarge)
	}
	return invalid("body", "%v", err)
}

func toFailure(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	s := status.Convert(err)
	f := refuse(s.Code(), "", "%s", s.Message())
	for _, detail := range s.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			f.Reason = detail.GetReason()
		case *errdetails.BadRequest:
			for _, violation := range detail.GetFieldViolations() {
				f.Field = violation.GetField()
			}
		case *errdetails.RetryInfo:
			f.retryAfter = int(math.Ceil(detail.GetRetryDelay().AsDuration().Seconds()))
		}
	}
	return f
}

func (f *failure) json() []byte {
	data, _ := json.Marshal(map[string]*failure{"error": f}) // it holds only strings
	return data
}

// fail answers a request with an error.
func fail(w http.ResponseWriter, err error) {
	f := toFailure(err)
	if f.retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(f.retryAfter))
	}
	if f.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.Header().Set("Connection", "close") // a client can present a renewed certificate only on a new one
	}
	writeJSON(w, f.status, f.json())
}

func writeJSON(w http.ResponseWriter, status int, data []byte) {
	allowWrite(w)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // nobody is left to tell
}
