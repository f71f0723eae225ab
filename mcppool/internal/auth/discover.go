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

// endpoint says where and how to request a token for one MCP server.
type endpoint struct {
	issuer, tokenURL string
	resource         string           // the MCP server's name for itself
	scopes           []string         // the scopes that the MCP server says it supports
	style            oauth2.AuthStyle // where the client's secret goes in a request

	// The other fields are set only by discovery.
	issuers  []string // the authorization servers that the MCP server names, in its own spelling
	metadata issuerMetadata
}

// issuerMetadata is the part of an authorization server's metadata that signing in needs.
type issuerMetadata struct {
	AuthorizationURL string   `json:"authorization_endpoint"`
	RegistrationURL  string   `json:"registration_endpoint"`
	RevocationURL    string   `json:"revocation_endpoint"`
	Methods          []string `json:"token_endpoint_auth_methods_supported"`
	ChallengeMethods []string `json:"code_challenge_methods_supported"`
	Scopes           []string `json:"scopes_supported"`
	ClientDocuments  bool     `json:"client_id_metadata_document_supported"`
	SendsIssuer      bool     `json:"authorization_response_iss_parameter_supported"`
}

// discover follows the MCP server's resource metadata (RFC 9728) to its authorization server's metadata (RFC
// 8414). metadataURL is where the server's challenge said that the first is, or "" to look in the usual places.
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
	err = g.fetchFirst(ctx, server, candidates, &resource)
	switch {
	case err == nil:
	case !g.client.signsIn():
		return nil, fmt.Errorf("read the resource metadata (or set a token URL): %w", err)
	case errors.Is(err, errNoDocument) && metadataURL == "":
		// In revision 2025-03-26 a server has no resource metadata, and is its own authorization server.
		return g.discoverOwnIssuer(ctx, server)
	default:
		return nil, fmt.Errorf("read the resource metadata: %w", err)
	}
	// The metadata must describe this very server. Otherwise the server could obtain a token that is meant for
	// another.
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
	found.resource = resource.Resource
	found.scopes = resource.Scopes
	found.issuers = resource.Issuers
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
	found.resource = g.resource
	found.issuers = []string{found.issuer}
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
		issuerMetadata
	}
	candidates := []string{
		origin(u) + "/.well-known/oauth-authorization-server" + path(u),
		origin(u) + "/.well-known/openid-configuration" + path(u),
		origin(u) + path(u) + "/.well-known/openid-configuration",
	}
	if err := g.fetchFirst(ctx, server, candidates, &metadata); err != nil {
		return nil, err
	}
	// Microsoft Entra's metadata for the directories "common" and "organizations" has "{tenantid}" in place of the
	// directory in its issuer.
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
		issuer:   metadata.Issuer,
		tokenURL: metadata.TokenURL,
		style:    oauth2.AuthStyleInHeader,
		metadata: metadata.issuerMetadata,
	}
	if slices.Contains(metadata.Methods, "client_secret_post") &&
		!slices.Contains(metadata.Methods, "client_secret_basic") {
		found.style = oauth2.AuthStyleInParams
	}
	return found, nil
}

var errNoDocument = errors.New("there is none")

// fetchFirst decodes the first of the candidate addresses that has a document. A 404 only means that the document
// is elsewhere, so if none has it, any other failure is reported in preference.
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
		status, err := fetchJSON(g.http, request, into)
		switch {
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

// checkDiscovered checks an address that comes from a server and not from the operator. It must be https, except
// where the operator already uses plain HTTP: on the MCP server's own origin, or on this machine if the MCP server
// is on it too.
func checkDiscovered(server *url.URL, address string) error {
	// The authorization endpoint is shown to a person, so it may have no control characters. It also gets a query
	// appended, which a fragment would swallow.
	if strings.ContainsFunc(address, func(c rune) bool { return c == '#' || c <= ' ' || c > '~' }) {
		return fmt.Errorf("the discovered address %q has a fragment, or a character that a URL must escape", address)
	}
	u, err := url.Parse(address)
	if err == nil && u.Host != "" {
		bothLocal := u.Scheme == "http" && trust.Loopback(u.Hostname()) && trust.Loopback(server.Hostname())
		if u.Scheme == "https" || origin(u) == origin(server) || bothLocal {
			return nil
		}
	}
	return fmt.Errorf("the discovered address %q is not https", address)
}

func origin(u *url.URL) string { return strings.ToLower(u.Scheme + "://" + u.Host) }
func path(u *url.URL) string   { return strings.TrimSuffix(u.EscapedPath(), "/") }

func sameIssuer(a, b string) bool { return strings.TrimSuffix(a, "/") == strings.TrimSuffix(b, "/") }
