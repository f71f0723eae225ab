package auth

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/oauth2"
)

// identity is who the client is to one authorization server.
type identity struct {
	Client
	style oauth2.AuthStyle

	registered bool     // by this program, which can register again
	scopes     []string // for which it is registered
}

// lacks reports whether asking for the scopes takes a new registration.
func (id *identity) lacks(scopes []string) bool {
	return id.registered && len(without(scopes, id.scopes)) > 0
}

// identify takes the address of the client's metadata document, or "", and the scopes to register for.
func (g *grant) identify(
	ctx context.Context, found *endpoint, redirectURL, document string, scopes []string,
) (*identity, error) {
	switch {
	case g.client.ClientID != "":
		return &identity{Client: g.client, style: found.style}, nil
	case document != "" && found.offers.ClientDocuments:
		return &identity{Client: Client{ClientID: document}}, nil
	case found.offers.RegistrationURL == "":
		return nil, fmt.Errorf("%q registers no clients: register one there, and set its client ID", found.issuer)
	}
	id, err := g.register(ctx, found, redirectURL, scopes)
	if err != nil {
		return nil, fmt.Errorf("register a client: %w", err)
	}
	return id, nil
}

// register makes a new client (RFC 7591), without a secret if the server allows that.
func (g *grant) register(ctx context.Context, found *endpoint, redirectURL string, scopes []string) (*identity, error) {
	const none, basic, post = "none", "client_secret_basic", "client_secret_post"
	method, kind := basic, "web"
	if slices.Contains(found.offers.Methods, none) {
		method = none
	} else if found.style == oauth2.AuthStyleInParams {
		method = post
	}
	if onThisMachine(redirectURL) {
		kind = "native"
	}
	metadata := map[string]any{
		"client_name": "Runnel", "application_type": kind, "redirect_uris": []string{redirectURL},
		"grant_types": []string{"authorization_code", "refresh_token"}, "response_types": []string{"code"},
		"token_endpoint_auth_method": method,
	}
	if len(scopes) > 0 { // Some servers grant a client only the scopes that it has registered for.
		metadata["scope"] = strings.Join(scopes, " ")
	}
	body, err := json.Marshal(metadata)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, found.offers.RegistrationURL,
		bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	var reply struct {
		ID     string `json:"client_id"`
		Secret string `json:"client_secret"`
		Method string `json:"token_endpoint_auth_method"`

		Error       string `json:"error"`
		Description string `json:"error_description"`
	}
	_, err = fetchJSON(g.http, request, &reply)
	if err != nil && reply.Error != "" {
		return nil, fmt.Errorf("%w %s", err, describe(reply.Error, reply.Description))
	}
	if err != nil {
		return nil, err
	}
	if reply.ID == "" {
		return nil, errors.New("the reply has no client_id")
	}
	g.report(reply.Secret)

	id := &identity{Client: Client{ClientID: reply.ID}, registered: true, scopes: union(scopes)}
	method = cmp.Or(reply.Method, method)
	switch method {
	case none:
	case basic:
		id.ClientSecret, id.style = reply.Secret, oauth2.AuthStyleInHeader
	case post:
		id.ClientSecret, id.style = reply.Secret, oauth2.AuthStyleInParams
	default:
		return nil, fmt.Errorf("the authentication method %q is not supported", method)
	}
	return id, nil
}
