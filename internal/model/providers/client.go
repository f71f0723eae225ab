package providers

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/runnel-dev/runnel/internal/model/wire"
)

// client checks the configuration and returns the HTTP client for it. Its errors quote no URL and no header
// value, because either may be secret.
func (c Config) client() (*wire.Client, error) {
	if types := slices.Concat(Types(), CloudTypes()); !slices.Contains(types, c.Type) {
		return nil, fmt.Errorf("type %q is not one of %s", c.Type, strings.Join(types, ", "))
	}
	address := cmp.Or(strings.TrimSpace(c.BaseURL), protocolNamed(c.Type).baseURL)
	base, err := url.Parse(address)
	switch {
	case err != nil || address != "" && !isWebAddress(base): // a cloud may find its address when it signs in
		return nil, errors.New("the base URL must be a valid URL that starts with http:// or https://")
	case base.User != nil:
		return nil, errors.New("the base URL holds credentials: give them as the API key or a header")
	case c.IdleTimeout < 0:
		return nil, errors.New("the idle timeout is negative")
	case !slices.Contains([]string{"", "max_tokens", "max_completion_tokens"}, c.MaxTokensField):
		return nil, fmt.Errorf("the max tokens field %q is neither max_tokens nor max_completion_tokens",
			c.MaxTokensField)
	}
	if err := c.checkCloudSettings(); err != nil {
		return nil, err
	}

	key := strings.TrimSpace(c.APIKey) // a key read from a file often ends in a newline
	header := newHeader(c.keyHeaders(key), protocolNamed(c.Type).headers, c.Headers)
	for name := range header {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(header.Get(name)) {
			return nil, fmt.Errorf("the header %q has a character that HTTP does not allow", name)
		}
	}
	return &wire.Client{
		Transport: cmp.Or[http.RoundTripper](c.Transport, wire.Transport),
		Name:      cmp.Or(c.Name, c.Type),
		Base:      *base,
		Header:    header,
		Idle:      cmp.Or(c.IdleTimeout, DefaultIdleTimeout),
		Secrets:   secrets(key, c.Headers, base.Query()),
	}, nil
}

func isWebAddress(u *url.URL) bool {
	return u.Hostname() != "" && (u.Scheme == "http" || u.Scheme == "https")
}

// keyHeaders returns the headers that carry an API key.
func (c Config) keyHeaders(key string) map[string]string {
	if key == "" {
		return nil
	}
	if !c.IsCloud() {
		p := protocolNamed(c.Type)
		return map[string]string{p.keyHeader: p.keyPrefix + key}
	}
	headers := map[string]string{}
	for name, prefix := range platforms[c.Type].keyHeaders {
		headers[name] = prefix + key
	}
	return headers
}

// newHeader returns the usual headers with more added. A later header replaces an earlier one of the same name.
func newHeader(more ...map[string]string) http.Header {
	header := wire.NewHeader()
	for _, values := range more {
		for name, value := range values {
			header.Set(name, value)
		}
	}
	return header
}

// secrets lists the values to remove from a provider's error messages, which may echo them. Longer ones come
// first, since removing a secret that is part of another would leave the rest of that one showing. Very short
// values are left out, because they would match ordinary words.
func secrets(key string, headers map[string]string, query url.Values) []string {
	const shortestKey, shortestValue = 4, 8
	var all []string
	for _, value := range headers {
		_, token, _ := strings.Cut(value, " ") // as in "Bearer token"
		all = append(all, value, token)
	}
	for _, values := range query {
		all = append(all, values[0], url.QueryEscape(values[0]))
	}
	all = slices.DeleteFunc(all, func(s string) bool { return len(s) < shortestValue })
	if len(key) >= shortestKey {
		all = append(all, key)
	}
	slices.SortFunc(all, func(a, b string) int { return len(b) - len(a) })
	return all
}
