// Package providers makes a [model.Provider] from configuration.
package providers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/anthropic"
	"github.com/runnel-dev/runnel/internal/model/cloud"
	"github.com/runnel-dev/runnel/internal/model/converse"
	"github.com/runnel-dev/runnel/internal/model/gemini"
	"github.com/runnel-dev/runnel/internal/model/openaichat"
	"github.com/runnel-dev/runnel/internal/model/openairesponses"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// DefaultIdleTimeout is long because a reasoning model may think for minutes without a word.
const DefaultIdleTimeout = 5 * time.Minute

// Config describes one provider.
type Config struct {
	Name    string
	Type    string // one of [Types] or [CloudTypes]
	BaseURL string // empty means the protocol's maker
	APIKey  string
	Headers map[string]string // sent with each request; they replace ours of the same name

	IdleTimeout    time.Duration // the longest silence before or within a reply; 0 means [DefaultIdleTimeout]
	MaxTokensField string        // openai-chat: "max_tokens" or "max_completion_tokens"; empty picks by host and model

	Token                              string // azure: an Entra token to use in place of signing in
	Region, Profile                    string // bedrock; empty leaves them to AWS's variables and files
	Project, Location, CredentialsFile string // vertex

	// Session is the sign-in of a cloud, which all providers made from this Config share. If it is nil, each
	// has its own. It comes from [Config.NewSession], once the other fields are set.
	Session *cloud.Session

	// Models replace the table's rows, by the provider's name for each. A model needs no entry to be used.
	Models map[string]Model

	// Transport sends the requests; nil means [wire.Transport].
	Transport http.RoundTripper
	// Intercept, if set, gets each request for a turn before it is signed and sent.
	Intercept func(next http.RoundTripper) http.RoundTripper

	// KeyVariable names the environment variable that should have held APIKey. If it is set and
	// APIKey is not, the provider is unusable and says so.
	KeyVariable string
}

type protocol struct {
	baseURL              string
	keyHeader, keyPrefix string
	headers              map[string]string
	open                 func(*wire.Client) model.Provider
	lacksLevels          []string // of reasoning, when that goes by level
	ownFields            []string // see [Config.CheckExtra]
}

var protocols = map[string]protocol{
	"openai-chat": {
		baseURL: openAIURL, keyHeader: "Authorization", keyPrefix: "Bearer ",
		open: openaichat.New, ownFields: chatFields,
	},
	"openai-responses": {
		baseURL: openAIURL, keyHeader: "Authorization", keyPrefix: "Bearer ",
		open: openairesponses.New, ownFields: responsesFields,
	},
	"anthropic": {
		baseURL: anthropicURL, keyHeader: "X-Api-Key", headers: map[string]string{"Anthropic-Version": "2023-06-01"},
		open: anthropic.New, lacksLevels: []string{"minimal"}, ownFields: anthropicFields,
	},
	"gemini": {
		baseURL: geminiURL, keyHeader: "X-Goog-Api-Key",
		open: gemini.New, lacksLevels: []string{"off", "max"}, ownFields: geminiFields,
	},
	converseProtocol: {open: converse.New, ownFields: converseFields},
}

// converseProtocol is no type of provider, since only Bedrock speaks it.
const converseProtocol = "converse"

// Types lists the values of [Config.Type] that name a protocol.
func Types() []string { return []string{"openai-chat", "openai-responses", "anthropic", "gemini"} }

// New makes the provider, and does no I/O. A missing key is not an error here, since a built-in
// provider may never be used: each of its calls fails instead.
func New(c Config) (model.Provider, error) {
	client, err := c.client()
	if err != nil {
		return nil, fmt.Errorf("provider %s: %w", c.Name, err)
	}
	var p model.Provider
	if c.IsCloud() {
		p = newRouter(c, client)
	} else {
		p = c.newAdapter(client)
	}
	if err := c.checkComplete(); err != nil {
		return incomplete{p, err.Error()}, nil
	}
	return p, nil
}

func (c Config) newAdapter(client *wire.Client) model.Provider {
	turns := *client
	turns.Transport = c.wrap(client.Transport)
	p := newFitting(protocols[c.Type].open(&turns), c)
	if s, _ := c.service(); s.name == "ollama" {
		return newOllama(p, c, client)
	}
	return p
}

func (c Config) wrap(transport http.RoundTripper) http.RoundTripper {
	if c.Intercept == nil {
		return transport
	}
	return c.Intercept(transport)
}

// Check reports what would keep the provider from working, without contacting it.
func (c Config) Check() error {
	if _, err := New(c); err != nil {
		return err
	}
	return c.checkComplete()
}

func (c Config) checkComplete() error {
	switch {
	case c.KeyVariable != "" && strings.TrimSpace(c.APIKey) == "":
		return fmt.Errorf("provider %s has no API key: set %s", c.Name, c.KeyVariable)
	case c.Type == "azure" && strings.TrimSpace(c.BaseURL) == "":
		return fmt.Errorf("provider %s has no endpoint: set AZURE_OPENAI_ENDPOINT, or its base_url", c.Name)
	}
	return nil
}

// client checks the configuration. Its errors quote no URL and no header value, as either may be secret.
func (c Config) client() (*wire.Client, error) {
	if types := slices.Concat(Types(), CloudTypes()); !slices.Contains(types, c.Type) {
		return nil, fmt.Errorf("type %q is not one of %s", c.Type, strings.Join(types, ", "))
	}
	address := cmp.Or(strings.TrimSpace(c.BaseURL), protocols[c.Type].baseURL) // a cloud's may be found later
	base, err := url.Parse(address)
	switch {
	case err != nil || address != "" && (base.Hostname() == "" || base.Scheme != "http" && base.Scheme != "https"):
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
	header := newHeader(c.keyHeaders(key), protocols[c.Type].headers, c.Headers)
	for name := range header {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(header.Get(name)) {
			return nil, fmt.Errorf("the header %q has a character that HTTP does not allow", name)
		}
	}
	return &wire.Client{
		Transport: cmp.Or[http.RoundTripper](c.Transport, wire.Transport),
		Name:      cmp.Or(c.Name, c.Type), Base: *base, Header: header,
		Idle: cmp.Or(c.IdleTimeout, DefaultIdleTimeout), Secrets: secrets(key, c.Headers, base.Query()),
	}, nil
}

func (c Config) keyHeaders(key string) map[string]string {
	if key == "" {
		return nil
	}
	if !c.IsCloud() {
		return map[string]string{protocols[c.Type].keyHeader: protocols[c.Type].keyPrefix + key}
	}
	headers := map[string]string{}
	for name, prefix := range platforms[c.Type].keyHeaders {
		headers[name] = prefix + key
	}
	return headers
}

// newHeader returns the usual headers with more, of which the last of a name counts.
func newHeader(more ...map[string]string) http.Header {
	header := wire.NewHeader()
	for _, values := range more {
		for name, value := range values {
			header.Set(name, value)
		}
	}
	return header
}

// secrets lists what a provider's error may echo and must not show, longest first so that one
// secret within another leaves nothing of it. Shorter values would match ordinary words.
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

// incomplete is a provider that lacks its key or its address.
type incomplete struct {
	model.Provider
	message string
}

func (p incomplete) Stream(context.Context, *model.Request, func(model.Delta)) (*model.Response, error) {
	return nil, &model.Error{Failure: model.Rejected, Message: p.message}
}
