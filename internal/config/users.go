package config

import (
	"errors"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/config/document"
)

// scopeMissing names no credential, so that an edit of the keys does not make it a new problem.
const scopeMissing = "is required for a stdio server where credentials name end users: " +
	"user gives each their own process, and shared lets them see one another's data"

// requireScopes keeps end users from sharing a process, and so its data, by default.
func (l *loader) requireScopes(section document.Node, specs map[string]ServerSpec) {
	if !l.Auth.namesUsers() {
		return
	}
	for _, name := range section.Keys() {
		// A command whose variable is not set here still makes a stdio server.
		if at := section.Key(name); at.Key("command").Source() != "" && specs[name].Scope == "" {
			at.Key("scope").Errorf(scopeMissing)
		}
	}
}

func (a Auth) namesUsers() bool {
	if a.JWT != nil && a.JWT.UserClaim != "" {
		return true
	}
	return slices.ContainsFunc(a.APIKeys, func(key APIKey) bool { return key.User != "" })
}

// LacksScope reports whether a file or an edit was refused because a stdio server states no scope.
func LacksScope(err error) bool {
	problems, _ := errors.AsType[document.Problems](err)
	return slices.ContainsFunc(problems, func(p document.Problem) bool {
		return strings.HasSuffix(p.Message, scopeMissing)
	})
}
