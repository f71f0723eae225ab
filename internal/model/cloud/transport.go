package cloud

import (
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// ParentPath stands in a request's path for [Credential.Parent], which may be known only after signing in.
const ParentPath = "/PARENT"

// Transport signs requests and sends them to the session's address. It takes only the path and the query from
// a request's URL, so no request can lead a credential to another host.
// A request must have a ContentLength and GetBody.
type Transport struct {
	Session *Session
	Next    http.RoundTripper
}

// RoundTrip implements [http.RoundTripper]. If the service refuses the credential and signing in again
// gives another, the request is sent once more.
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	first, err := t.Session.Credential(req.Context())
	if err != nil {
		return nil, err
	}
	resp, err := t.send(req, req.Body, first)
	if err != nil || first.sign == nil || !refusesCredential(resp) {
		return resp, err
	}

	t.Session.discard(first)
	second, err := t.Session.Credential(req.Context())
	if err == nil && slices.Equal(first.secrets, second.secrets) {
		return resp, nil
	}
	_ = resp.Body.Close()
	if err != nil {
		return nil, err
	}
	body, err := req.GetBody()
	if err != nil {
		return nil, err
	}
	return t.send(req, body, second)
}

func (t Transport) send(req *http.Request, body io.ReadCloser, c *Credential) (*http.Response, error) {
	target := c.Address
	root := strings.TrimRight(c.Address.Path, "/")
	target.Path = root + strings.Replace(req.URL.Path, ParentPath, c.Parent, 1)
	if req.URL.RawPath != "" {
		target.RawPath = strings.TrimRight(c.Address.EscapedPath(), "/") + req.URL.RawPath
	}
	target.RawQuery = strings.Trim(target.RawQuery+"&"+req.URL.RawQuery, "&")

	out := *req
	out.URL = &target
	out.Host = ""
	out.Body = body
	if c.sign != nil {
		out.Header = maps.Clone(req.Header) // a shallow copy will do, since signing only replaces whole values
		if err := c.sign(&out); err != nil {
			return nil, err
		}
	}
	return t.Next.RoundTrip(&out)
}

// refusesCredential reports whether a reply may be about the credential itself. AWS answers 403 both to
// one that has expired and to one that lacks a permission, which no new sign-in would fix.
func refusesCredential(resp *http.Response) bool {
	return resp.StatusCode == http.StatusUnauthorized ||
		resp.StatusCode == http.StatusForbidden &&
			!strings.HasPrefix(resp.Header.Get("X-Amzn-Errortype"), "AccessDenied")
}
