package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/mcppool/internal/auth"
)

const (
	maxErrorBodyBytes = 64 << 10
	// drainTimeout is how long an answered stream gets to end, so that its socket
	// can serve the next call.
	drainTimeout = 250 * time.Millisecond
)

// httpState is what the round tripper learns about an exchange's own POST. It
// is written on the goroutine that sends the request.
type httpState struct {
	// posted tells that POST from others on the same context, such as the answer to a ping.
	posted      atomic.Bool
	redirected  atomic.Bool
	trace       httptrace.ClientTrace
	unreachable bool
	refusal     *StatusError
	body        *drainingBody
}

func (s *httpState) unread() bool { return s.body != nil && !s.body.ended.Load() }

// roundTripper adds credentials to every request that mcp-go makes, and observes
// how far each exchange gets.
type roundTripper struct{ config *Config }

func (rt roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	x := exchangeOf(request.Context())
	if x == nil || request.Method != http.MethodPost || x.post.posted.Swap(true) && !x.post.redirected.Swap(false) {
		return rt.sendOther(request)
	}

	x.post.trace.GotConn = func(httptrace.GotConnInfo) { x.sent.Store(true) }
	x.post.refusal = nil
	x.sent.Store(false)
	response, err := rt.authorize(request, x)
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode >= http.StatusMultipleChoices:
		x.post.refusal = rt.refusal(response)
		x.post.redirected.Store(response.StatusCode < http.StatusBadRequest)
	case response.ContentLength < 0 || strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream"):
		x.post.body = &drainingBody{body: response.Body}
		response.Body = x.post.body
	}
	return response, nil
}

func (rt roundTripper) sendOther(request *http.Request) (*http.Response, error) {
	response, err := rt.authorize(request, nil)
	if last, ok := request.Context().Value(refusalKey{}).(*lastRefusal); ok {
		last.Store(nil)
		if err == nil && response.StatusCode >= http.StatusMultipleChoices {
			last.Store(rt.refusal(response))
		}
	}
	return response, err
}

// authorize sends the request with credentials, and once more if the server
// rejects a token that can be replaced. x may be nil.
func (rt roundTripper) authorize(request *http.Request, x *exchange) (*http.Response, error) {
	tokens := rt.config.Tokens
	if tokens == nil {
		return rt.send(request, "", x)
	}
	token, err := tokens.Token(request.Context())
	if err != nil {
		return nil, err
	}
	response, err := rt.send(request, token, x)
	if err != nil || !rejectsToken(response) || !tokens.Rejected(token, challengeOf(response)) {
		return response, err
	}

	_ = readRefusal(response) // Frees the socket.
	if x != nil {
		x.sent.Store(false)
	}
	next, err := tokens.Token(request.Context())
	if err != nil {
		return nil, err
	}
	if token == "" && next == "" {
		return response, nil
	}
	if request.GetBody != nil {
		request = request.WithContext(request.Context())
		request.Body, err = request.GetBody()
		if err != nil {
			return nil, err
		}
	}
	return rt.send(request, next, x)
}

func challengeOf(response *http.Response) string {
	return strings.Join(response.Header.Values("WWW-Authenticate"), ", ")
}

func rejectsToken(response *http.Response) bool {
	return response.StatusCode == http.StatusUnauthorized ||
		response.StatusCode == http.StatusForbidden && strings.Contains(challengeOf(response), "insufficient_scope")
}

// refusal is readRefusal with the advice of the source of tokens.
func (rt roundTripper) refusal(response *http.Response) *StatusError {
	status := readRefusal(response)
	status.wantsToken = status.Code == http.StatusUnauthorized && challengeOf(response) != ""
	if adviser, ok := rt.config.Tokens.(auth.Adviser); ok && rejectsToken(response) {
		status.advice = adviser.Advice(status.Code, challengeOf(response))
	}
	return status
}

func (rt roundTripper) send(request *http.Request, token string, x *exchange) (*http.Response, error) {
	if token != "" || len(rt.config.Headers) > 0 {
		request = request.WithContext(request.Context())
		request.Header = request.Header.Clone()
		for name, value := range rt.config.Headers {
			request.Header.Set(name, value)
		}
		if host := request.Header.Get("Host"); host != "" {
			request.Host = host
		}
		if token != "" {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		// net/http resends a POST with one of these names when its reply is lost.
		for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
			if values, ok := request.Header[name]; ok {
				delete(request.Header, name)
				request.Header[strings.ToLower(name)] = values
			}
		}
	}
	if x != nil {
		// Not mcp-go's context: it ends that at the answer, which would cost the socket.
		request = request.WithContext(httptrace.WithClientTrace(x.Context, &x.post.trace))
	}
	response, err := rt.config.HTTP.RoundTrip(request)
	if err != nil && x != nil {
		// net/http dials again only if it wrote nothing to the socket it had.
		if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
			x.sent.Store(false)
		}
		x.post.unreachable = !x.sent.Load()
	}
	return response, err
}

// readRefusal reads a reply's body and leaves a copy in its place.
func readRefusal(response *http.Response) *StatusError {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBodyBytes)) // The status stands without it.
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(body))
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16) // Anything else asks for no pause.
	return &StatusError{
		Code:       response.StatusCode,
		RetryAfter: time.Duration(seconds) * time.Second,
		body:       rawjson.Repair(body),
	}
}

// drainingBody reads on to its end, in the background, when it is closed. The
// exchange's context bounds that.
type drainingBody struct {
	mu     sync.Mutex
	body   io.ReadCloser
	ended  atomic.Bool
	closed atomic.Bool
}

func (b *drainingBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	n, err := b.body.Read(p)
	if err != nil {
		b.ended.Store(true)
	}
	return n, err
}

func (b *drainingBody) Close() error {
	if b.closed.Swap(true) {
		return nil
	}
	if b.ended.Load() {
		return b.body.Close()
	}
	go func() {
		_, _ = io.Copy(io.Discard, b)
		_ = b.body.Close()
	}()
	return nil
}
