package wire

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
)

// Providers give the causes that matter no status of their own, so we go by codes and wording.
var (
	refusedCode = regexp.MustCompile(`(?i)content_filter|content_policy|invalid_prompt|(bio|cyber)_policy|` +
		`policy_?violation|data_?inspection_?failed`)
	// A gateway may put the provider's code anywhere in its own error. These mean nothing else, wherever they stand.
	refusedAnywhere = regexp.MustCompile(`(?i)\b((misalignment|(image_)?content)_policy_violation|(bio|cyber)_policy|` +
		`ContentPolicyViolationError|ResponsibleAIPolicyViolation|data_inspection_failed)\b|` +
		`code\W{1,8}(content_filter|invalid_prompt)\b`)

	// Gemini's plain rate limit speaks of "your current quota" and "billing", so those words say nothing.
	spendingCode = regexp.MustCompile(`insufficient_quota|billing_(hard_limit|not_active|error)|credit_balance|` +
		`spend_limit|usage_limit|exceeded_current_quota|budget_exceeded`)
	spendingWords = regexp.MustCompile(`(?i)spend(ing)?[ _](cap|limit)|API usage limits|credit balance|` +
		`credits are depleted|all available credits|insufficient (account )?(balance|credits|funds)`)
	dailyWords = regexp.MustCompile(`(?i)per[ _-]?day|daily (\w+ )?(quota|limit)`)
	// Gemini asks for a wait of under a minute even when the quota that it names lasts until midnight.
	dailyQuotaID = regexp.MustCompile(`[a-z]PerDay`)

	// The model wrote a call that the server cannot parse, which it may not do next time.
	badCallWords = regexp.MustCompile(`(?i)tool_use_failed|output_parse_failed|json_validate_failed|` +
		`(error parsing|failed to parse) (tool call|input at pos)|model produced invalid content`)
	// Local servers answer HTTP 500 to a request that they can never serve.
	badRequestWords = regexp.MustCompile(`(?i)input is not supported|roles must alternate|unexpected role|` +
		`jinja exception|tool call ids? (was|should)|requires --jinja`)
	outageWords = regexp.MustCompile(`(?i)server_?(error|is)|api_error|overload|unavailable|internal|time[d _]*out|` +
		`capacity|upstream|gateway|connection|try again|retry`)
	rateWords = regexp.MustCompile(`(?i)rate[ _]?limit|too[ _]many[ _]requests|throttl|resource_exhausted`)

	tryAgainIn = regexp.MustCompile(`(?i)(?:try again|retry) (?:in|after) ((?:[0-9.]+ ?(?:ms|s|m|h))+)`)
	badInput   = regexp.MustCompile(`^invalid_|image|data_residency|_not_found`)
)

// longestQuotaWait is how long a run of the service waits by default. A daily quota that refills by then, as
// OpenAI's and Groq's do bit by bit, is a rate limit like any other.
const longestQuotaWait = 10 * time.Minute

// namedStatus is the HTTP status that an error within a stream would have had before it.
var namedStatus = map[string]int{
	"invalid_request_error": http.StatusBadRequest,
	"BadRequestError":       http.StatusBadRequest,
	"authentication_error":  http.StatusUnauthorized,
	"permission_error":      http.StatusForbidden,
	"not_found_error":       http.StatusNotFound,
}

// problem is what can be read from any provider's error body.
type problem struct {
	message string
	code    string
	kind    string
	detail  string // Anthropic's finer code, the names of Gemini's exceeded quotas, and a quoted error's codes
	window  int    // llama.cpp gives it as a number
	delay   time.Duration
	refused bool // the body names a safety stop
}

// readProblem reads an error together with the provider's own, which a gateway quotes in its message.
func readProblem(body []byte) problem {
	p := readOuterProblem(body)
	if _, rest, _ := strings.Cut(p.message, "{"); holdsError([]byte("{" + rest)) {
		quoted := readOuterProblem([]byte("{" + rest))
		p.detail += " " + quoted.code + " " + quoted.kind + " " + quoted.detail
		p.window, p.delay = cmp.Or(p.window, quoted.window), cmp.Or(p.delay, quoted.delay)
	}
	p.refused = refusedAnywhere.Match(body) || refusedAnywhere.MatchString(p.message)
	return p
}

func readOuterProblem(body []byte) problem {
	root := gjson.ParseBytes(body)
	if root.IsArray() {
		root = root.Get("0")
	}
	e := root
	if inner := root.Get("error"); inner.IsObject() {
		e = inner
	}
	p := problem{
		message: cmp.Or(e.Get("message").Str, e.Get("Message").Str, e.Get("error").Str, e.Get("detail").Str,
			string(body)),
		code:   e.Get("code").String(),
		kind:   cmp.Or(e.Get("type").Str, e.Get("status").Str),
		detail: cmp.Or(e.Get("details.error_code").Str, e.Get("details.#.violations.#.quotaId").Raw),
		window: int(e.Get("n_ctx").Int()),
	}
	if upstream := e.Get("metadata.raw").String(); upstream != "" { // OpenRouter's own message says little
		p.message += ": " + upstream
	}
	if param := e.Get("param").Str; !strings.Contains(p.message, param) {
		p.message += " (" + param + ")"
	}
	delay := e.Get("details.#.retryDelay|0").Str
	if m := tryAgainIn.FindStringSubmatch(p.message); delay == "" && m != nil {
		delay = strings.ReplaceAll(m[1], " ", "")
	}
	d, _ := time.ParseDuration(delay) // what is no duration asks for no wait
	p.delay = min(max(d, 0), maxRetryAfter)
	return p
}

// streamStatus returns the HTTP status that an error under HTTP 200 stands for, or 0.
func (p problem) streamStatus() int {
	status, _ := strconv.Atoi(p.code) // most codes are words
	switch {
	case status >= 400 && status <= 599:
		return status
	case rateWords.MatchString(p.code + " " + p.kind):
		return http.StatusTooManyRequests
	case badInput.MatchString(p.code):
		return http.StatusBadRequest
	}
	status = cmp.Or(namedStatus[p.code], namedStatus[p.kind])
	if status == 0 && rateWords.MatchString(p.message) {
		return http.StatusTooManyRequests
	}
	return status
}

// classify makes the error. A status of 0 is unknown.
func (p problem) classify(status int) *model.Error {
	codes := p.code + " " + p.kind + " " + p.detail
	all := codes + " " + p.message
	limited := status == http.StatusTooManyRequests ||
		throttlesTokens(all) && status != http.StatusRequestEntityTooLarge
	daily := (limited || status == 0) && dailyWords.MatchString(all)
	refillsSoon := p.delay > 0 && p.delay <= longestQuotaWait && !dailyQuotaID.MatchString(all)
	e := &model.Error{Failure: model.Rejected, Message: p.message, RetryAfter: p.delay}
	switch {
	case p.refused, refusedCode.MatchString(codes):
		e.Failure = model.Refused
	case status == http.StatusPaymentRequired, spendingCode.MatchString(codes), spendingWords.MatchString(p.message):
		e.NoQuota, e.Message = true, "the account has reached its spending cap or has no credit: "+p.message
	case daily && !refillsSoon:
		e.NoQuota, e.Message = true, "the account has used up a daily quota: "+p.message
	// No wait helps a request that has more than a minute's tokens.
	case daily, limited && !strings.Contains(p.message, "Request too large"):
		e.Failure = model.RateLimited
	case limited, status == http.StatusRequestEntityTooLarge, overflows(all, status):
		e.Failure, e.Window = model.TooLong, cmp.Or(max(p.window, 0), statedWindow(p.message))
	case badCallWords.MatchString(all), status == http.StatusFailedDependency: // Bedrock's status for a model's fault
		e.Failure = model.Transient
	case badRequestWords.MatchString(p.message):
	case status == 0:
		e.Failure, e.Unavailable = model.Transient, outageWords.MatchString(all)
	case status == http.StatusRequestTimeout, status == http.StatusConflict,
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented:
		e.Failure, e.Unavailable = model.Transient, true
	}
	return e
}
