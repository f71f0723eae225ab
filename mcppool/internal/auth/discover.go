package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/oauth2"

	"github.com/runnel-dev/runnel/internal/base/trust"
)

// endpoint says where and how to ask for a token.
type endpoint struct {
	issuer, tokenURL, resource string
	scopes                     []string
	style                      oauth2.AuthStyle

	issuers []string // as the MCP server spells them
	offers  offers
}

// offers is the part of an authorization server's metadata that signing in needs.
type offers struct {
	AuthorizationURL string   `json:"authorization_endpoint"`
	RegistrationURL  string   `json:"registration_endpoint"`
	RevocationURL    string   `json:"revocation_endpoint"`
	Methods          []string `json:"token_endpoint_auth_methods_supported"`
	ChallengeMethods []string `json:"code_challenge_methods_supported"`
	Scopes           []string `json:"scopes_supported"`
	ClientDocuments  bool     `json:"client_id_metadata_document_supported"`
	SendsIssuer      bool     `json:"authorization_response_iss_parameter_supported"`
}

// discover follows the MCP server's resource metadata (RFC 9728) to its
// authorization server's metadata (RFC 8414).
func (g *grant) discover(ctx context.Context, metadataURL string) (*endpoint, error) {
	server, err := url.Parse(g.resource)
	if err != nil {
		return nil, WithoutURL(err)
	}
	const resourcePath = "/.well-known/oauth-protected-resource"
	candidates := []string{origin(server) + resourcePath + path(server), origin(server) + resourcePath}
	if metadataURL != "" {
		candidates = []string{metadataURL}
	}
	var resource struct {
		Resource string   `json:"resource"`
		Issuers  []string `json:"authorization_servers"`
		Scopes   []string `json:"scopes_supported"`
	}
	switch err := g.fetchFirst(ctx, server, candidates, &resource); {
	case err == nil:
	case !g.client.signsIn():
		return nil, fmt.Errorf("read the resource metadata (or set a token URL): %w", err)
	case errors.Is(err, errNoDocument) && metadataURL == "":
		// In revision 2025-03-26 a server has none, and is its own authorization server.
		return g.discoverOwnIssuer(ctx, server)
	default:
		return nil, fmt.Errorf("read the resource metadata: %w", err)
	}
	// Otherwise this server could collect a token that is meant for another.
	named, err := url.Parse(resource.Resource)
	if err != nil || origin(named) != origin(server) || !strings.HasPrefix(path(server)+"/", path(named)+"/") {
		return nil, fmt.Errorf("the resource metadata describes %q, not this server", resource.Resource)
	}
	if len(resource.Issuers) == 0 {
		return nil, errors.New("the resource metadata names no authorization server")
	}
	issuer := cmp.Or(g.client.Issuer, resource.Issuers[0])
	if !slices.ContainsFunc(resource.Issuers, func(named string) bool { return sameIssuer(named, issuer) }) {
		return nil, fmt.Errorf("the server names the authorization servers %q, not the issuer %q",
			resource.Issuers, issuer)
	}

	found, err := g.discoverIssuer(ctx, server, issuer)
	if err != nil {
		return nil, fmt.Errorf("read the metadata of %q: %w", issuer, err)
	}
	found.resource, found.scopes, found.issuers = resource.Resource, resource.Scopes, resource.Issuers
	return found, nil
}

func (g *grant) discoverOwnIssuer(ctx context.Context, server *url.URL) (*endpoint, error) {
	found, err := g.discoverIssuer(ctx, server, cmp.Or(g.client.Issuer, origin(server)))
	if errors.Is(err, errNoDocument) {
		return nil, errors.New("the server publishes no OAuth metadata, so it offers no sign-in")
	}
	if err != nil {
		return nil, fmt.Errorf("read the authorization server's metadata: %w", err)
	}
	found.resource, found.issuers = g.resource, []string{found.issuer}
	return found, nil
}

func (g *grant) discoverIssuer(ctx context.Context, server *url.URL, issuer string) (*endpoint, error) {
	u, err := url.Parse(issuer)
	if err != nil {
		return nil, err
	}
	var metadata struct {
		Issuer   string `json:"issuer"`
		TokenURL string `json:"token_endpoint"`
		offers
	}
	if err := g.fetchFirst(ctx, server, []string{
		origin(u) + "/.well-known/oauth-authorization-server" + path(u),
		origin(u) + "/.well-known/openid-configuration" + path(u),
		origin(u) + path(u) + "/.well-known/openid-configuration",
	}, &metadata); err != nil {
		return nil, err
	}
	// Entra's metadata for many tenants has a placeholder where its address has "common" or "organizations".
	directory, _, _ := strings.Cut(strings.TrimPrefix(path(u), "/"), "/")
	metadata.Issuer = strings.Replace(metadata.Issuer, "{tenantid}", directory, 1)
	if !sameIssuer(metadata.Issuer, issuer) {
		return nil, fmt.Errorf("it names another issuer, %q", metadata.Issuer)
	}
	if metadata.TokenURL == "" {
		return nil, errors.New("it names no token endpoint")
	}
	if err := checkDiscovered(server, metadata.TokenURL); err != nil {
		return nil, err
	}
	found := &endpoint{
		issuer: metadata.Issuer, tokenURL: metadata.TokenURL, style: oauth2.AuthStyleInHeader, offers: metadata.offers,
	}
	if slices.Contains(metadata.Methods, "client_secret_post") &&
		!slices.Contains(metadata.Methods, "client_secret_basic") {
		found.style = oauth2.AuthStyleInParams
	}
	return found, nil
}

var errNoDocument = errors.New("there is none")

// fetchFirst reads the first candidate that answers. A 404 only means that the
// document is elsewhere, so any other failure is the one to report.
func (g *grant) fetchFirst(ctx context.Context, server *url.URL, candidates []string, into any) error {
	var failed, absent error
	for _, address := range slices.Compact(candidates) {
		if err := checkDiscovered(server, address); err != nil {
			return err
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, http.NoBody)
		if err != nil {
			return err
		}
		switch status, err := fetchJSON(g.http, request, into); {
		case err == nil:
			return nil
		case status == http.StatusNotFound:
			absent = fmt.Errorf("%w: %w", errNoDocument, err)
		case failed == nil:
			failed = err
		}
	}
	return cmp.Or(failed, absent)
}

// checkDiscovered vets an address that the server chose, not the operator. Plain
// HTTP is allowed only where the operator already uses it: on the server's own
// origin, or on this machine if the server is too.
func checkDiscovered(server *url.URL, address string) error {
	// One of them is shown to a person, with a query added that a fragment would swallow.
	if strings.ContainsFunc(address, func(c rune) bool { return c == '#' || c <= ' ' || c > '~' }) {
		return fmt.Errorf("the discovered address %q has a fragment, or a character that a URL must escape", address)
	}
	u, err := url.Parse(address)
	if err == nil && u.Host != "" &&
		(u.Scheme == "https" || origin(u) == origin(server) ||
			u.Scheme == "http" && trust.Loopback(u.Hostname()) && trust.Loopback(server.Hostname())) {
		return nil
	}
	return fmt.Errorf("the discovered address %q is not https", address)
}

func origin(u *url.URL) string { return strings.ToLower(u.Scheme + "://" + u.Host) }
func path(u *url.URL) string   { return strings.TrimSuffix(u.EscapedPath(), "/") }

func sameIssuer(a, b string) bool { return strings.TrimSuffix(a, "/") == strings.TrimSuffix(b, "/") }
