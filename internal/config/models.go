package config

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config/document"
	"github.com/runnel-dev/runnel/internal/model/catalog"
	"github.com/runnel-dev/runnel/internal/model/providers"
)

// Model returns what is known of "provider/model", from the file and the built-in table.
func (c *Config) Model(ref string) providers.Model {
	provider, name, _ := strings.Cut(ref, "/")
	return c.Providers[provider].Model(name)
}

// loadModels reads a provider's models section. Each entry starts from what the built-in table has for that model,
// and replaces what it states.
func (l *loader) loadModels(at document.Node, provider string, specs map[string]modelSpec) {
	if len(specs) == 0 {
		return
	}
	p := l.Providers[provider]
	p.Models = make(map[string]providers.Model, len(specs))
	for name, spec := range specs {
		m := providers.Model{Model: p.Listed(name)}
		if spec.Like != "" {
			m = like(at.Key(name).Key("like"), spec.Like)
		}
		m.ContextWindow = cmp.Or(spec.ContextWindow, m.ContextWindow)
		m.MaxOutput = cmp.Or(spec.MaxOutput, m.MaxOutput)
		if spec.Price != nil {
			m.Price = spec.Price.price()
		}
		if spec.Levels != nil {
			m.Levels = spec.Levels
		}
		if spec.Temperature != "" {
			// The table writes "always" as the empty string.
			m.Temperature = catalog.Sampling(strings.TrimPrefix(spec.Temperature, "always"))
		}
		if spec.Shutdown != "" {
			m.Shutdown = shutdownDate(at.Key(name).Key("shutdown"), spec.Shutdown)
		}
		p.Models[name] = m
	}
	l.Providers[provider] = p
}

// like returns the built-in table's entry for the model that a deployment or a gateway's model is said to be.
func like(at document.Node, ref string) providers.Model {
	provider, name, _ := strings.Cut(ref, "/")
	listed := catalog.Lookup(provider, name)
	if listed.ContextWindow == 0 && listed.Price == nil {
		at.Errorf("expected a model of the built-in table as provider/model, such as openai/gpt-6-luna")
	}
	return providers.Model{Model: listed, Like: name}
}

func shutdownDate(at document.Node, text string) string {
	if text == "none" {
		return ""
	}
	if _, err := time.Parse(time.DateOnly, text); err != nil {
		at.Errorf("expected a date such as 2027-04-01, or none")
	}
	return text
}

func (spec *priceSpec) price() *catalog.Price {
	price := &catalog.Price{Rates: spec.rates()}
	if long := spec.Long; long != nil {
		price.Long = new(long.rates())
		price.Above = long.Above
	}
	return price
}

func (spec ratesSpec) rates() catalog.Rates {
	return catalog.Rates{
		Input:      spec.Input,
		Output:     spec.Output,
		CacheRead:  *cmp.Or(spec.CacheRead, &spec.Input),
		CacheWrite: *cmp.Or(spec.CacheWrite, &spec.Input),
	}
}

// extraBodies reads an agent's extra_body and extra_body_for. Such fields belong to one provider's API. So
// extra_body goes only to the provider of the agent's own model, and never to a fallback at another provider.
func (l *loader) extraBodies(at document.Node, def *agent.Definition) {
	add := func(at document.Node, target string) {
		provider, _, _ := strings.Cut(target, "/")
		checkKey(at, "provider", provider, l.Providers)
		fields := at.JSON()
		if err := l.Providers[provider].CheckExtra(fields); err != nil && at.Whole() {
			at.Errorf("%v", err)
		}
		if def.ExtraBodies == nil {
			def.ExtraBodies = map[string]json.RawMessage{}
		}
		def.ExtraBodies[target] = fields
	}
	own, _, _ := strings.Cut(def.Model, "/")
	body := at.Key("extra_body")
	if body.Present() && own == "" {
		body.Errorf("needs the agent's model, to tell which provider gets it: set that, or use extra_body_for")
	} else if body.Present() && !at.Key("extra_body_for").Key(own).Present() {
		for _, target := range l.sameAPI(def) {
			add(body, target)
		}
	}
	for _, target := range at.Key("extra_body_for").Keys() {
		add(at.Key("extra_body_for").Key(target), target)
	}
}

// sameAPI returns the targets of extra_body. That is the provider of the agent's model, unless the provider is a
// cloud, which has a different API for each maker. There it is those of the agent's models that use the same API.
func (l *loader) sameAPI(def *agent.Definition) []string {
	own, ownName, _ := strings.Cut(def.Model, "/")
	p := l.Providers[own]
	if !p.IsCloud() {
		return []string{own}
	}
	return slices.DeleteFunc(ModelsOf(def), func(ref string) bool {
		provider, name, _ := strings.Cut(ref, "/")
		return provider != own || p.Protocol(name) != p.Protocol(ownName)
	})
}
