// Package wire is what the protocol adapters share: the HTTP transport, the event stream, the
// classification of errors, and the repairs that make any history acceptable to a provider.
package wire

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/model"
)

// Transport is the pool of connections that all providers share. It is used without an
// http.Client, so no redirect is followed and a key goes only to the host that it was configured for.
var Transport = &http.Transport{
	Proxy:               http.ProxyFromEnvironment,
	DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
	TLSHandshakeTimeout: 15 * time.Second,
	ForceAttemptHTTP2:   true,
	// Without pings, retries would keep landing on a shared connection that has silently died.
	HTTP2:               &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
	MaxIdleConnsPerHost: 4096, // HTTP/1 needs a connection for each stream in flight
	IdleConnTimeout:     90 * time.Second,
	DisableCompression:  true, // a compressing proxy holds deltas back
}

// maxSends bounds how often net/http resends a request on finding that an idle connection was
// closed, which it would otherwise do for every connection in the pool.
const maxSends = 3

// NewHeader returns the headers that every request has.
func NewHeader() http.Header {
	return http.Header{
		"Content-Type": {"application/json"}, "Accept": {"text/event-stream"}, "User-Agent": {"runnel"},
		// This is not sent, but lets net/http resend when a reused connection closes with no reply.
		// llama.cpp, for one, closes connections that it has offered to keep.
		"Idempotency-Key": nil,
	}
}

// Client sends streaming requests to one provider. Its fields do not change after first use.
type Client struct {
	Transport http.RoundTripper
	Name      string // starts every error message
	Base      url.URL
	Header    http.Header
	Idle      time.Duration // the longest silence, from sending the request onward
	Secrets   []string      // removed from error messages
	// FetchedSecrets, if set, returns more of them: the tokens that the transport has signed in with.
	FetchedSecrets func() []string
}

// Decoder turns one protocol's events into a [Turn].
type Decoder interface {
	// Event takes an event, which is valid UTF-8 and may not be kept, and says whether it was the last.
	Event(name, data []byte) (last bool, err error)
	// End says whether the turn ended properly. It is called after the last event or at a clean end
	// of the stream.
	End() error
}

// URL returns the base URL with path added. The base's query is kept.
func (c *Client) URL(path string) *url.URL {
	u := c.Base
	u.Path, u.RawPath = strings.TrimRight(u.Path, "/")+path, ""
	return &u
}

// Stream posts body to u, and gives the reply to d, which fills in turn.
func (c *Client) Stream(ctx context.Context, u *url.URL, body []byte, d Decoder, turn *Turn) (*model.Response, error) {
	attempt, cancel := context.WithCancel(ctx)
	defer cancel()
	watch := newWatchdog(c.Idle, cancel)
	defer watch.stop()

	status, err := c.exchange(attempt, u, WithExtra(body, turn.Request.Extra), watch, d)
	if err == nil {
		return turn.response(), nil
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	failed := asError(err, watch)
	failed.Status, failed.Usage, failed.Streamed = cmp.Or(status, failed.Status), turn.Usage, turn.streamed
	failed.Message = c.Name + ": " + c.scrub(failed.Message)
	return nil, failed
}

// Fetch gets path, or posts body to it if there is one. A reply other than HTTP 200 is nil and no error.
func (c *Client) Fetch(ctx context.Context, path string, body []byte) ([]byte, error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, c.URL(path).String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = c.Header.Clone()
	req.Header.Set("Accept", "application/json")
	resp, err := c.Transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, nil
	}
	return io.ReadAll(io.LimitReader(resp.Body, maxEvent))
}

func (c *Client) exchange(
	ctx context.Context, u *url.URL, body []byte, watch *watchdog, d Decoder,
) (status int, err error) {
	sends := 0
	open := func() (io.ReadCloser, error) {
		sends++
		if sends > maxSends {
			return nil, errors.New("the server keeps closing connections without a reply")
		}
		return io.NopCloser(bytes.NewReader(body)), nil
	}
	req := http.Request{
		Method: http.MethodPost, URL: u, Header: c.Header, ContentLength: int64(len(body)), GetBody: open,
	}
	req.Body, _ = open()
	resp, err := c.Transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	watch.body = resp.Body

	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(watch, maxErrorBody)) // the status is enough to go on
		err = statusError(resp, text)
	} else {
		err = decode(watch, resp.Header, d)
	}
	if failed, ok := errors.AsType[*model.Error](err); ok { // Azure asks for a wait under HTTP 200 too
		failed.RetryAfter = cmp.Or(retryAfter(resp.Header), failed.RetryAfter)
	}
	return resp.StatusCode, err
}

func decode(body *watchdog, header http.Header, d Decoder) error {
	events := newEventReader(body)
	defer events.release()
	for {
		name, data, err := events.next()
		if errors.Is(err, io.EOF) {
			return endOfStream(events, header, d)
		}
		if err != nil {
			return err
		}
		last, err := d.Event(name, data)
		if err != nil {
			return err
		}
		if last {
			body.drain()
			return d.End()
		}
	}
}

// endOfStream judges a stream that closed cleanly with no last event.
func endOfStream(events *eventReader, header http.Header, d Decoder) error {
	stray := events.stray
	if holdsError(stray) {
		return StreamError(stray)
	}
	name, data, cut := events.unfinished()
	if data != nil {
		if _, err := d.Event(name, data); err != nil {
			return err
		}
	}
	var err error
	if cut { // even after a finish reason, since what was lost may be an error
		err = Cut()
	} else {
		err = d.End()
	}
	kind := header.Get("Content-Type")
	if err != nil && data == nil && len(stray) > 0 && !strings.HasPrefix(kind, "text/event-stream") {
		return Fail(model.Rejected, "the reply is %q and not an event stream; check the base URL: %s", kind, stray)
	}
	return err
}

func asError(err error, watch *watchdog) *model.Error {
	if failed, ok := errors.AsType[*model.Error](err); ok {
		return failed
	}
	if watch.expired.Load() {
		return Unavailable("nothing arrived for %s", watch.limit)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return Fail(model.Rejected, "%v", err)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return Fail(model.Rejected, "the server does not speak HTTPS: %v", err)
	}
	return Unavailable("the connection failed: %v", err)
}

const maxMessage = 2000

// scrub makes a provider's words safe to store. Secrets go first, so that no cut leaves part of one.
func (c *Client) scrub(message string) string {
	secrets := c.Secrets
	if c.FetchedSecrets != nil {
		secrets = append(c.FetchedSecrets(), secrets...)
	}
	for _, secret := range secrets {
		message = strings.ReplaceAll(message, secret, "[runnel:redacted]")
	}
	message = strings.ToValidUTF8(strings.TrimSpace(message), "\uFFFD")
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "") + "…"
	}
	return message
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
