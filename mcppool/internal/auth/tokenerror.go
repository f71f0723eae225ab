package auth

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/oauth2"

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
func newTokenError(refusal *oauth2.RetrieveError, client Client, form url.Values) *tokenError {
	var credentials []string
	if client.ClientSecret != "" {
		login := url.QueryEscape(client.ClientID) + ":" + url.QueryEscape(client.ClientSecret)
		credentials = append(credentials, base64.StdEncoding.EncodeToString([]byte(login)), client.ClientSecret)
	}
	credentials = slices.Concat(credentials, form["client_assertion"], form["code"], form["code_verifier"],
		form["refresh_token"])
	description := refusal.ErrorDescription
	for _, credential := range credentials {
		mask := strings.NewReplacer(credential, secret.Mask, url.QueryEscape(credential), secret.Mask)
		description = mask.Replace(description)
	}
	return &tokenError{status: refusal.Response.StatusCode, code: refusal.ErrorCode, description: description}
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

// final reports whether the refresh would always be refused, so that only a new sign-in helps. A reply without an
// OAuth error code is not final, since it probably comes from a gateway. Nor is the rejection of a configured
// client, because the operator can correct its secret.
func (e *tokenError) final(clientRegistered bool) bool {
	transient := []string{"", "temporarily_unavailable", "server_error", "slow_down"}
	return !e.temporary() && !slices.Contains(transient, e.code) && (clientRegistered || !e.blamesClient())
}

// describe quotes an OAuth error's code and description.
func describe(code, description string) string {
	// Microsoft Entra ends each description with IDs and a time, which would make every repeat of one failure look
	// new.
	description, _, _ = strings.Cut(description, "Trace ID:")
	// The description is cut between words, because half of a secret that it echoes would not be recognised and
	// redacted.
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
