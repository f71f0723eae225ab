package mcp

import (
	"fmt"
	"strconv"

	mcpgo "github.com/mark3labs/mcp-go/mcp"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/service"
)

// protocolError is the error of a JSON-RPC response.
type protocolError struct {
	code    int
	message string
	data    rawjson.Object // may be nil
}

func protocolErrorf(code int, format string, args ...any) *protocolError {
	return &protocolError{code: code, message: fmt.Sprintf(format, args...)}
}

func (e *protocolError) Error() string { return e.message }

func (e *protocolError) encode(id string) []byte {
	details := rawjson.Object{}.Raw("code", strconv.AppendInt(nil, int64(e.code), 10)).String("message", e.message)
	if e.data != nil {
		details = details.Raw("data", e.data.Close())
	}
	return envelope().Raw("id", []byte(id)).Raw("error", details.Close()).Close()
}

// refusalOf returns an error of the service in the protocol's shape. JSON-RPC has no code for most kinds, and MCP
// reserves the codes for servers' errors, so those kinds get the number of their HTTP status.
func refusalOf(failure *service.Error) *protocolError {
	code := httpcall.StatusOf(failure)
	switch failure.Kind {
	case service.InvalidArgument:
		code = mcpgo.INVALID_REQUEST
	case service.Internal:
		code = mcpgo.INTERNAL_ERROR
	}
	data := rawjson.Object{}.String("reason", failure.Reason)
	return &protocolError{code: code, message: failure.Message, data: data}
}

// isMistake reports whether other arguments could avoid an error. MCP wants such an error as the tool's result,
// because clients show only results to their model.
func isMistake(err error) bool {
	switch failure := service.ErrorIn(err); failure.Kind {
	case service.InvalidArgument, service.NotFound, service.AlreadyExists, service.Aborted, service.FailedPrecondition:
		return true
	default:
		return failure.Reason == "SESSION_OF_OTHER_USER"
	}
}

// deniesAccess reports whether an error is the credential's fault.
func deniesAccess(err error) bool {
	kind := service.ErrorIn(err).Kind
	return kind == service.Unauthenticated || kind == service.PermissionDenied
}

// leavesInDoubt reports whether a write may have been stored in spite of its error.
func leavesInDoubt(err error) bool {
	return !isMistake(err) && !deniesAccess(err) && service.ErrorIn(err).Kind != service.ResourceExhausted
}
