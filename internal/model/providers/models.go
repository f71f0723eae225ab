package providers

import (
	"cmp"
	"net/url"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/runnel-dev/runnel/internal/model/catalog"
)

// Model is what is known of one of a provider's models.
type Model struct {
	catalog.Model
	Like string // the name of the model that it is, if it goes by another: a deployment's or a gateway's
}

// Model returns what is known of a model: its entry in [Config.Models], or else its row of the table.
func (c Config) Model(name string) Model {
	if m, ok := c.Models[name]; ok {
		return m
	}
	return Model{Model: c.Listed(name)}
}

type listing struct{ provider, kind, baseURL, model string }

// listings spares each turn the search of the table.
var listings, _ = lru.New[listing, catalog.Model](1024) // the size is valid

// Listed returns what the table says of a model at this provider.
func (c Config) Listed(name string) catalog.Model {
	key := listing{c.Name, c.Type, c.BaseURL, name}
	m, ok := listings.Get(key)
	if !ok {
		s, _ := c.service()
		m = catalog.Lookup(s.name, name)
		listings.Add(key, m)
	}
	return m
}

// Hosted reports whether the provider is at the address of a service whose models the table lists.
func (c Config) Hosted() bool {
	s, byHost := c.service()
	return byHost && s.name != "ollama"
}

func (c Config) service() (s service, byHost bool) {
	if c.IsCloud() {
		s, _ = findService(c.Type, "", "")
		return s, true
	}
	base, err := url.Parse(cmp.Or(strings.TrimSpace(c.BaseURL), protocols[c.Type].baseURL))
	if err != nil { // New reports it
		return service{}, false
	}
	return findService(c.Name, base.Hostname(), base.Port())
}
