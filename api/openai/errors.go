package openai

import (
	"errors"
	"net/http"
	"strings"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// apiError is an error in OpenAI's terms.
type apiError struct {
	kind, code, param, message string
	// sequence is that of the last event which a stream of a response has sent. An error has none of its own, so a
	// client that resumes after it misses nothing.
	sequence int
}

// sentUpTo is the cause of an error that has cut off the stream of a response.
type sentUpTo int //nolint:errname // it only carries a number to the door's Refuse

func (sentUpTo) Error() string { return "the stream was cut off" }

// params has the names, in Responses and in Chat Completions, of the service's fields.
var params = map[string][2]string{
	"agent":              {"model", "model"},
	"caller_tools":       {"tools", "tools"},
	"output_schema_json": {"text.format", "response_format"},
	"input":              {"input", "messages"},
	"history":            {"input", "messages"},
	"attachments":        {"input", "messages"},
	"call_id":            {"input", "messages"},
	"result":             {"input", "messages"},
	"answer":             {"input", "messages"},
	"deny":               {"input", "messages"},
	"instructions":       {"instructions", "messages"},
	"request_id":         {idempotencyHeader, idempotencyHeader},
}

// codes has OpenAI's own codes, for the reasons that have one. Any other reason is its own code, in lower case.
var codes = map[string]string{
	"AGENT_NOT_FOUND":  "model_not_found",
	"UNAUTHENTICATED":  "invalid_api_key",
	"CONTEXT_TOO_LONG": "context_length_exceeded",
}

func codeOf(reason string) string {
	if code, ok := codes[reason]; ok {
		return code
	}
	return strings.ToLower(reason)
}

func isChat(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, pathPrefix+"chat/") }

func showError(r *http.Request, failure *service.Error) apiError {
	shown := apiError{code: codeOf(failure.Reason), param: failure.Field, message: failure.Message}
	switch status := httpcall.StatusOf(failure); {
	case status == http.StatusTooManyRequests:
		shown.kind = "rate_limit_error"
	case status >= http.StatusInternalServerError:
		shown.kind = "server_error"
	default:
		shown.kind = "invalid_request_error"
	}
	if sequence, ok := errors.AsType[sentUpTo](failure); ok {
		shown.sequence = int(sequence)
	}
	root := failure.Field
	if end := strings.IndexAny(root, ".["); end >= 0 {
		root = root[:end]
	}
	// The door's own errors already have the request's path, which can begin with "input".
	if names, ok := params[root]; ok && !strings.HasPrefix(failure.Field, "input[") {
		shown.param = names[0]
		if isChat(r) {
			shown.param = names[1]
		}
		shown.message = shown.param + strings.TrimPrefix(failure.Message, failure.Field)
	}
	return shown
}

func (e apiError) write(b *rawjson.Builder) *rawjson.Builder {
	b.Next(`"error":{"type":`).String(e.kind).Raw(`,"code":`).String(e.code).Raw(`,"message":`).String(e.message)
	return textOrNull(b.Raw(`,"param":`), e.param).Raw("}")
}

func (e apiError) body() []byte { return e.write(new(rawjson.Builder).Raw("{")).Raw("}").Bytes() }

// event returns the error as a stream's last event. No [DONE] follows, since a client may take that for success.
func (e apiError) event(r *http.Request) []byte {
	b := new(rawjson.Builder)
	if isChat(r) {
		return e.write(b.Raw("data: {")).Raw("}\n\n").Bytes()
	}
	b.Raw("event: error\n").Raw(`data: {"type":"error","sequence_number":`).Int(e.sequence)
	return e.write(b).Raw("}\n\n").Bytes()
}

func textOrNull(b *rawjson.Builder, text string) *rawjson.Builder {
	if text == "" {
		return b.Raw("null")
	}
	return b.String(text)
}

// errFinal is among the causes of an error after which the SDKs must not try again, whatever its status is.
var errFinal = errors.New("the request must not be retried")

func hasReason(err error, reason string) bool { return service.ErrorIn(err).Reason == reason }

// reasonOf returns why a run has ended without an answer, as the reason of an error.
func reasonOf(end *runnelv1.RunFinished) string {
	return strings.TrimPrefix(end.GetEndReason().String(), "END_REASON_")
}

func refuse(kind service.Kind, reason, field, format string, args ...any) *service.Error {
	failure := service.Errorf(kind, reason, field+": "+format, args...)
	failure.Field = field
	return failure
}

// unsupported refuses a field that would change the result, and that Runnel cannot honour.
func unsupported(field, why string) error {
	return refuse(service.InvalidArgument, "UNSUPPORTED_PARAMETER", field, "%s", why)
}
