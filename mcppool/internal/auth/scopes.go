package auth

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

var challengeParameter = regexp.MustCompile(`([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]+))`)

// parseChallenge returns the parameters of a WWW-Authenticate header, by their lower-case names.
func parseChallenge(challenge string) map[string]string {
	parameters := map[string]string{}
	for _, match := range challengeParameter.FindAllStringSubmatch(challenge, -1) {
		parameters[strings.ToLower(match[1])] = match[2] + match[3]
	}
	return parameters
}

// scopesFor returns the scopes that the MCP server's challenge names, or else all that the server supports.
func (e *endpoint) scopesFor(challenge map[string]string) []string {
	return strings.Fields(cmp.Or(challenge["scope"], strings.Join(e.scopes, " ")))
}

// union returns the scopes of all lists, sorted and without repeats.
func union(scopes ...[]string) []string {
	all := slices.Concat(scopes...)
	slices.Sort(all)
	return slices.Compact(all)
}

// without returns the scopes that are not among the unwanted ones.
func without(scopes, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(scopes), func(scope string) bool { return slices.Contains(unwanted, scope) })
}

// withOfflineAccess adds the scope that some servers want before they give a refresh token.
func (e *endpoint) withOfflineAccess(scopes []string) []string {
	const offline = "offline_access"
	// Requesting no scope gets the server's default scopes, which requesting only this one would lose.
	if len(scopes) == 0 || !slices.Contains(e.metadata.Scopes, offline) {
		return scopes
	}
	return union(scopes, []string{offline})
}

func lacksScope(challenge string) bool {
	return parseChallenge(challenge)["error"] == "insufficient_scope"
}
