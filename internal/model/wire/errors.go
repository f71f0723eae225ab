package wire

import (
	"cmp"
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

func holdsError(body []byte) bool {
	return len(body) > 0 &&
		(gjson.GetBytes(body, "error").Type != gjson.Null || gjson.GetBytes(body, "0.error").IsObject())
}

// StreamError classifies an error that arrived under HTTP 200. One of no known kind is transient.
func StreamError(body []byte) error {
	p := readProblem(body)
	return p.classify(p.streamStatus())
}

func statusError(resp *http.Response, body []byte) error {
	status := resp.StatusCode
	if status/100 == 3 {
		return Fail(model.Rejected, "HTTP %d: redirects are not followed; set the base URL to the final address",
			status)
	}
	meant := status
	if strings.HasPrefix(resp.Header.Get("X-Amzn-Errortype"), "ServiceQuotaExceeded") { // a 400 that a wait mends
		meant = http.StatusTooManyRequests
	}
	p := readProblem(body)
	p.delay = cmp.Or(retryAfter(resp.Header), p.delay)
	e := p.classify(meant)
	e.Message = fmt.Sprintf("HTTP %d: %s", status, cmp.Or(e.Message, http.StatusText(status)))
	switch advice := resp.Header.Get("X-Should-Retry"); {
	case advice == "true" && e.Failure == model.Rejected && !e.NoQuota:
		e.Failure = model.Transient
	case advice == "false" && (e.Failure == model.Transient || e.Failure == model.RateLimited):
		e.Failure, e.Unavailable = model.Rejected, false
	}
	return e
}

func retryAfter(h http.Header) time.Duration {
	seconds, err := strconv.ParseFloat(h.Get("Retry-After-Ms"), 64)
	seconds /= 1000
	if err != nil {
		seconds, err = strconv.ParseFloat(h.Get("Retry-After"), 64)
	}
	if date, dateErr := http.ParseTime(h.Get("Retry-After")); err != nil && dateErr == nil {
		seconds = time.Until(date).Seconds()
	}
	if seconds > 0 { // which NaN is not
		return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
	}
	return 0
}

// Cut is the error for a stream that closed before its end.
func Cut() error { return Fail(model.Transient, "the stream ended before the turn did") }

// Truncated is the error for an answer that reached the output limit.
func Truncated() error { return Fail(model.Truncated, "the answer was cut at the output token limit") }

// OutOfWindow is the error for an answer that the context window had no room for.
func OutOfWindow() error {
	return Fail(model.TooLong, "the answer ran into the end of the context window")
}

// Refused is the error for an answer that the model or a filter declined to give.
func Refused(why string) error { return Fail(model.Refused, "the model declined to answer: %s", why) }

// Stopped is the error for a turn that ended for a reason that we do not know as success.
func Stopped(reason string) error {
	return Fail(model.Rejected, "the turn stopped with reason %q", reason)
}
