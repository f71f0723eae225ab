package model

import (
	"crypto/sha256"
	"encoding/hex"
)

// RealName undoes [Alias] for the tools on offer and for those called earlier in the conversation.
// Any other name comes back unchanged.
func (r *Request) RealName(alias string) string {
	if r.Tools != nil {
		if name, ok := r.Tools.names[alias]; ok {
			return name
		}
	}
	for i := range r.Messages {
		for _, c := range r.Messages[i].Calls {
			if Alias(c.Name) == alias {
				return c.Name
			}
		}
	}
	return alias
}

const (
	maxAlias  = 64 // the longest tool name that every provider accepts
	hashBytes = 5  // how much of a name's hash goes into its alias
)

// Alias is the name under which models see a tool. A name that every provider accepts is its own
// alias; any other is cleaned, shortened and given a hash of itself. The alias depends on nothing
// but the name, so it is the same on every worker and whatever else is on offer.
func Alias(name string) string {
	portable := name != "" && len(name) <= maxAlias && startsName(name[0])
	for i := 0; portable && i < len(name); i++ {
		portable = inName(name[i])
	}
	if portable {
		return name
	}
	alias := make([]byte, 0, maxAlias)
	if name == "" || !startsName(name[0]) {
		alias = append(alias, '_')
	}
	for i := 0; i < len(name) && len(alias) < maxAlias-1-2*hashBytes; i++ {
		if inName(name[i]) {
			alias = append(alias, name[i])
		} else {
			alias = append(alias, '_')
		}
	}
	sum := sha256.Sum256([]byte(name))
	alias = append(alias, '_')
	return string(hex.AppendEncode(alias, sum[:hashBytes]))
}

func startsName(c byte) bool { return c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }

func inName(c byte) bool { return startsName(c) || c == '-' || '0' <= c && c <= '9' }
