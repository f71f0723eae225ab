package auth

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/golang-jwt/jwt/v5"

	"github.com/runnel-dev/runnel/internal/service"
)

var allScopes = []string{service.ScopeRun, service.ScopeRead, service.ScopeApprove, service.ScopeAdmin}

// claimRules turns the claims of a verified token into a principal.
type claimRules struct{ JWT }

// principal refuses a token that lacks a claim wherever the lack would give it more rights: the
// default tenant is the operator's, and a principal without a user sees every user.
func (r claimRules) principal(claims jwt.MapClaims) (*service.Principal, error) {
	if err := r.checkRecipient(claims); err != nil {
		return nil, err
	}
	tenant, err := r.tenant(claims)
	if err != nil {
		return nil, err
	}
	user, err := r.user(claims)
	if err != nil {
		return nil, err
	}
	scopes, err := r.scopes(claims)
	if err != nil {
		return nil, err
	}
	return &service.Principal{Name: credentialName(claims), Tenant: tenant, User: user, Scopes: scopes}, nil
}

// credentialName returns the name under which a token's answers are recorded.
func credentialName(claims jwt.MapClaims) string {
	subject, _ := claims.GetSubject()
	if subject == "" || len(subject) > 256 || strings.ContainsFunc(subject, unicode.IsControl) {
		return "jwt"
	}
	return "jwt:" + subject
}

// checkRecipient refuses a token that was issued for another service. A token without an audience is
// accepted if its client is listed. A token with a wrong audience never is.
func (r claimRules) checkRecipient(claims jwt.MapClaims) error {
	needsClient := len(r.ClientIDs) > 0
	client, _ := claims["client_id"].(string)
	if needsClient && !slices.Contains(r.ClientIDs, client) {
		return fmt.Errorf("auth.jwt.client_ids does not list the token's client_id, %.100q", client)
	}
	if _, present := claims["aud"]; !present {
		if needsClient {
			return nil
		}
		return errors.New("the aud claim is required, unless auth.jwt.client_ids lists the token's client_id")
	}
	audiences, _ := claims.GetAudience() // a malformed claim names none
	if r.Audience == "" || !slices.Contains(audiences, r.Audience) {
		return fmt.Errorf("token has invalid audience: none of %.100q is auth.jwt.audience", audiences)
	}
	return nil
}

func (r claimRules) tenant(claims jwt.MapClaims) (string, error) {
	claim, present := findClaim(claims, r.TenantClaim)
	if !present && !r.RequireTenant {
		return service.DefaultTenant, nil
	}
	names := tenantsIn(claim)
	slices.Sort(names)
	names = slices.Compact(names)
	switch {
	case len(names) == 0 || names[0] == "":
		return "", fmt.Errorf("the token's %q claim must name a tenant", r.TenantClaim)
	case len(names) > 1:
		return "", fmt.Errorf("the token's %q claim names %d tenants; ask for a token for one",
			r.TenantClaim, len(names))
	}
	return names[0], nil
}

// tenantsIn returns the tenants that a claim names. The claim can be a name, an object that maps names
// to objects, or a list of either. Anything else gives one empty name, which is refused. That includes
// {"id": "acme"}, which would otherwise put every principal in the tenant "id".
func tenantsIn(claim any) []string {
	var names []string
	switch claim := claim.(type) {
	case string:
		names = append(names, claim)
	case []any:
		for _, item := range claim {
			names = append(names, tenantsIn(item)...)
		}
	case map[string]any:
		for name, details := range claim {
			if _, isObject := details.(map[string]any); !isObject {
				return []string{""}
			}
			names = append(names, name)
		}
	default:
		return []string{""}
	}
	return names
}

func (r claimRules) user(claims jwt.MapClaims) (string, error) {
	if r.UserClaim == "" {
		return "", nil
	}
	claim, _ := findClaim(claims, r.UserClaim)
	user, _ := claim.(string)
	if user == "" {
		return "", fmt.Errorf("the token's %q claim must name a user", r.UserClaim)
	}
	return user, nil
}

// scopes returns Runnel's scopes among the words of all scope claims. A token with none could do
// nothing, so it is refused here, where the cause is known.
func (r claimRules) scopes(claims jwt.MapClaims) ([]string, error) {
	var words []string
	for _, name := range r.ScopeClaims {
		claim, _ := findClaim(claims, name)
		words = append(words, wordsIn(claim)...)
	}
	var granted, bare []string
	for _, scope := range allScopes {
		hasBare := slices.Contains(words, scope)
		hasPrefixed := slices.ContainsFunc(r.ScopePrefixes, func(prefix string) bool {
			return slices.Contains(words, prefix+scope)
		})
		switch {
		case hasPrefixed || hasBare && r.BareScopes:
			granted = append(granted, scope)
		case hasBare:
			bare = append(bare, scope)
		}
	}
	if len(granted) == 0 {
		return nil, service.Errorf(service.PermissionDenied, "SCOPE_MISSING", "%s", r.whyNoScope(bare))
	}
	return granted, nil
}

// whyNoScope tells the operator what to change. bare lists the scopes that the token has without a prefix.
func (r claimRules) whyNoScope(bare []string) string {
	if len(bare) > 0 {
		return fmt.Sprintf("the token's scope %q lacks Runnel's prefix, so it may be meant for another service: "+
			"have the identity provider issue %q, or set auth.jwt.bare_scopes: true on the server",
			bare[0], r.ScopePrefixes[0]+bare[0])
	}
	return fmt.Sprintf(
		"the token has none of Runnel's scopes, such as %q, in the claims %q that auth.jwt.scope_claim names",
		r.ScopePrefixes[0]+service.ScopeRun, r.ScopeClaims)
}

// wordsIn returns the words of a claim that is either a list of strings, or one string with spaces.
func wordsIn(claim any) []string {
	text, _ := claim.(string)
	words := strings.Fields(text)
	list, _ := claim.([]any)
	for _, item := range list {
		if word, ok := item.(string); ok {
			words = append(words, word)
		}
	}
	return words
}

// findClaim returns the claim of that name, or else the one to which the name is a path with dots.
// Names may hold dots themselves, as URLs do, so the longest name that fits is tried first.
func findClaim(claims map[string]any, path string) (claim any, found bool) {
	if claim, found := claims[path]; found {
		return claim, true
	}
	for dot := strings.LastIndexByte(path, '.'); dot >= 0; dot = strings.LastIndexByte(path[:dot], '.') {
		inner, _ := claims[path[:dot]].(map[string]any)
		if inner == nil {
			continue
		}
		if claim, found := findClaim(inner, path[dot+1:]); found {
			return claim, true
		}
	}
	return nil, false
}
