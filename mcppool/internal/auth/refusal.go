package auth

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/secret"
)

// maxDescription bounds what an error repeats of an authorization server's own words.
const maxDescription = 400

// tokenError is a token endpoint's refusal.
type tokenError struct {
	status            int
	code, description string
}

// newTokenError takes the credentials of the request out of the description, which may echo them.
func newTokenError(status int, code, description string, client Client, form url.Values) *tokenError {
	var credentials []string
	if client.ClientSecret != "" {
		login := url.QueryEscape(client.ClientID) + ":" + url.QueryEscape(client.ClientSecret)
		credentials = append(credentials, base64.StdEncoding.EncodeToString([]byte(login)), client.ClientSecret)
	}
	credentials = slices.Concat(credentials, form["client_assertion"], form["code"], form["code_verifier"],
		form["refresh_token"])
	for _, credential := range credentials {
		description = strings.NewReplacer(credential, secret.Mask, url.QueryEscape(credential),
			secret.Mask).Replace(description)
	}
	return &tokenError{status: status, code: code, description: description}
}

func (e *tokenError) Error() string {
	return fmt.Sprintf("the token endpoint answered %d %s", e.status, describe(e.code, e.description))
}

func (e *tokenError) temporary() bool {
	return e.status >= http.StatusInternalServerError || e.status == http.StatusTooManyRequests
}

func (e *tokenError) blamesClient() bool {
	return e.code == "invalid_client" || e.code == "unauthorized_client"
}

// final reports whether a refresh would be refused again, whatever the operator mends in the meantime.
// A reply without an OAuth error code is more likely a gateway's.
func (e *tokenError) final(clientRegistered bool) bool {
	passing := []string{"", "temporarily_unavailable", "server_error", "slow_down"}
	return !e.temporary() && !slices.Contains(passing, e.code) && (clientRegistered || !e.blamesClient())
}

// describe quotes an OAuth error's code and description.
func describe(code, description string) string {
	// Entra ends each with IDs and a time, which would make one lasting failure look like many.
	description, _, _ = strings.Cut(description, "Trace ID:")
	// Cut between words: half of an echoed secret would escape redaction.
	var words []string
	size := 0
	for word := range strings.FieldsSeq(description) {
		size += len(word) + 1
		if size > maxDescription {
			words = append(words, "...")
			break
		}
		words = append(words, word)
	}
	if len(words) == 0 {
		return fmt.Sprintf("%q", code)
	}
	return fmt.Sprintf("%q: %q", code, strings.Join(words, " "))
}
