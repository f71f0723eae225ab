package openai

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/runnel-dev/runnel/internal/service"
)

// The SDKs send a request again after a timeout, a broken connection and many errors. They send no key with it, but
// they do count their tries. So a first try always starts a run, and labels it with a digest of the request. A later
// try looks for that label.

const (
	idempotencyHeader = "Idempotency-Key"
	retryCountHeader  = "X-Stainless-Retry-Count"
	digestLabel       = "openai.request"

	// Once a run has ended or waits, a try fails within the client's timeout. The next follows within longestPause.
	defaultTimeout = 10 * time.Minute
	longestTimeout = 24 * time.Hour
	longestPause   = time.Minute
)

// repeat is how a request is recognised when it is sent again. At most one of key and resend.Digest is set.
type repeat struct {
	key    string // a digest of the client's own key, and of the user
	resend service.Resend
	perTry time.Duration
}

func (x *exchange) repeatOf(user, body string) repeat {
	header := x.R.Header
	if key := header.Get(idempotencyHeader); key != "" {
		return repeat{key: digest(user, key)}
	}
	number, err := strconv.ParseUint(header.Get(retryCountHeader), 10, 16)
	if err != nil {
		return repeat{} // the client is not an SDK
	}
	timeout := defaultTimeout
	stated := cmp.Or(header.Get("X-Stainless-Read-Timeout"), header.Get("X-Stainless-Timeout")) // Python's, and Node's
	if seconds, err := strconv.ParseFloat(stated, 64); err == nil && seconds >= 0 {
		timeout = time.Duration(min(seconds, longestTimeout.Seconds()) * float64(time.Second))
	}
	return repeat{perTry: timeout + longestPause, resend: service.Resend{
		User:   user,
		Label:  digestLabel,
		Digest: digest(x.principal.Name, user, x.R.URL.Path, body),
		Number: int(number),
	}}
}

func (r repeat) labels() map[string]string {
	if r.resend.Digest == "" {
		return map[string]string{}
	}
	return r.resend.Labels()
}

func (x *exchange) matchResend(ctx context.Context, r repeat) (runID string, _ error) {
	if r.resend.Number == 0 {
		return "", nil
	}
	r.resend.Within = time.Duration(r.resend.Number) * r.perTry
	return x.Service.MatchResend(ctx, x.principal, r.resend)
}

// guardNextTry is called when a request has got an error in place of a run. If the run was refused, the next try must
// start one, but it would be taken for the retry of any equal request. The client is then told not to try again.
func (x *exchange) guardNextTry(ctx context.Context, r repeat, err error) {
	failure := service.ErrorIn(err)
	if r.resend.Digest == "" || failure.Kind != service.ResourceExhausted && failure.Reason != "STOPPING" {
		return
	}
	r.resend.Number++
	r.resend.OnlyLook = true
	// If this fails, so will the next try's own search, most likely.
	if other, _ := x.matchResend(ctx, r); other != "" {
		x.forbidsRetry = true
	}
}
