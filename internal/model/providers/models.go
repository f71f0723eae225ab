package providers

import (
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/runnel-dev/runnel/internal/model/catalog"
)

// Model is what is known of one of a provider's models.
type Model struct {
	catalog.Model
	Like string // the model's usual name, if a deployment or a gateway has renamed it
}

// Model returns what is known of a model: its entry in [Config.Models], or else its row in package catalog.
func (c Config) Model(name string) Model {
	if m, ok := c.Models[name]; ok {
		return m
	}
	return Model{Model: c.Listed(name)}
}

// listing is all that a lookup in the catalog depends on.
type listing struct{ provider, kind, baseURL, model string }

// listings caches lookups in the catalog, which are too slow to repeat for each turn.
var listings, _ = lru.New[listing, catalog.Model](1024) // the size is valid

// Listed returns what the catalog says of a model at this provider.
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

// Hosted reports whether the provider is at the address of a service whose models the catalog lists.
func (c Config) Hosted() bool {
	s, byHost := c.service()
	return byHost && s.name != "ollama"
}
