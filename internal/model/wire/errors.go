package wire

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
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

// Providers give the causes that matter no status of their own, so we go by codes and wording.
var (
	noQuota = regexp.MustCompile(`insufficient_quota|billing_hard_limit|billing_not_active|billing_error`)
	tooLong = regexp.MustCompile(`(?i)context[ _](length|window|size|limit)|(prompt|input) is too long|request_too_large|` +
		`input token count.*exceeds|maximum prompt length|maximum model length|reduce the length of the messages`)
	filtered = regexp.MustCompile(`content_filter|content_policy_violation|invalid_prompt`)
	tryAgain = regexp.MustCompile(`(?i)(?:try again|retry) in ((?:[0-9.]+(?:ms|s|m|h))+)`)
)

// namedStatus is the HTTP status that an error within a stream would have had before it.
var namedStatus = map[string]int{
	"invalid_request_error": http.StatusBadRequest,
	"authentication_error":  http.StatusUnauthorized,
	"permission_error":      http.StatusForbidden,
	"not_found_error":       http.StatusNotFound,
	"rate_limit_error":      http.StatusTooManyRequests,
	"rate_limit_exceeded":   http.StatusTooManyRequests,
}

// problem is what can be read from any provider's error body.
type problem struct {
	message string
	code    string
	kind    string
	delay   time.Duration
}

func readProblem(body []byte) problem {
	root := gjson.ParseBytes(body)
	if root.IsArray() {
		root = root.Get("0")
	}
	e := root
	if inner := root.Get("error"); inner.IsObject() {
		e = inner
	}
	p := problem{
		message: cmp.Or(e.Get("message").Str, e.Get("error").Str, e.Get("detail").Str, string(body)),
		code:    e.Get("code").String(),
		kind:    cmp.Or(e.Get("type").Str, e.Get("status").Str),
	}
	if upstream := e.Get("metadata.raw").Str; upstream != "" { // OpenRouter's own message says little
		p.message += ": " + upstream
	}
	delay := e.Get("details.#.retryDelay|0").Str
	if m := tryAgain.FindStringSubmatch(p.message); delay == "" && m != nil {
		delay = m[1]
	}
	d, _ := time.ParseDuration(delay)
	p.delay = min(max(d, 0), maxRetryAfter)
	return p
}

func (p problem) classify(status int) model.Failure {
	codes := p.code + " " + p.kind
	switch {
	case noQuota.MatchString(codes):
		return model.Rejected
	case status == http.StatusTooManyRequests && strings.HasPrefix(p.message, "Request too large"):
		return model.TooLong // larger than a whole minute's allowance, so waiting cannot help
	case status == http.StatusTooManyRequests:
		return model.RateLimited
	case status == http.StatusRequestEntityTooLarge || tooLong.MatchString(codes+" "+p.message):
		return model.TooLong
	case filtered.MatchString(codes):
		return model.Refused
	case strings.Contains(p.message, "input is not supported"): // llama.cpp, under HTTP 500
		return model.Rejected
	case p.blamesModel():
		return model.Transient
	case status == 0, status == http.StatusRequestTimeout, status == http.StatusConflict,
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented:
		return model.Transient
	}
	return model.Rejected
}

// blamesModel reports whether the model wrote a bad call, which it may not do next time.
func (p problem) blamesModel() bool { return p.code == "tool_use_failed" }

func holdsError(body []byte) bool {
	return len(body) > 0 && (gjson.GetBytes(body, "error").Type != gjson.Null || gjson.GetBytes(body, "0.error").IsObject())
}

// StreamError classifies an error that arrived under HTTP 200. One of no known kind is transient.
func StreamError(body []byte) error {
	p := readProblem(body)
	status, _ := strconv.Atoi(p.code)
	if status < 400 || status > 599 {
		status = cmp.Or(namedStatus[p.code], namedStatus[p.kind])
	}
	failure := p.classify(status)
	return &model.Error{Failure: failure, Unavailable: failure == model.Transient && !p.blamesModel(), Message: p.message, RetryAfter: p.delay}
}

func statusError(resp *http.Response, body []byte) error {
	if resp.StatusCode/100 == 3 {
		return Fail(model.Rejected, "HTTP %d: redirects are not followed; set the base URL to the final address", resp.StatusCode)
	}
	p := readProblem(body)
	e := &model.Error{
		Failure:    p.classify(resp.StatusCode),
		Message:    fmt.Sprintf("HTTP %d: %s", resp.StatusCode, cmp.Or(p.message, http.StatusText(resp.StatusCode))),
		RetryAfter: cmp.Or(retryAfter(resp.Header), p.delay),
	}
	switch advice := resp.Header.Get("X-Should-Retry"); {
	case advice == "true" && e.Failure == model.Rejected:
		e.Failure = model.Transient
	case advice == "false" && (e.Failure == model.Transient || e.Failure == model.RateLimited):
		e.Failure = model.Rejected
	}
	e.Unavailable = e.Failure == model.Transient && !p.blamesModel()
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

// Refused is the error for an answer that the model or a filter declined to give.
func Refused(why string) error { return Fail(model.Refused, "the model declined to answer: %s", why) }

// Stopped is the error for a turn that ended for a reason that we do not know as success.
func Stopped(reason string) error {
	return Fail(model.Rejected, "the turn stopped with reason %q", reason)
}
