// Package auth supplies the bearer tokens of HTTP connections to MCP servers. Each way to get one is a [Source]:
//
// [Static] is a fixed token. [User] fetches each user's own token from the operator's endpoint. [OAuth] uses
// client credentials. [Person] has the program's user sign in with a browser, and keeps the tokens in memory.
// [Stored] uses a sign-in that is kept in a store which many processes share.
package auth

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

const (
	fetchTimeout  = 15 * time.Second
	maxReplyBytes = 1 << 20
)

// Source supplies tokens.
type Source interface {
	// Token returns the token for the next request, or "" to send none.
	Token(ctx context.Context) (string, error)
	// Rejected is told that the server refused a token, with the WWW-Authenticate header of that reply. It reports
	// whether the request is worth sending again with the next token.
	Rejected(token, challenge string) bool
}

// Adviser is a [Source] that can say what to do about a server's refusal.
type Adviser interface {
	// Advice takes a reply's status and WWW-Authenticate header, and may return "".
	Advice(status int, challenge string) string
}

// Static is a fixed token.
type Static string

// Token implements [Source].
func (s Static) Token(context.Context) (string, error) { return string(s), nil }

// Rejected implements [Source].
func (Static) Rejected(string, string) bool { return false }

// ErrNoUserToken means that the token endpoint has no token for the user.
var ErrNoUserToken = errors.New("the user has no token")

// User fetches one user's token for every request, and keeps none.
type User struct {
	URL                  string
	Headers              map[string]string
	HTTP                 http.RoundTripper
	OnSecret             func(string)
	Tenant, User, Server string
}

// Token implements [Source].
func (u *User) Token(ctx context.Context) (string, error) {
	body := rawjson.Object{}.String("tenant", u.Tenant).String("user", u.User).String("server", u.Server).Close()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, u.URL, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	for name, value := range u.Headers {
		request.Header.Set(name, value)
	}
	var reply struct {
		AccessToken string `json:"access_token"`
	}
	status, err := fetchJSON(u.HTTP, request, &reply)
	switch {
	case status == http.StatusForbidden || status == http.StatusNotFound:
		return "", fmt.Errorf("%w: the user token endpoint answered %d", ErrNoUserToken, status)
	case err != nil:
		return "", fmt.Errorf("fetch the user's token: %w", err)
	case reply.AccessToken == "":
		return "", errors.New("the user token endpoint sent no access_token")
	}
	u.OnSecret(reply.AccessToken)
	return reply.AccessToken, nil
}

// Rejected implements [Source]. The token may have expired just after it was fetched, so a new one is worth a try.
func (*User) Rejected(string, string) bool { return true }

// newClient returns a client that follows no redirects, because its requests carry credentials.
func newClient(transport http.RoundTripper) *http.Client {
	return &http.Client{
		Transport:     transport,
		Timeout:       fetchTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// fetchJSON sends a request and decodes the reply. It also decodes the body of a 400, which in OAuth says what was
// wrong. Its errors quote neither the URL nor the reply, since both may contain secrets.
func fetchJSON(transport http.RoundTripper, request *http.Request, into any) (status int, err error) {
	request.Header.Set("Accept", "application/json")
	response, err := newClient(transport).Do(request)
	if err != nil {
		return 0, WithoutURL(err)
	}
	defer response.Body.Close()
	body := json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes))
	if response.StatusCode == http.StatusBadRequest {
		_ = body.Decode(into) // If the body is not JSON, the status alone is reported.
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusCreated {
		return response.StatusCode, fmt.Errorf("%s answered %d", request.URL.Host, response.StatusCode)
	}
	if body.Decode(into) != nil {
		return response.StatusCode, fmt.Errorf("%s did not answer with the expected JSON", request.URL.Host)
	}
	return response.StatusCode, nil
}

// WithoutURL removes the URL from an HTTP client's error, because its path or query may contain a key.
func WithoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}
