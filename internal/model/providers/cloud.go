package providers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/bedrock"
	"github.com/runnel-dev/runnel/internal/model/cloud"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// NewSession returns a sign-in for [Config.Session], or nil if the provider is no cloud. It does no I/O.
func (c Config) NewSession() *cloud.Session {
	if !c.IsCloud() {
		return nil
	}
	return cloud.NewSession(platforms[c.Type].signIn, cloud.Account{
		BaseURL: strings.TrimSpace(c.BaseURL), Preset: c.hasOwnCredential(), Token: strings.TrimSpace(c.Token),
		Region: c.Region, Profile: c.Profile, Project: c.Project, Location: c.Location,
		CredentialsFile: c.CredentialsFile,
	})
}

func (c Config) hasOwnCredential() bool {
	for name := range c.Headers {
		name = http.CanonicalHeaderKey(name)
		if _, isKey := platforms[c.Type].keyHeaders[name]; isKey || name == "Authorization" {
			return true
		}
	}
	return strings.TrimSpace(c.APIKey) != ""
}

// CredentialOrigin says in words what a cloud's requests are sent with. It is "" until its session has signed in.
func (c Config) CredentialOrigin() string {
	if c.hasOwnCredential() {
		return "the provider's API key"
	}
	return c.Session.Origin()
}

// checkCloudSettings refuses those that are malformed, or are another type's.
func (c Config) checkCloudSettings() error {
	switch {
	case c.Type != "bedrock" && c.Region+c.Profile != "":
		return errors.New("region and profile are only for the type bedrock")
	case c.Type != "vertex" && c.Project+c.Location+c.CredentialsFile != "":
		return errors.New("project, location and credentials_file are only for the type vertex")
	case c.Region != "" && !cloud.PlaceName.MatchString(c.Region):
		return fmt.Errorf("%q is not an AWS region, such as us-east-1", c.Region)
	case c.Location != "" && !cloud.PlaceName.MatchString(c.Location):
		return fmt.Errorf("%q is not a Google Cloud location, such as global or us-east5", c.Location)
	case c.Project != "" && !cloud.ProjectName.MatchString(c.Project):
		return fmt.Errorf("%q is not the ID of a Google Cloud project", c.Project)
	}
	return nil
}

// router sends each request by the route of its model. It implements [model.Router].
type router struct {
	config   Config
	platform *platform
	adapters map[*route]model.Provider
}

func newRouter(c Config, shared *wire.Client) *router {
	if c.Session == nil {
		c.Session = c.NewSession()
	}
	var transport http.RoundTripper = cloud.Transport{Session: c.Session, Next: shared.Transport}
	if c.Type == "bedrock" {
		transport = bedrock.Transport{Next: transport}
		shared.Header.Set("Accept", "application/vnd.amazon.eventstream")
	}
	r := &router{config: c, platform: platforms[c.Type], adapters: map[*route]model.Provider{}}
	for i := range r.platform.routes {
		route := &r.platform.routes[i]
		client := *shared
		client.Transport, client.Base = c.wrap(transport), url.URL{Path: route.path} // the session knows the rest
		client.FetchedSecrets = c.Session.Secrets
		open := route.open
		if open == nil {
			open = protocols[route.protocol].open
			client.Header = newHeader(protocols[route.protocol].headers)
			maps.Copy(client.Header, shared.Header)
		}
		r.adapters[route] = newFitting(open(&client), c)
	}
	return r
}

func (r *router) Route(name string) model.Provider { return r.adapters[r.config.route(name)] }

// Omitted answers for a model of no known maker.
func (r *router) Omitted(tools *model.Toolset) []model.Omission { return r.Route("").Omitted(tools) }

func (r *router) Stream(ctx context.Context, req *model.Request, emit func(model.Delta)) (*model.Response, error) {
	if !r.platform.names.MatchString(req.Model) {
		return nil, wire.Fail(model.Rejected, "%s: %q is not a model name",
			cmp.Or(r.config.Name, r.config.Type), req.Model)
	}
	response, err := r.Route(req.Model).Stream(ctx, req, emit)
	if failed, ok := errors.AsType[*model.Error](err); ok && failed.Failure == model.Rejected {
		failed.Message += r.advice(failed)
	}
	return response, err
}

// advice says what the service's own words leave out.
func (r *router) advice(failed *model.Error) string {
	if failed.Status == http.StatusUnauthorized || failed.Status == http.StatusForbidden {
		origin := r.config.CredentialOrigin()
		if origin != "" && strings.Contains(failed.Message, "HTTP 40") { // or the sign-in itself failed
			return " (sent with " + origin + ")"
		}
	}
	for _, h := range r.platform.hints {
		if h.words.MatchString(failed.Message) {
			return " (" + h.text + ")"
		}
	}
	return ""
}
