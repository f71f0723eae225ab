package config

import (
	"errors"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/config/document"
)

// scopeMissing is the message for a stdio server without a scope. It does not say which credential names a user:
// the message would then change when that key is revoked, and the edit would be refused for adding a problem.
const scopeMissing = "is required for a stdio server where credentials name end users: " +
	"user gives each their own process, and shared lets them see one another's data"

// requireScopes makes each stdio server state its scope once credentials name end users. With the default scope they
// would all share one process, and so see one another's data.
func (l *loader) requireScopes(section document.Node, specs map[string]ServerSpec) {
	if !l.Auth.namesUsers() {
		return
	}
	for _, name := range section.Keys() {
		at := section.Key(name)
		isStdio := at.Key("command").Source() != "" // as written, because the command's variable may be unset here
		if isStdio && specs[name].Scope == "" {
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
