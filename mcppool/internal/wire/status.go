package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// StatusError is an HTTP reply that is not a success.
type StatusError struct {
	Code int
	// RetryAfter is the pause that the server asked for, or 0.
	RetryAfter time.Duration
	body       []byte
	wantsToken bool   // the reply is a 401 with a WWW-Authenticate header
	advice     string // what to do about a rejected token, if the source of tokens knows
}

func (e *StatusError) Error() string {
	if e.advice != "" {
		return fmt.Sprintf("%s (%s)", e.advice, e.reply())
	}
	return e.reply()
}

func (e *StatusError) reply() string {
	text := fmt.Sprintf("HTTP %d %s", e.Code, http.StatusText(e.Code))
	if e.Code < http.StatusBadRequest {
		return text + ": a redirect to another origin or method is not followed"
	}
	// The body is cut between words, because half of a secret that it echoes would not be recognised and redacted.
	const limit = 300
	excerpt := ""
	for word := range strings.FieldsSeq(strings.ToValidUTF8(string(e.body), "\uFFFD")) {
		if len(excerpt)+len(word) > limit {
			excerpt += " ..."
			break
		}
		excerpt += " " + word
	}
	if excerpt == "" {
		return text
	}
	return text + ":" + excerpt
}

// Temporary reports whether the status is that of a server, or its gateway, that cannot serve just now.
func (e *StatusError) Temporary() bool {
	// Cloudflare uses these codes when it cannot reach the server behind it.
	const firstCloudflare, lastCloudflare = 520, 530
	switch e.Code {
	case http.StatusRequestTimeout, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return e.Code >= firstCloudflare && e.Code <= lastCloudflare
}

func (e *StatusError) blamesHeaders() bool {
	return e.Code == http.StatusBadRequest && gjson.GetBytes(e.body, "error.code").Int() == mcp.HEADER_MISMATCH
}

// endsSession reports whether the server no longer knows the session. The protocol has 404 for that, but some
// servers answer 400 or 401 and say so in the body.
func (e *StatusError) endsSession() bool {
	if e.Code != http.StatusBadRequest && e.Code != http.StatusUnauthorized {
		return e.Code == http.StatusNotFound || e.Code == http.StatusGone
	}
	body := bytes.ToLower(e.body)
	return bytes.Contains(body, []byte("session")) || bytes.Contains(body, []byte("not initialized"))
}

// Answered reports whether a request's error shows the server to be alive and listening.
func Answered(err error) bool {
	_, answered := errors.AsType[*RPCError](err)
	status, refused := errors.AsType[*StatusError](err)
	return answered || refused && status.Code == http.StatusTooManyRequests
}

// readRefusal reads a reply's body and leaves a copy in its place.
func readRefusal(response *http.Response) *StatusError {
	// The status is reported even without the body.
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBodyBytes))
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(body))
	// A Retry-After that is not a number of seconds counts as none.
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	return &StatusError{
		Code:       response.StatusCode,
		RetryAfter: time.Duration(seconds) * time.Second,
		body:       rawjson.Repair(body),
	}
}
