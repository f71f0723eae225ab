package wire

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/model"
)

// The HTTP status does not tell a refusal, a spent budget or a bad call from other errors, so these patterns
// recognize them by their codes and wording.
var (
	refusedCode = regexp.MustCompile(`(?i)content_filter|content_policy|invalid_prompt|(bio|cyber)_policy|` +
		`policy_?violation|data_?inspection_?failed`)
	// A gateway may put the provider's code anywhere in its own message. These codes are so specific that
	// the message can be searched for them.
	refusedAnywhere = regexp.MustCompile(`(?i)\b((misalignment|(image_)?content)_policy_violation|(bio|cyber)_policy|` +
		`ContentPolicyViolationError|ResponsibleAIPolicyViolation|data_inspection_failed)\b|` +
		`code\W{1,8}(content_filter|invalid_prompt)\b`)

	// Gemini's plain rate limit mentions "your current quota" and "billing", so those words are not matched.
	spendingCode = regexp.MustCompile(`insufficient_quota|billing_(hard_limit|not_active|error)|credit_balance|` +
		`spend_limit|usage_limit|exceeded_current_quota|budget_exceeded`)
	spendingWords = regexp.MustCompile(`(?i)spend(ing)?[ _](cap|limit)|API usage limits|credit balance|` +
		`credits are depleted|all available credits|insufficient (account )?(balance|credits|funds)`)
	dailyWords = regexp.MustCompile(`(?i)per[ _-]?day|daily (\w+ )?(quota|limit)`)
	// Gemini asks for a wait of under a minute even when the quota that it names lasts until midnight.
	dailyQuotaID = regexp.MustCompile(`[a-z]PerDay`)

	// These mean that the model wrote a call that the server cannot parse. Another attempt may well succeed.
	badCallWords = regexp.MustCompile(`(?i)tool_use_failed|output_parse_failed|json_validate_failed|` +
		`(error parsing|failed to parse) (tool call|input at pos)|model produced invalid content`)
	// Local servers answer HTTP 500 to a request that they can never serve.
	badRequestWords = regexp.MustCompile(`(?i)input is not supported|roles must alternate|unexpected role|` +
		`jinja exception|tool call ids? (was|should)|requires --jinja`)
	outageWords = regexp.MustCompile(`(?i)server_?(error|is)|api_error|overload|unavailable|internal|time[d _]*out|` +
		`capacity|upstream|gateway|connection|try again|retry`)
	rateWords = regexp.MustCompile(`(?i)rate[ _]?limit|too[ _]many[ _]requests|throttl|resource_exhausted`)

	badInput = regexp.MustCompile(`^invalid_|image|data_residency|_not_found`)
)

// longestQuotaWait is how long a run waits for a provider by default. A daily quota that refills within this
// time counts as an ordinary rate limit. Those of OpenAI and Groq refill gradually, and so often do.
const longestQuotaWait = 10 * time.Minute

// namedStatus gives the HTTP status that a type of error would have had, had it come before the stream began.
var namedStatus = map[string]int{
	"invalid_request_error": http.StatusBadRequest,
	"BadRequestError":       http.StatusBadRequest,
	"authentication_error":  http.StatusUnauthorized,
	"permission_error":      http.StatusForbidden,
	"not_found_error":       http.StatusNotFound,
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
	if status == 0 && rateWords.MatchString(p.wording) {
		return http.StatusTooManyRequests
	}
	return status
}

// classify decides what kind of failure the problem is. A status of 0 means that the status is not known.
func (p problem) classify(status int) *model.Error {
	codes := p.code + " " + p.kind + " " + p.detail
	all := codes + " " + p.wording
	limited := status == http.StatusTooManyRequests ||
		throttlesTokens(all) && status != http.StatusRequestEntityTooLarge
	daily := (limited || status == 0) && dailyWords.MatchString(all)
	refillsSoon := p.delay > 0 && p.delay <= longestQuotaWait && !dailyQuotaID.MatchString(all)
	e := &model.Error{Failure: model.Rejected, Message: p.message, RetryAfter: p.delay}
	switch {
	case badCallWords.MatchString(codes): // this comes first, since the rest of such an error quotes the model
		e.Failure = model.Transient
		e.RetryAfter = 0
	case refusedCode.MatchString(codes), refusedAnywhere.MatchString(all):
		e.Failure = model.Refused
	case status == http.StatusPaymentRequired, spendingCode.MatchString(codes), spendingWords.MatchString(p.wording):
		e.NoQuota = true
		e.Message = "the account has reached its spending cap or has no credit: " + p.message
	case certainlyOverflows(all): // whatever else it advises, no wait makes the input fit
		e.Failure = model.TooLong
		e.Window = p.contextWindow()
	case daily && !refillsSoon:
		e.NoQuota = true
		e.Message = "the account has used up a daily quota: " + p.message
	// "Request too large" means that one request exceeds the tokens allowed in a minute, so no wait would help.
	case daily, limited && !strings.Contains(p.wording, "Request too large"):
		e.Failure = model.RateLimited
	case limited, status == http.StatusRequestEntityTooLarge, overflows(all, status):
		e.Failure = model.TooLong
		e.Window = p.contextWindow()
	// Bedrock answers HTTP 424 to a fault of the model.
	case badCallWords.MatchString(p.message), status == http.StatusFailedDependency:
		e.Failure = model.Transient
	case badRequestWords.MatchString(p.wording):
		// It stays rejected, whatever the status.
	case status == 0:
		e.Failure = model.Transient
		e.Unavailable = outageWords.MatchString(all)
	case status == http.StatusRequestTimeout, status == http.StatusConflict,
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented:
		e.Failure = model.Transient
		e.Unavailable = true
	}
	return e
}

// contextWindow returns the window that an overflow states, or 0.
func (p problem) contextWindow() int { return cmp.Or(max(p.window, 0), statedWindow(p.wording)) }
