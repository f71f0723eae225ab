package mcppool

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// This file expands ${tenant} and ${user} in the settings that a connection is opened with. Servers name their
// files after the result, so changing how it is made would cut users off from their data.

const (
	tenantVariable = "${tenant}"
	userVariable   = "${user}"

	// maxUserName leaves room, in a file name of 255 bytes, for a tenant's name and an extension.
	maxUserName = 128
	// keptOfLongName is how much of a longer name stays readable before its hash.
	keptOfLongName = 32
)

// plainTenant matches the tenant names that can be put in a path, a flag, a URL or a header without changing its
// meaning.
var plainTenant = regexp.MustCompile(`^[A-Za-z0-9](\.?[A-Za-z0-9_-])*$`)

// mentions reports whether any setting that a connection is opened with contains the variable.
func (s Server) mentions(variable string) bool {
	return strings.Contains(s.Dir, variable) || s.commandMentions(variable) || s.requestMentions(variable)
}

func (s Server) commandMentions(variable string) bool {
	return anyContains(slices.AppendSeq(slices.Clone(s.Args), maps.Values(s.Env)), variable)
}

func (s Server) requestMentions(variable string) bool {
	return anyContains(slices.AppendSeq([]string{s.URL}, maps.Values(s.Headers)), variable)
}

func anyContains(values []string, text string) bool {
	return slices.ContainsFunc(values, func(value string) bool { return strings.Contains(value, text) })
}

// expandedFor returns the settings of the identity's connections.
func (s Server) expandedFor(id identity) Server {
	s.Dir = id.expand(s.Dir)
	s.URL = id.expand(s.URL)
	s.Env = mapValues(s.Env, id.expand)
	s.Headers = mapValues(s.Headers, id.expand)
	s.Args = slices.Clone(s.Args)
	for i, arg := range s.Args {
		s.Args[i] = id.expand(arg)
	}
	return s
}

// expand fills in one setting. If it contains ${user}, no two identities get the same result,
// even where letter case is ignored.
func (id identity) expand(setting string) string {
	if !strings.Contains(setting, userVariable) {
		return strings.ReplaceAll(setting, tenantVariable, id.tenant)
	}
	return strings.NewReplacer(tenantVariable, id.tenant, userVariable, id.userNameIn(setting)).Replace(setting)
}

// userNameIn returns what ${user} stands for in a setting. Two tenants may have users with the same ID, so the
// name ends in "--" and the tenant, unless the setting already tells tenants apart. A name that is too long ends
// in "__h" and its hash. escapeName never produces "--" or "__h", so no user's ID can imitate either.
func (id identity) userNameIn(setting string) string {
	name := escapeName(id.user)
	if id.tenant != DefaultTenant && !identifiesTenant(setting, id.tenant) {
		name += "--" + escapeName(id.tenant)
	}
	if len(name) > maxUserName {
		return fmt.Sprintf("%s__h%x", name[:keptOfLongName], sha256.Sum256([]byte(name)))
	}
	return name
}

// leadingSign matches a first character that is no letter or digit. It does not match "$", which may begin another
// variable.
var leadingSign = regexp.MustCompile(`^[^$A-Za-z0-9]`)

// identifiesTenant reports whether the tenant can be read back from the expanded setting. That is so if ${tenant}
// comes before ${user}, and is followed by a character that does not occur in the tenant's name.
func identifiesTenant(setting, tenant string) bool {
	beforeUser, _, _ := strings.Cut(setting, userVariable)
	_, afterTenant, _ := strings.Cut(beforeUser, tenantVariable)
	sign := leadingSign.FindString(afterTenant)
	return sign != "" && !strings.Contains(tenant, sign) && escapeName(tenant) == tenant
}

// escapeName keeps lower-case letters and digits, and a ".", "-" or "_" between two of them. It writes every other
// byte as "__" and two hexadecimal digits. Unlike "%", "__" means nothing special to a shell, a URL or a format
// string, and is allowed in the name of a container's volume.
func escapeName(name string) string {
	plainAt := func(i int) bool {
		return 0 <= i && i < len(name) && ('a' <= name[i] && name[i] <= 'z' || '0' <= name[i] && name[i] <= '9')
	}
	var escaped []byte
	for i, c := range []byte(name) {
		joins := (c == '.' || c == '-' || c == '_') && plainAt(i-1) && plainAt(i+1)
		if plainAt(i) || joins {
			escaped = append(escaped, c)
		} else {
			escaped = fmt.Appendf(escaped, "__%02x", c)
		}
	}
	return string(escaped)
}
