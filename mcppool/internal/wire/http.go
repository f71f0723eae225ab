package wire

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
)

const (
	maxRedirects = 5
	replyTimeout = 30 * time.Second
)

var errSessionExpired = errors.New("the server no longer knows the session")

// NewHTTPTransport returns the sockets for all connections to one server.
func NewHTTPTransport(serverURL string) *http.Transport {
	// A request that meets the server's closing of an idle socket has an unknown
	// outcome, so close first: Node and Uvicorn wait 5 s, and the proxies that
	// usually end TLS wait 60 s.
	idle := 4 * time.Second
	if strings.HasPrefix(serverURL, "https:") {
		idle = 50 * time.Second
	}
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		ForceAttemptHTTP2:   true,
		MaxIdleConnsPerHost: 1024,
		IdleConnTimeout:     idle,
	}
}

// streamable lets mcp-go probe for the newest revision although it is set to
// listen, which it does only if the server turns out to need initialize.
type streamable struct{ *transport.StreamableHTTP }

func (streamable) RequiresLegacyProtocol() bool { return false }

func (c *Conn) newHTTP() (transport.Interface, error) {
	c.http = &http.Client{Transport: roundTripper{&c.config}, CheckRedirect: checkRedirect}
	quiet := slog.New(slog.DiscardHandler) // What matters comes back as an error.
	if c.config.SSE {
		sse, err := transport.NewSSE(c.config.URL, transport.WithHTTPClient(c.http), transport.WithSSELogger(quiet),
			transport.WithEndpointTimeout(math.MaxInt64), transport.WithResponseTimeout(math.MaxInt64))
		if err != nil {
			return nil, auth.WithoutURL(err)
		}
		sse.SetConnectionLostHandler(func(err error) {
			if errors.Is(err, transport.ErrMessageTooLarge) {
				err = ErrTooLarge
			}
			c.kill(fmt.Errorf("the event stream ended: %w", err))
		})
		return sse, nil
	}

	options := []transport.StreamableHTTPCOption{transport.WithHTTPBasicClient(c.http), transport.WithHTTPLogger(quiet)}
	if c.config.Listen {
		//nolint:staticcheck // Deprecated, but the only way to hear of changes on the initialize revisions.
		options = append(options, transport.WithContinuousListening(),
			transport.WithContinuousListeningBackoff(time.Second, time.Minute))
	}
	inner, err := transport.NewStreamableHTTP(c.config.URL, options...)
	if err != nil {
		return nil, auth.WithoutURL(err)
	}
	return streamable{inner}, nil
}

// Challenge returns the WWW-Authenticate header with which the server answers a request that has no token.
func Challenge(ctx context.Context, config Config) (string, error) {
	method, body := http.MethodPost, `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`
	if config.SSE {
		method, body = http.MethodGet, ""
	}
	request, err := http.NewRequestWithContext(ctx, method, config.URL, strings.NewReader(body))
	if err != nil {
		return "", auth.WithoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	config.Tokens = nil
	client := http.Client{Transport: roundTripper{&config}, CheckRedirect: checkRedirect, Timeout: replyTimeout}
	response, err := client.Do(request)
	if err != nil {
		return "", auth.WithoutURL(err)
	}
	return challengeOf(response), response.Body.Close()
}

// checkRedirect follows only a redirect that keeps the origin and the method.
// Credentials are added to every hop, so this is what keeps them at home.
func checkRedirect(next *http.Request, via []*http.Request) error {
	if first := via[0]; len(via) > maxRedirects || next.Method != first.Method || !sameOrigin(next.URL, first.URL) {
		return http.ErrUseLastResponse
	}
	return nil
}

func sameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host)
}

// StatusError is an HTTP reply that is not a success.
type StatusError struct {
	Code int
	// RetryAfter is the pause that the server asked for, or 0.
	RetryAfter time.Duration
	body       []byte
	wantsToken bool // a 401 with a challenge
	advice     string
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
	// Cut between words: half of an echoed secret would escape redaction.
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
	const firstCloudflare, lastCloudflare = 520, 530 // for an origin that is out of reach
	switch e.Code {
	case http.StatusRequestTimeout, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return e.Code >= firstCloudflare && e.Code <= lastCloudflare
}

// Answered reports whether a request's error shows the server to be alive and listening.
func Answered(err error) bool {
	_, answered := errors.AsType[*RPCError](err)
	status, refused := errors.AsType[*StatusError](err)
	return answered || refused && status.Code == http.StatusTooManyRequests
}

// lastRefusal keeps, for the handshake, the status that mcp-go would misreport.
type lastRefusal = atomic.Pointer[StatusError]

type refusalKey struct{}

// refused classifies a request that was answered with a status of 300 or more.
func (c *Conn) refused(x *exchange) error {
	status := x.post.refusal
	clientError := status.Code >= http.StatusBadRequest && status.Code < http.StatusInternalServerError
	if clientError && c.instance != "" && status.endsSession() {
		c.retire(errSessionExpired)
		return NotSent(fmt.Errorf("%w: %w", errSessionExpired, status))
	}

	// An error with this request's ID is the server's own answer to it, unless that is a demand for a token.
	reply := gjson.ParseBytes(status.body)
	failure := reply.Get("error")
	if !status.wantsToken && json.Valid(status.body) && reply.Get("id").Int() == x.id &&
		failure.Get("code").Type == gjson.Number {
		answer := &RPCError{Code: int(failure.Get("code").Int()), Message: failure.Get("message").Str}
		if data := failure.Get("data"); data.Exists() {
			answer.Data = json.RawMessage(data.Raw)
		}
		if status.Temporary() { // The caller may want to come back later, but the tool can have run.
			return alsoStatus{answer, status}
		}
		return answer
	}
	if x.isCall && status.Code != http.StatusTooManyRequests {
		c.raiseDoubt(status)
	}
	if clientError || status.Code == http.StatusTemporaryRedirect || status.Code == http.StatusPermanentRedirect {
		return NotSent(status)
	}
	return status // A gateway's 5xx can come after the tool has run.
}

func (e *StatusError) blamesHeaders() bool {
	return e.Code == http.StatusBadRequest && gjson.GetBytes(e.body, "error.code").Int() == mcp.HEADER_MISMATCH
}

// alsoStatus is a JSON-RPC error that also matches the HTTP status which it came with.
type alsoStatus struct { //nolint:errname // it only joins two errors
	*RPCError
	status *StatusError
}

func (e alsoStatus) Unwrap() []error { return []error{e.RPCError, e.status} }

// endsSession allows for servers that say 400 or 401 where the protocol says 404.
func (e *StatusError) endsSession() bool {
	if e.Code != http.StatusBadRequest && e.Code != http.StatusUnauthorized {
		return e.Code == http.StatusNotFound || e.Code == http.StatusGone
	}
	body := bytes.ToLower(e.body)
	return bytes.Contains(body, []byte("session")) || bytes.Contains(body, []byte("not initialized"))
}

// postResponse sends the answer to a server's request.
func (c *Conn) postResponse(response *transport.JSONRPCResponse) error {
	body, err := json.Marshal(response)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.life, replyTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.config.URL, bytes.NewReader(body))
	if err != nil {
		return auth.WithoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	select {
	case <-c.opened: // A server may ask before Open has returned.
	case <-ctx.Done():
		return ctx.Err()
	}
	request.Header.Set(mcp.HeaderProtocolVersion, c.protocol)
	if session := c.transport.GetSessionId(); session != "" {
		request.Header.Set(mcp.HeaderSessionID, session)
	}
	reply, err := c.http.Do(request)
	if err != nil {
		return auth.WithoutURL(err)
	}
	return reply.Body.Close()
}
