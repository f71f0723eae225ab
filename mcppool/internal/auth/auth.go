// Package auth supplies the bearer tokens of HTTP connections.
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
	// Rejected takes the WWW-Authenticate header with which the server turned a
	// token away, and reports whether another try could succeed.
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

// Rejected implements [Source]. The token may have expired on its way.
func (*User) Rejected(string, string) bool { return true }

// newClient follows no redirect, since its requests carry credentials.
func newClient(transport http.RoundTripper) *http.Client {
	return &http.Client{
		Transport:     transport,
		Timeout:       fetchTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// fetchJSON keeps the URL and the reply, which may hold secrets, out of its errors. It also decodes
// the reply to a bad request, which in OAuth says what was wrong.
func fetchJSON(transport http.RoundTripper, request *http.Request, into any) (status int, err error) {
	request.Header.Set("Accept", "application/json")
	response, err := newClient(transport).Do(request)
	if err != nil {
		return 0, WithoutURL(err)
	}
	defer response.Body.Close()
	body := json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes))
	if response.StatusCode == http.StatusBadRequest {
		_ = body.Decode(into) // The status stands without it.
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusCreated {
		return response.StatusCode, fmt.Errorf("%s answered %d", request.URL.Host, response.StatusCode)
	}
	if body.Decode(into) != nil {
		return response.StatusCode, fmt.Errorf("%s did not answer with the expected JSON", request.URL.Host)
	}
	return response.StatusCode, nil
}

// WithoutURL strips an HTTP client's error of the URL, whose path or query may hold a key.
func WithoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}
