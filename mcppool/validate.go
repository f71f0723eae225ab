package mcppool

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/mark3labs/mcp-go/mcp"
	"golang.org/x/net/http/httpguts"
)

// serverName allows no doubled or final underscore, so that "server__tool" can be split in only one way.
var serverName = regexp.MustCompile(`^[A-Za-z0-9](_?[A-Za-z0-9.-])*$`)

// Validate reports what is wrong with the settings, without connecting.
func (s Server) Validate() error {
	s = s.withDefaults(0)
	err := cmp.Or(s.validateTransport(), s.validateCredentials(), s.validatePooling(), s.validateTools())
	if err != nil {
		return fmt.Errorf("MCP server %q: %w", s.Name, err)
	}
	return nil
}

func (s Server) validateTransport() error {
	switch {
	case !serverName.MatchString(s.Name):
		return errors.New(`a name has letters, digits, ".", "-" and single "_" between them`)
	case (s.Command == "") == (s.URL == ""):
		return errors.New("set either a command or a URL")
	case !slices.Contains([]Transport{TransportStdio, TransportHTTP, TransportSSE}, s.Transport):
		return fmt.Errorf("transport %q is not stdio, http or sse", s.Transport)
	case (s.Transport == TransportStdio) != (s.Command != ""):
		return errors.New("a command goes with transport stdio, and a URL with http or sse")
	case s.Protocol != "" && !mcp.IsValidProtocolVersion(s.Protocol):
		return fmt.Errorf("protocol %q is not one of %s", s.Protocol, strings.Join(mcp.ValidProtocolVersions, ", "))
	case s.Transport == TransportSSE && mcp.IsModernProtocol(s.Protocol):
		return fmt.Errorf("protocol %s has no sse transport", s.Protocol)
	case s.Command != "":
		return nil
	case len(s.Args) > 0 || len(s.Env) > 0 || s.Dir != "":
		return errors.New("args, env and dir need a command")
	}
	return validateEndpoint("URL", identity{tenant: DefaultTenant}.expand(s.URL), s.Headers)
}

func (s Server) validateCredentials() error {
	ways := 0
	for _, set := range []bool{s.BearerToken != "", s.OAuth != nil, s.UserTokenURL != ""} {
		if set {
			ways++
		}
	}
	switch {
	case s.Command != "" && ways+len(s.Headers) > 0:
		return errors.New("headers and tokens need a URL; give a command its secrets in env")
	case ways > 1:
		return errors.New("set only one of a bearer token, OAuth and a user token URL")
	case !httpguts.ValidHeaderFieldValue(s.BearerToken):
		return errors.New("the bearer token contains a line break or another control character")
	case s.UserTokenURL != "":
		return validateEndpoint("user token URL", s.UserTokenURL, s.UserTokenHeaders)
	case len(s.UserTokenHeaders) > 0:
		return errors.New("user token headers need a user token URL")
	case s.OAuth == nil:
		return nil
	case s.OAuth.TokenURL != "":
		if err := validateEndpoint("OAuth token URL", s.OAuth.TokenURL, nil); err != nil {
			return err
		}
	}
	return s.OAuth.client().Validate()
}

// validateEndpoint checks an address and its headers. Its errors quote neither the address nor a header's value,
// since both may contain a secret.
func validateEndpoint(what, address string, headers map[string]string) error {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return fmt.Errorf("the %s is not a valid http:// or https:// address", what)
	}
	for name, value := range headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("header %q has an invalid name or value", name)
		}
	}
	return nil
}

func (s Server) validatePooling() error {
	switch {
	case !slices.Contains([]Scope{ScopeShared, ScopeUser, ScopeSession, ScopeRun}, s.Scope):
		return fmt.Errorf("scope %q is not shared, user, session or run", s.Scope)
	case s.Spares < -1 || s.MaxConcurrentWrites < -1 || s.MaxConnections < 0:
		return errors.New("a limit is negative")
	case min(s.IdleTimeout, s.ConnectTimeout, s.WaitTimeout, s.CallTimeout, s.HealthInterval) < 0:
		return errors.New("a duration is negative")
	case s.ShareAcrossTenants && s.mentions(tenantVariable):
		return errors.New("a connection shared across tenants cannot use " + tenantVariable)
	case s.requestMentions(userVariable):
		return errors.New(userVariable + " works only in args, env, dir and injected arguments")
	case s.ShareAcrossTenants && s.NeedsUser():
		return errors.New("a user's own connection cannot be shared across tenants")
	case s.Scope == ScopeShared && s.mentions(userVariable):
		return errors.New(userVariable + " in args, env or dir needs scope user, session or run")
	}
	return nil
}

func (s Server) validateTools() error {
	for name, tool := range s.Tools {
		if tool.Timeout < 0 {
			return fmt.Errorf("tool %q: the timeout is negative", name)
		}
		if _, both := tool.Inject[tool.OperationIDArgument]; both {
			return fmt.Errorf("tool %q: argument %q is both injected and the operation ID",
				name, tool.OperationIDArgument)
		}
		if err := validateInject(tool.Inject); err != nil {
			return fmt.Errorf("tool %q: %w", name, err)
		}
	}
	return validateInject(s.Inject)
}

func validateInject(arguments map[string]json.RawMessage) error {
	for name, value := range arguments {
		if !json.Valid(value) {
			return fmt.Errorf("injected argument %q is not JSON", name)
		}
	}
	return nil
}
