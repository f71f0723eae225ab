package wire

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
)

const (
	maxErrorBodyBytes = 64 << 10
	// drainTimeout is how long the stream of an answered request gets to end, so that its socket can be reused.
	drainTimeout = 250 * time.Millisecond
)

// postState is what the round tripper learns about the POST that carries a request. The fields that are not atomic
// are used only on the goroutine that sends the request.
type postState struct {
	posted     atomic.Bool // the request's own POST has been made
	redirected atomic.Bool // that POST was redirected, so the next one is the same request again

	trace       httptrace.ClientTrace
	unreachable bool            // the POST failed before it had a socket
	refusal     *StatusError    // the reply, if its status is 300 or more
	result      json.RawMessage // the reply's result, if takeResult has taken it
	body        *drainingBody   // the reply's body, if it is a stream
}

// carriesRequest is called for each POST on a request's context, and reports whether it carries the request
// itself. mcp-go makes other POSTs on the same context, such as the response to a ping.
func (s *postState) carriesRequest() bool {
	first := !s.posted.Swap(true)
	return first || s.redirected.Swap(false)
}

func (s *postState) unread() bool { return s.body != nil && !s.body.ended.Load() }

// roundTripper adds credentials to every HTTP request that mcp-go makes, and notes in each activeRequest how far
// it got.
type roundTripper struct {
	config *Config
	conn   *Conn // nil for a request that belongs to no connection
}

func (rt roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	active := activeOf(request.Context())
	if active == nil || request.Method != http.MethodPost || !active.post.carriesRequest() {
		return rt.sendOther(request)
	}

	active.post.trace.GotConn = func(httptrace.GotConnInfo) { active.sent.Store(true) }
	active.post.refusal = nil
	active.sent.Store(false)
	response, err := rt.authorize(request, active)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		active.post.refusal = rt.refusal(response)
		active.post.redirected.Store(response.StatusCode < http.StatusBadRequest)
		return response, nil
	}

	// On the SSE transport a reply comes on the event stream, whatever the response to the POST contains.
	if !rt.config.SSE && isLargeJSON(response) {
		active.post.result = rt.conn.takeResult(response)
		return response, nil
	}
	if response.ContentLength < 0 || isEventStream(response) {
		active.post.body = &drainingBody{body: response.Body}
		response.Body = active.post.body
	}
	if isEventStream(response) {
		response.Body = rt.conn.divertEvents(response.Body)
	}
	return response, nil
}

func isEventStream(response *http.Response) bool {
	return strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream")
}

// sendOther sends anything but the POST of an activeRequest: the handshake, a notification or a GET for a stream.
func (rt roundTripper) sendOther(request *http.Request) (*http.Response, error) {
	response, err := rt.authorize(request, nil)
	if last, ok := request.Context().Value(refusalKey{}).(*lastRefusal); ok {
		last.Store(nil)
		if err == nil && response.StatusCode >= http.StatusMultipleChoices {
			last.Store(rt.refusal(response))
		}
	}
	if err == nil && rt.conn != nil && isEventStream(response) {
		response.Body = rt.conn.divertEvents(response.Body)
	}
	return response, err
}

// authorize sends the request with credentials, and once more if the server
// rejects a token that can be replaced. active may be nil.
func (rt roundTripper) authorize(request *http.Request, active *activeRequest) (*http.Response, error) {
	tokens := rt.config.Tokens
	if tokens == nil {
		return rt.send(request, "", active)
	}
	token, err := tokens.Token(request.Context())
	if err != nil {
		return nil, err
	}
	response, err := rt.send(request, token, active)
	if err != nil || !rejectsToken(response) || !tokens.Rejected(token, challengeOf(response)) {
		return response, err
	}

	_ = readRefusal(response) // Reading the body frees the socket for the second try.
	if active != nil {
		active.sent.Store(false)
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
	return rt.send(request, next, active)
}

func challengeOf(response *http.Response) string {
	return strings.Join(response.Header.Values("WWW-Authenticate"), ", ")
}

func rejectsToken(response *http.Response) bool {
	return response.StatusCode == http.StatusUnauthorized ||
		response.StatusCode == http.StatusForbidden && strings.Contains(challengeOf(response), "insufficient_scope")
}

// refusal reads a reply with a status of 300 or more. If the reply rejects a token, it adds the token source's
// advice.
func (rt roundTripper) refusal(response *http.Response) *StatusError {
	status := readRefusal(response)
	status.wantsToken = status.Code == http.StatusUnauthorized && challengeOf(response) != ""
	if adviser, ok := rt.config.Tokens.(auth.Adviser); ok && rejectsToken(response) {
		status.advice = adviser.Advice(status.Code, challengeOf(response))
	}
	return status
}

// send adds the configured headers and the token, and makes one HTTP request. active may be nil.
func (rt roundTripper) send(request *http.Request, token string, active *activeRequest) (*http.Response, error) {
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
		// net/http resends a POST that has one of these headers if its reply is lost, which could run a tool
		// twice. It does not recognise them in lower case, while servers do.
		for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
			if values, ok := request.Header[name]; ok {
				delete(request.Header, name)
				request.Header[strings.ToLower(name)] = values
			}
		}
	}
	if active != nil {
		// mcp-go cancels its own context as soon as it has the answer, which would close the socket, so that is
		// replaced.
		request = request.WithContext(httptrace.WithClientTrace(active.Context, &active.post.trace))
	}
	response, err := rt.config.HTTP.RoundTrip(request)
	if err != nil && active != nil {
		// net/http dials a second socket only if it wrote nothing to the first. So if a dial failed, nothing was
		// sent.
		if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
			active.sent.Store(false)
		}
		active.post.unreachable = !active.sent.Load()
	}
	return response, err
}
