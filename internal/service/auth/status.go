package auth

import (
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// statusError is a refusal that the caller gets with another code than UNAUTHENTICATED.
type statusError struct {
	code            codes.Code
	reason, message string
}

func (e *statusError) Error() string { return e.message }

func (e *statusError) GRPCStatus() *status.Status {
	info := &errdetails.ErrorInfo{Reason: e.reason, Domain: "runnel.dev"}
	detailed, _ := status.New(e.code, e.message).WithDetails(info) // it fails only for OK
	return detailed
}
