package providers_test

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
)

func errorSaying(message string) string {
	quoted, _ := json.Marshal(message)
	return `{"error":{"message":` + string(quoted) + `}}`
}

func httpFailure(t *testing.T, status int, body string, want model.Failure, headers ...string) model.Error {
	t.Helper()
	return failure(t, serve(t, providers.Config{}, replying(status, body, headers...)), want)
}

func failedResponse(code string) *canned {
	return events(`{"type":"response.failed","response":{"error":{"code":"` + code + `","message":"m"}}}`)
}

func TestASafetyStopIsARefusal(t *testing.T) {
	t.Parallel()
	for _, code := range []string{
		"misalignment_policy_violation", "bio_policy", "cyber_policy", "image_content_policy_violation",
	} {
		body := `{"error":{"type":"invalid_request_error","code":"` + code + `","message":"Mind the context window."}}`
		httpFailure(t, http.StatusForbidden, body, model.Refused, "X-Should-Retry", "true")
		failure(t, failedResponse(code).provider("openai-responses", ""), model.Refused)
		failure(t, events(body).provider("openai-chat", ""), model.Refused)
	}
}

func TestABadInputInAStreamIsNotRetried(t *testing.T) {
	t.Parallel()
	for _, code := range []string{
		"invalid_image", "invalid_base64_image", "image_too_large", "image_parse_error", "empty_image_file",
		"unsupported_image_media_type", "data_residency_mismatch",
	} {
		failure(t, failedResponse(code).provider("openai-responses", ""), model.Rejected)
	}
}

func TestARateLimitUnderHTTP200(t *testing.T) {
	t.Parallel()
	const (
		failed = `{"type":"response.failed","response":{"error":null}}`
		reason = `{"type":"error","error":{"type":"too_many_requests","code":"too_many_requests","message":"Slow."}}`
	)
	for _, stream := range []*canned{events(failed, reason), events(reason), failedResponse("too_many_requests")} {
		handler := replying(http.StatusOK, stream.stream, "Content-Type", "text/event-stream", "Retry-After", "20")
		got := failure(t, serve(t, providers.Config{Type: "openai-responses"}, handler), model.RateLimited)
		require.Equal(t, 20*time.Second, got.RetryAfter)
	}
	worded := events(errorSaying("You have exceeded the token rate limit. Please retry after 7 seconds."))
	require.Equal(t, 7*time.Second, failure(t, worded.provider("openai-chat", ""), model.RateLimited).RetryAfter)
	require.Contains(t, failure(t, events(failed).provider("openai-responses", ""), model.Transient).Message,
		"no reason")
}

func TestASpendingCapOrDailyQuotaIsNamed(t *testing.T) {
	t.Parallel()
	geminiQuota := func(period string) string {
		return `{"error":{"code":429,"status":"RESOURCE_EXHAUSTED","message":"You exceeded your current quota, ` +
			`please ` +
			`check your plan and billing details. Please retry in 58s.","details":[{"links":[]},` +
			`{"violations":[{"quotaId":"GenerateRequestsPer` + period + `PerProjectPerModel"}]}]}}`
	}
	const spending, daily = "spending cap or has no credit", "daily quota"
	for body, want := range map[string]string{
		`{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`: spending,
		`{"error":{"code":"credit_balance_exhausted","message":"m"}}`:                                   spending,
		`{"error":{"code":"project_spend_limit_exceeded","message":"m"}}`:                               spending,
		`{"error":{"code":"organization_usage_limit_exceeded","message":"m"}}`:                          spending,
		errorSaying("Your project has exceeded its monthly spending cap."):                              spending,
		errorSaying("Your prepayment credits are depleted."):                                            spending,
		geminiQuota("Day"): daily,
		errorSaying("Rate limit reached on tokens per day (TPD). Please try again in 3h7m1s."): daily,
		errorSaying("Rate limit exceeded: free-models-per-day"):                                daily,
	} {
		failed := httpFailure(t, http.StatusTooManyRequests, body, model.Rejected, "X-Should-Retry", "true")
		require.Contains(t, failed.Message, want)
		require.True(t, failed.NoQuota)
		require.Contains(t, failure(t, events(body).provider("openai-chat", ""), model.Rejected).Message, want)
	}
	require.True(t, httpFailure(t, http.StatusPaymentRequired, "", model.Rejected).NoQuota)
	httpFailure(t, http.StatusTooManyRequests, geminiQuota("Minute"), model.RateLimited)
}

func TestOnlyWhatAnOutageCausesIsUnavailable(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]bool{
		`{"error":{"type":"server_error"}}`:     true,
		`{"error":{"type":"overloaded_error"}}`: true,
		`{"error":{"code":502}}`:                true,
		`{"error":{"code":"something_new"}}`:    false,
		`{"error":{"code":"tool_use_failed"}}`:  false,
	} {
		require.Equal(t, want, failure(t, events(body).provider("openai-chat", ""), model.Transient).Unavailable, body)
	}
	require.False(t, httpFailure(t, 500, errorSaying("error parsing tool call: raw='{'"), model.Transient).Unavailable)
	httpFailure(t, 500, errorSaying("Conversation roles must alternate user/assistant"), model.Rejected)

	mismatch := events(`{"type":"message_delta","delta":{"stop_reason":"schema_enforcement_failed"}}`,
		`{"type":"message_stop"}`)
	require.False(t, failure(t, mismatch.provider("anthropic", ""), model.Transient).Unavailable)
}

func TestAnOverflowInAnyWording(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		window  int
		message string
	}{
		{200000, "prompt is too long: 213462 tokens > 200000 maximum"},
		{200000, "input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000, decrease input length"},
		{8192, "This model's maximum context length is 8192 tokens. However, your messages resulted in 8545 tokens."},
		{272000, "Input tokens exceed the configured limit of 272000 tokens. Your messages resulted in 300000 tokens."},
		{1048575, "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)."},
		{131072, "This model's maximum prompt length is 131072 but the request contains 537812 tokens."},
		{32768, "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"},
		{200000, "The input (210000 tokens) is longer than the model's context length (200000 tokens)."},
		{4096, "request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it"},
		{4096, "Trying to keep the first 9000 tokens. The model is loaded with context length of only 4096 tokens"},
		{8000, "prompt token count of 12000 exceeds the limit of 8000"},
		{262144, "Input length 265330 exceeds the maximum allowed input length of 262,144 tokens."},
		{262144, "Your request exceeded model token limit: 262144 (requested: 291351)"},
		{129024, "Range of input length should be [1, 129024]"},
		{
			8192,
			"Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192. Given: 9000 `inputs` tokens",
		},
		{8192, "Please reduce the length of the messages or completion. Current length is 9000 while limit is 8192"},
		{16000, "prompt (20000 tokens) + max tokens (4000) exceeds the context (16000)"},
		{4096, "The decoder prompt (length 5000) is longer than the maximum model length of 4096."},
		{32000, "Input validation error: `inputs` must have less than 32000 tokens. Given: 45000"},
		{32000, "This model supports at most 32000 tokens; you sent 45000"},
		{32000, "The model accepts up to 32,000 input tokens."},
		{0, "Your input exceeds the context window of this model."},
		{0, "Input is too long for requested model."},
		{0, "Prompt exceeds max length"},
		{0, "Total tokens of image and text exceed max message tokens."},
		{0, "too many tokens: size limit exceeded by 11326 tokens"},
		{0, "invalid params, context window exceeds limit (2013)"},
		{0, "Request payload size exceeds the maximum size: 20971520 bytes."},
	} {
		body := errorSaying(c.message)
		require.Equal(t, c.window, httpFailure(t, http.StatusBadRequest, body, model.TooLong).Window, c.message)
		httpFailure(t, http.StatusInternalServerError, body, model.TooLong)
		failure(t, events(body).provider("openai-chat", ""), model.TooLong)
	}
	numbered := `{"error":{"type":"exceed_context_size_error","message":"m","n_ctx":512}}`
	require.Equal(t, 512, httpFailure(t, http.StatusBadRequest, numbered, model.TooLong).Window)

	for _, message := range []string{
		"context deadline exceeded",
		"max_tokens is too large: 20000. This model supports at most 16384 completion tokens.",
		"max_tokens must be at most 4096 tokens",
		"max_tokens: 200000 > 128000, which is the maximum allowed number of output tokens",
		"`max_tokens` must be less than or equal to `32768`, the maximum value for `max_tokens` is less than the " +
			"`context_window`",
		"Invalid 'tools[0].function.name': string too long.",
	} {
		httpFailure(t, http.StatusBadRequest, errorSaying(message), model.Rejected)
	}
	httpFailure(t, http.StatusTooManyRequests, errorSaying("Too many tokens, please wait."), model.RateLimited)
}

func TestASafetyStopThroughAGatewayIsARefusal(t *testing.T) {
	t.Parallel()
	upstream := func(code string) string { return `{"error":{"code":"` + code + `","message":"stop"}}` }
	openRouter := func(metadata string) string {
		return `{"error":{"code":403,"message":"Provider returned error","metadata":` + metadata + `}}`
	}
	for _, body := range []string{
		openRouter(`{"raw":` + quote(upstream("misalignment_policy_violation")) + `}`),
		openRouter(`{"raw":` + quote(upstream("some_new_policy_violation")) + `}`),
		openRouter(`{"raw":` + upstream("content_filter") + `}`),
		openRouter(`{"provider_code":"bio_policy"}`),
		`{"error":{"message":"m","innererror":{"code":"ResponsibleAIPolicyViolation"}}}`,
		`{"error":{"code":"cyber_policy","message":"Flagged: failed to parse tool call"}}`,
		errorSaying("litellm.ContentPolicyViolationError: flagged 'tool_use_failed'"),
		errorSaying("litellm.APIError: OpenAIException - " + upstream("misalignment_policy_violation") + " Retried: 2"),
		errorSaying("Error code: 403 - {'error': {'code': 'invalid_prompt'}}"),
		errorSaying("litellm.ContentPolicyViolationError: blocked"),
		errorSaying("upstream said:\ncyber_policy"),
	} {
		httpFailure(t, http.StatusForbidden, body, model.Refused)
		httpFailure(t, http.StatusBadGateway, body, model.Refused)
		failure(t, events(body).provider("openai-chat", ""), model.Refused)
	}
	for _, message := range []string{"Invalid schema for function 'get_cyber_policy'", "Denied: IAM policy violation"} {
		httpFailure(t, http.StatusForbidden, errorSaying(message), model.Rejected)
	}
}

func TestADailyQuotaThatRefillsSoonIsWaitedOut(t *testing.T) {
	t.Parallel()
	const limited = http.StatusTooManyRequests
	requests := errorSaying("Rate limit reached on requests per day (RPD): Limit 10000, Used 10000.")
	require.Equal(t, 2*time.Second, httpFailure(t, limited, requests, model.RateLimited, "Retry-After", "2").RetryAfter)
	require.True(t, httpFailure(t, limited, requests, model.Rejected, "Retry-After", "7200").NoQuota)

	tokens := errorSaying("Limit reached on tokens per day (TPD). Please try again in 7m1.2s.")
	require.Equal(t, 421200*time.Millisecond, httpFailure(t, limited, tokens, model.RateLimited).RetryAfter)
	failure(t, events(tokens).provider("openai-chat", ""), model.RateLimited)

	gemini := errorSaying(`Upstream: {"quotaId":"GenerateRequestsPerDayPerProjectPerModel"} Please retry in 5s.`)
	require.True(t, httpFailure(t, limited, gemini, model.Rejected, "Retry-After", "5").NoQuota)
}

func TestAThrottleOrAnOutageIsNoOverflow(t *testing.T) {
	t.Parallel()
	for _, message := range []string{
		"Too many tokens, please wait before trying again.", "Token limit exceeded: 30000 per minute",
	} {
		for _, status := range []int{400, 500, 503} {
			httpFailure(t, status, errorSaying(message), model.RateLimited)
		}
		failure(t, events(errorSaying(message)).provider("openai-chat", ""), model.RateLimited)
	}
	for _, status := range []int{502, 503, 504} {
		for _, message := range []string{"too many tokens in flight", "no worker for this context size"} {
			require.True(t, httpFailure(t, status, errorSaying(message), model.Transient).Unavailable)
		}
		httpFailure(t, status, errorSaying("This model's maximum context length is 8192 tokens."), model.TooLong)
	}
	const neverFits = "Request too large for model m on tokens per minute (TPM): Limit 6000, Requested 9000"
	httpFailure(t, http.StatusRequestEntityTooLarge, errorSaying(neverFits), model.TooLong)
	httpFailure(t, http.StatusTooManyRequests, errorSaying("RateLimitError: "+neverFits), model.TooLong)
}

func TestTextThatAnErrorQuotesDoesNotClassifyIt(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		`{"product":"cyber_policy"}`, "content_policy_violation", `{"error":{"code":"content_filter"}}`,
		"Your credit balance is low", "The rate limit is 5 per day", "The maximum context length is 8192 tokens",
		"Too many tokens, try again in 5h",
	} {
		groq := func(code string) string {
			return `{"error":{"message":"Failed.","code":"` + code + `","failed_generation":` + quote(text) + `}}`
		}
		for _, body := range []string{
			groq("tool_use_failed"),
			groq("json_validate_failed"),
			`{"error":{"code":"tool_use_failed","message":` + quote("No such tool: "+text) + `}}`,
			`{"error":{"message":"Provider returned error","metadata":{"raw":` + quote(groq("tool_use_failed")) + `}}}`,
			errorSaying("litellm.BadRequestError: GroqException - " + groq("output_parse_failed")),
			errorSaying("Error code: 400 - {'error': {'message': '" + text + "', 'code': 'tool_use_failed'}}"),
			errorSaying("error parsing tool call: raw='" + text + "'"),
			errorSaying("Failed to parse input at pos 0: " + text),
		} {
			for _, failed := range []model.Error{
				httpFailure(t, http.StatusBadRequest, body, model.Transient),
				failure(t, events(body).provider("openai-chat", ""), model.Transient),
			} {
				require.False(t, failed.Unavailable, body)
				require.Zero(t, failed.RetryAfter, body)
			}
		}
		for _, body := range []string{
			groq("something_new"),
			`{"error":{"message":"Bad request","metadata":{"flagged_input":` + quote(text) + `}}}`,
			errorSaying("1 validation error: [{'type': 'list_type', 'input': '" + text + "'}]"),
		} {
			require.False(t, httpFailure(t, http.StatusBadRequest, body, model.Rejected).NoQuota, body)
		}
		beside := events(`{"error":{"code":500},"choices":[{"delta":{"content":` + quote(text) + `}}]}`)
		failure(t, beside.provider("openai-chat", ""), model.Transient)
	}
}

func TestACertainOverflowIsNoThrottle(t *testing.T) {
	t.Parallel()
	for _, advice := range []string{
		"Please shorten the input or try again later.",
		"This is not a rate limit.",
		"See the daily limit of your plan.",
	} {
		message := "maximum context length is 8192 tokens. " + advice
		coded := `{"error":{"code":"context_length_exceeded","message":` + quote(message) + `}}`
		for _, body := range []string{coded, errorSaying(message)} {
			for _, status := range []int{400, 429, 503} {
				require.Equal(t, 8192, httpFailure(t, status, body, model.TooLong).Window)
			}
			failure(t, events(body).provider("openai-chat", ""), model.TooLong)
		}
	}
}
