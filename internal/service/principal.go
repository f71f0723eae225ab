package service

import (
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/names"
)

// The scopes that a principal can have.
const (
	ScopeRun     = "run"     // start and control runs and batches
	ScopeRead    = "read"    // list and read them
	ScopeApprove = "approve" // approve or deny a tool call
	ScopeAdmin   = "admin"   // all of these, and deleting
)

// DefaultTenant is the tenant of a credential that names none. Its admins are the operators.
const DefaultTenant = "default"

// Principal is who a request acts as. The zero value is allowed nothing.
type Principal struct {
	Name   string // the credential's name, which is recorded with the principal's answers
	Tenant string
	User   string // if set, the principal acts for this end user and sees nothing of any other
	Scopes []string
	// Credential is checked again every second while a call stays open. It is nil for a principal
	// that cannot be revoked.
	Credential Credential
}

// Credential is what a principal was authenticated with.
type Credential interface {
	// Recheck returns the principal that the credential stands for now, or says why it is no longer
	// valid. One goroutine calls it for all open calls, so it must be cheap and never wait for the network.
	Recheck() (Principal, error)
}

// Local is the principal of every request where no authentication is configured.
var Local = Principal{Name: "local", Tenant: DefaultTenant, Scopes: []string{ScopeAdmin}}

// A permission lists scopes, any one of which allows a use case. The scope admin allows all use cases.
type permission []string

var (
	mayRun     = permission{ScopeRun}
	mayRead    = permission{ScopeRead}
	mayApprove = permission{ScopeApprove}
	mayAdmin   = permission{ScopeAdmin}
	// Whoever starts a run must be able to resume its stream, so the scope run is enough to follow by ID.
	mayFollow = permission{ScopeRun, ScopeRead}
	// Which of the two scopes an answer needs depends on what the call waits for.
	mayAnswer = permission{ScopeRun, ScopeApprove}
)

func (p Principal) has(needed permission) bool {
	return slices.ContainsFunc(p.Scopes, func(scope string) bool {
		return scope == ScopeAdmin || slices.Contains(needed, scope)
	})
}

// HasScope lets a front door choose what to show or to try. Each use case still decides what is allowed.
func (p Principal) HasScope(scope string) bool { return p.has(permission{scope}) }

// RequireScope lets a front door refuse a call before it takes in a large request for a use case.
func (p Principal) RequireScope(scope string) error { return p.authorize(permission{scope}) }

// authorize refuses a principal that is malformed or lacks a permission. Every use case begins with it.
func (p Principal) authorize(needed permission) error {
	// The tenant becomes part of Redis keys and file paths, and the queue takes an empty one to mean all.
	if !names.Valid(p.Tenant) || checkName("user", p.User) != nil {
		return Errorf(Unauthenticated, "UNAUTHENTICATED", "the credential names no valid tenant and user")
	}
	if !p.has(needed) {
		return lacksScope(needed)
	}
	return nil
}

func lacksScope(needed permission) *Error {
	return Errorf(PermissionDenied, "SCOPE_MISSING", "the credential needs the scope %s", strings.Join(needed, " or "))
}

// isOperator reports whether the principal runs the service itself, and so may see what all tenants share.
func (p Principal) isOperator() bool { return p.Tenant == DefaultTenant && p.has(mayAdmin) }

// authorizeOperator refuses everyone but an operator.
func (p Principal) authorizeOperator() error {
	if err := p.authorize(mayAdmin); err != nil {
		return err
	}
	if !p.isOperator() {
		return Errorf(PermissionDenied, "SCOPE_MISSING",
			"the workers serve all tenants, so this needs the scope admin in the tenant %q", DefaultTenant)
	}
	return nil
}

// sees reports whether the principal may know of what belongs to an end user of its own tenant.
func (p Principal) sees(user string) bool { return p.User == "" || p.User == user }

// actingUser returns the end user that a request acts for, given the one that it names. A principal
// that is bound to one end user cannot act for another.
func (p Principal) actingUser(named string) (string, error) {
	if named == "" {
		return p.User, nil
	}
	if !p.sees(named) {
		return "", Errorf(PermissionDenied, "OTHER_USER", "the credential is for another user").about("user")
	}
	return named, checkName("user", named)
}
