package api

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/queue"
)

// refusal is an error that is ready for a client.
type refusal struct {
	code    codes.Code
	reason  string // for ErrorInfo
	message string
	field   string
	retry   time.Duration
}

func (r *refusal) Error() string { return r.message }

func refuse(code codes.Code, reason, format string, args ...any) *refusal {
	return &refusal{code: code, reason: reason, message: fmt.Sprintf(format, args...)}
}

// about names the request's field that is at fault.
func (r *refusal) about(field string) *refusal {
	r.field, r.message = field, field+": "+r.message
	return r
}

func invalid(field, format string, args ...any) error {
	return refuse(codes.InvalidArgument, "INVALID_FIELD", format, args...).about(field)
}

func tooLarge(field, format string, args ...any) error {
	return refuse(codes.InvalidArgument, "LIMIT_EXCEEDED", format, args...).about(field)
}

// missing names what was not found, if that is the error.
func missing(err error, field, kind, id string) error {
	if errors.Is(err, queue.ErrNotFound) {
		return refuse(codes.NotFound, "NOT_FOUND", "there is no %s %q", kind, agent.Cut(id, 100)).about(field)
	}
	return err
}

// notEnded names what stands in the way of a deletion, if that is the error.
func notEnded(err error, field, what string) error {
	if errors.Is(err, queue.ErrActive) {
		return refuse(codes.FailedPrecondition, "NOT_ENDED", "%s has not ended; cancel it first", what).about(field)
	}
	return err
}

// deleted is the reply to deleting what has just been found. If it is missing now, that may be
// because the deletion was sent again after a lost reply.
func deleted(err error) (*emptypb.Empty, error) {
	if err != nil && !errors.Is(err, queue.ErrNotFound) {
		return nil, err
	}
	return new(emptypb.Empty), nil
}

var (
	errStopping = &refusal{
		code:    codes.Unavailable,
		reason:  "STOPPING",
		message: "this frontend is stopping; runs go on, so resume from the last sequence",
		retry:   100 * time.Millisecond,
	}
	errTooManyStreams = &refusal{
		code:    codes.ResourceExhausted,
		reason:  "TOO_MANY_STREAMS",
		message: "the tenant has too many open streams on this frontend",
		retry:   time.Second,
	}
)

// known gives the status of each error from below.
var known = []struct {
	err error
	refusal
}{
	{
		queue.ErrUnavailable,
		refusal{code: codes.Unavailable, reason: "STORE_UNAVAILABLE", retry: 500 * time.Millisecond},
	},
	{queue.ErrFull, refusal{code: codes.ResourceExhausted, reason: "STORE_FULL"}},
	{queue.ErrQueueFull, refusal{code: codes.ResourceExhausted, reason: "QUEUE_FULL", retry: time.Second}},
	{queue.ErrNotFound, refusal{code: codes.NotFound, reason: "NOT_FOUND"}},
	{queue.ErrConflict, refusal{code: codes.AlreadyExists, reason: "REQUEST_ID_REUSED", field: "request_id"}},
	{queue.ErrBusy, refusal{code: codes.Aborted, reason: "SESSION_BUSY", field: "session_id"}},
	{queue.ErrOtherUser, refusal{code: codes.PermissionDenied, reason: "SESSION_OF_OTHER_USER", field: "session_id"}},
	{queue.ErrEnded, refusal{code: codes.FailedPrecondition, reason: "RUN_ENDED"}},
	{queue.ErrActive, refusal{code: codes.FailedPrecondition, reason: "NOT_ENDED"}},
	{queue.ErrInBatch, refusal{code: codes.FailedPrecondition, reason: "RUN_IN_BATCH"}},
	{queue.ErrRetried, refusal{code: codes.FailedPrecondition, reason: "ALREADY_RETRIED", field: "run_id"}},
	{queue.ErrPastEnd, refusal{code: codes.OutOfRange, reason: "PAST_END", field: "after_sequence"}},
	{queue.ErrGap, refusal{code: codes.OutOfRange, reason: "PAST_END", field: "first_index"}},
	{queue.ErrDuplicate, refusal{code: codes.InvalidArgument, reason: "INVALID_FIELD", field: "custom_id"}},
	{agent.ErrNotPending, refusal{code: codes.FailedPrecondition, reason: "CALL_NOT_PENDING", field: "call_id"}},
	{agent.ErrAnswered, refusal{code: codes.FailedPrecondition, reason: "CALL_ALREADY_ANSWERED", field: "call_id"}},
	{agent.ErrWrongKind, refusal{code: codes.InvalidArgument, reason: "INVALID_FIELD", field: "answer"}},
	{context.Canceled, refusal{code: codes.Canceled, reason: "CANCELLED"}},
	{context.DeadlineExceeded, refusal{code: codes.DeadlineExceeded, reason: "DEADLINE_EXCEEDED"}},
}

func isStatus(err error) bool {
	_, ok := status.FromError(err)
	return ok && err != nil
}

// status is the one place where an error becomes a status.
func (s *Server) status(ctx context.Context, method string, err error) error {
	if err == nil || isStatus(err) {
		return err
	}
	r, ok := errors.AsType[*refusal](err)
	for i := 0; !ok && i < len(known); i++ {
		ok = errors.Is(err, known[i].err)
		if ok {
			r = new(known[i].refusal)
			r.message = err.Error()
			if r.code == codes.Unavailable {
				r.message = queue.ErrUnavailable.Error() // the cause names hosts, and the log has it
			} else if r.field != "" {
				r = r.about(r.field)
			}
		}
	}
	if !ok {
		s.opts.Logger.ErrorContext(ctx, "a call failed", "method", method, "error", err)
		r = refuse(codes.Internal, "INTERNAL", "internal error; the frontend's log has the details")
	}

	message := s.opts.Redactor.String(agent.Cut(r.message, 2<<10))
	details := []protoadapt.MessageV1{&errdetails.ErrorInfo{Reason: r.reason, Domain: "runnel.dev"}}
	if r.field != "" {
		details = append(details, &errdetails.BadRequest{FieldViolations: []*errdetails.BadRequest_FieldViolation{{
			Field:       r.field,
			Description: message,
		}}})
	}
	if r.retry > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(r.retry)})
	}
	detailed, err := status.New(r.code, message).WithDetails(details...)
	if err != nil {
		return status.Error(r.code, message)
	}
	return detailed.Err()
}
