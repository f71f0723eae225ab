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

// clientIdentity is how one authorization server knows this client.
type clientIdentity struct {
	Client
	style oauth2.AuthStyle

	registered bool     // the pool registered the client itself, and can do so again
	scopes     []string // the scopes that it was registered for
}

// lacks reports whether the client has to register again before it can request the scopes.
func (id *clientIdentity) lacks(scopes []string) bool {
	return id.registered && len(without(scopes, id.scopes)) > 0
}

// identify chooses the client to sign in with: the configured one, else the one that the client ID metadata
// document at the address document describes, else a new one that it registers for the scopes.
func (g *grant) identify(
	ctx context.Context, found *endpoint, redirectURL, document string, scopes []string,
) (*clientIdentity, error) {
	switch {
	case g.client.ClientID != "":
		return &clientIdentity{Client: g.client, style: found.style}, nil
	case document != "" && found.metadata.ClientDocuments:
		return &clientIdentity{Client: Client{ClientID: document}}, nil
	case found.metadata.RegistrationURL == "":
		return nil, fmt.Errorf("%q registers no clients: register one there, and set its client ID", found.issuer)
	}
	id, err := g.register(ctx, found, redirectURL, scopes)
	if err != nil {
		return nil, fmt.Errorf("register a client: %w", err)
	}
	return id, nil
}

// register makes a new client (RFC 7591), without a secret if the server allows that.
func (g *grant) register(
	ctx context.Context, found *endpoint, redirectURL string, scopes []string,
) (*clientIdentity, error) {
	const none, basic, post = "none", "client_secret_basic", "client_secret_post"
	method := basic
	if slices.Contains(found.metadata.Methods, none) {
		method = none
	} else if found.style == oauth2.AuthStyleInParams {
		method = post
	}
	kind := "web"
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
	address := found.metadata.RegistrationURL
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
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
	g.reportSecrets(reply.Secret)

	id := &clientIdentity{Client: Client{ClientID: reply.ID}, registered: true, scopes: union(scopes)}
	method = cmp.Or(reply.Method, method)
	switch method {
	case none:
	case basic:
		id.ClientSecret = reply.Secret
		id.style = oauth2.AuthStyleInHeader
	case post:
		id.ClientSecret = reply.Secret
		id.style = oauth2.AuthStyleInParams
	default:
		return nil, fmt.Errorf("the authentication method %q is not supported", method)
	}
	return id, nil
}
