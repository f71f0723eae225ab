package wire

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/model"
)

// maxSends bounds how often net/http resends a request on finding that an idle connection was
// closed, which it would otherwise do for every connection in the pool.
const maxSends = 3

// Client sends streaming requests to one provider. Its fields do not change after first use.
type Client struct {
	Transport http.RoundTripper
	Name      string // starts every error message
	Base      url.URL
	Header    http.Header
	Idle      time.Duration // the longest silence, from sending the request onward
	Secrets   []string      // removed from error messages
	// FetchedSecrets, if set, returns further secrets to remove: the tokens that a cloud's sign-in has fetched.
	FetchedSecrets func() []string
}

// URL returns the base URL with path added. The base's query is kept.
func (c *Client) URL(path string) *url.URL {
	u := c.Base
	u.Path = strings.TrimRight(u.Path, "/") + path
	u.RawPath = ""
	return &u
}

// Stream posts body to u, and gives the reply to d, which fills in turn.
func (c *Client) Stream(ctx context.Context, u *url.URL, body []byte, d Decoder, turn *Turn) (*model.Response, error) {
	attempt, cancel := context.WithCancel(ctx)
	defer cancel()
	watch := newWatchdog(c.Idle, cancel)
	defer watch.stop()

	status, err := c.send(attempt, u, WithExtra(body, turn.Request.Extra), watch, d, turn)
	if err == nil {
		return turn.response(), nil
	}
	if ctx.Err() != nil && status == http.StatusOK {
		return nil, &model.Interrupted{Cause: ctx.Err(), Usage: turn.Usage}
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	failed := asError(err, watch)
	failed.Status = cmp.Or(status, failed.Status)
	failed.Usage = turn.Usage
	failed.CutOff = failed.CutOff && turn.begun
	failed.Streamed = turn.streamed
	failed.Message = c.Name + ": " + c.scrub(failed.Message)
	return nil, failed
}

// Fetch makes a request that is not streamed: a GET of path, or a POST if there is a body. If the status is
// not 200, it returns nil and no error.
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

// send makes the HTTP request and reads its reply. The status is 0 if no reply came.
func (c *Client) send(
	ctx context.Context, u *url.URL, body []byte, watch *watchdog, d Decoder, turn *Turn,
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
		text, _ := io.ReadAll(io.LimitReader(watch, maxErrorBody)) // without the body, the status still tells the cause
		err = statusError(resp, text)
	} else {
		err = readStream(watch, resp.Header, d, turn)
	}
	if failed, ok := errors.AsType[*model.Error](err); ok { // Azure sends Retry-After even with HTTP 200
		failed.RetryAfter = cmp.Or(retryAfter(resp.Header), failed.RetryAfter)
	}
	return resp.StatusCode, err
}

const maxMessage = 2000

// scrub makes a provider's error message safe to store. It removes secrets before it shortens the message,
// because shortening could otherwise leave part of a secret that no longer matches.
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
