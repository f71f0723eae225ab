package wire

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
)

const (
	maxErrorBody  = 64 << 10
	maxRetryAfter = 24 * time.Hour
)

// holdsError reports whether body is JSON with an error member, or a list that starts with such an object.
func holdsError(body []byte) bool {
	return len(body) > 0 &&
		(gjson.GetBytes(body, "error").Type != gjson.Null || gjson.GetBytes(body, "0.error").IsObject())
}

// StreamError classifies an error that arrived under HTTP 200. An error of an unknown kind is transient.
func StreamError(body []byte) error {
	p := readProblem(body)
	return p.classify(p.streamStatus())
}

// statusError classifies a reply whose status is not 200.
func statusError(resp *http.Response, body []byte) error {
	status := resp.StatusCode
	if status/100 == 3 {
		return Fail(model.Rejected, "HTTP %d: redirects are not followed; set the base URL to the final address",
			status)
	}
	effectiveStatus := status
	if strings.HasPrefix(resp.Header.Get("X-Amzn-Errortype"), "ServiceQuotaExceeded") {
		// Bedrock reports this rate limit as HTTP 400.
		effectiveStatus = http.StatusTooManyRequests
	}
	p := readProblem(body)
	p.delay = cmp.Or(retryAfter(resp.Header), p.delay)
	e := p.classify(effectiveStatus)
	e.Message = fmt.Sprintf("HTTP %d: %s", status, cmp.Or(e.Message, http.StatusText(status)))
	switch advice := resp.Header.Get("X-Should-Retry"); {
	case advice == "true" && e.Failure == model.Rejected && !e.NoQuota:
		e.Failure = model.Transient
	case advice == "false" && (e.Failure == model.Transient || e.Failure == model.RateLimited):
		e.Failure = model.Rejected
		e.Unavailable = false
	}
	return e
}

// retryAfter returns the wait that the headers ask for, or 0. They may give milliseconds, seconds or a date.
func retryAfter(h http.Header) time.Duration {
	seconds, err := strconv.ParseFloat(h.Get("Retry-After-Ms"), 64)
	seconds /= 1000
	if err != nil {
		seconds, err = strconv.ParseFloat(h.Get("Retry-After"), 64)
	}
	if err != nil {
		if date, err := http.ParseTime(h.Get("Retry-After")); err == nil {
			seconds = time.Until(date).Seconds()
		}
	}
	if seconds > 0 { // this is also false for NaN
		return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
	}
	return 0
}

// Cut is the error for a stream that closed before its end.
func Cut() error { return cutOff(Fail(model.Transient, "the stream ended before the turn did")) }

// Truncated is the error for an answer that reached the output limit.
func Truncated() error { return Fail(model.Truncated, "the answer was cut at the output token limit") }

// OutOfWindow is the error for an answer that the context window had no room for.
func OutOfWindow() error {
	return Fail(model.TooLong, "the answer ran into the end of the context window")
}

// Refused is the error for an answer that the model or a filter declined to give.
func Refused(why string) error { return Fail(model.Refused, "the model declined to answer: %s", why) }

// Stopped is the error for a turn that ended with a stop reason that the adapter does not know.
func Stopped(reason string) error {
	return Fail(model.Rejected, "the turn stopped with reason %q", reason)
}

// asError classifies any failure of a request. Those of the network become an outage, except for faults of TLS,
// which no retry would fix.
func asError(err error, watch *watchdog) *model.Error {
	if failed, ok := errors.AsType[*model.Error](err); ok {
		return failed
	}
	if watch.expired.Load() {
		return cutOff(Unavailable("nothing arrived for %s", watch.limit))
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return Fail(model.Rejected, "%v", err)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return Fail(model.Rejected, "the server does not speak HTTPS: %v", err)
	}
	return cutOff(Unavailable("the connection failed: %v", err))
}

// cutOff marks a failure of the stream itself, which is no refusal. [Client.Stream] takes the mark away again if no
// event had arrived.
func cutOff(failed *model.Error) *model.Error {
	failed.CutOff = true
	return failed
}

// Fail makes an error of the given kind.
func Fail(kind model.Failure, format string, args ...any) *model.Error {
	return &model.Error{Failure: kind, Message: fmt.Sprintf(format, args...)}
}

// Unavailable makes the error for a failure that an outage could have caused.
func Unavailable(format string, args ...any) *model.Error {
	failed := Fail(model.Transient, format, args...)
	failed.Unavailable = true
	return failed
}
