package model

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"sync"
)

// Toolset is an immutable list of tools, safe for concurrent use. It keeps each protocol's encoding
// of itself, so make one per catalog change and not one per request. A nil *Toolset is empty.
type Toolset struct {
	tools     []Tool
	names     map[string]string // alias to real name
	encodings sync.Map          // Encoder to func() Encoding
}

// Omission is a tool that a provider is not offered.
type Omission struct {
	Tool   string // the real name
	Reason string
}

// Encoding is a toolset in one protocol's form. It is shared: do not change it.
type Encoding struct {
	JSON    []byte // nil if no tool is offered
	Omitted []Omission
}

// Encoder writes tools in one protocol's form. Its address keys the cache in a [Toolset].
type Encoder interface {
	EncodeTools(tools []Tool) Encoding
}

// NewToolset keeps the order of tools. The caller must not change their schemas afterwards.
func NewToolset(tools []Tool) *Toolset {
	s := &Toolset{tools: slices.Clone(tools), names: make(map[string]string, len(tools))}
	for _, t := range slices.Backward(tools) { // of two that share an alias, the first is offered
		s.names[Alias(t.Name)] = t.Name
	}
	return s
}

// Tools lists the tools by their real names. Do not change the result.
func (s *Toolset) Tools() []Tool {
	if s == nil {
		return nil
	}
	return s.tools
}

// Offers reports whether one of the tools has the given alias.
func (s *Toolset) Offers(alias string) bool {
	return s != nil && s.names[alias] != ""
}

// Encoded returns the toolset as e writes it, which is worked out on first use.
func (s *Toolset) Encoded(e Encoder) Encoding {
	if s == nil {
		return Encoding{}
	}
	cached, ok := s.encodings.Load(e)
	if !ok {
		cached, _ = s.encodings.LoadOrStore(e, sync.OnceValue(func() Encoding { return e.EncodeTools(s.tools) }))
	}
	return cached.(func() Encoding)()
}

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
	maxAlias  = 64
	hashBytes = 5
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
	return string(hex.AppendEncode(append(alias, '_'), sum[:hashBytes]))
}

func startsName(c byte) bool { return c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }

func inName(c byte) bool { return startsName(c) || c == '-' || '0' <= c && c <= '9' }
