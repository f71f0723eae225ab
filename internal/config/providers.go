package config

import (
	"cmp"
	"errors"
	"strings"

	"github.com/runnel-dev/runnel/internal/config/document"
	"github.com/runnel-dev/runnel/internal/model/providers"
)

func (l *loader) loadProviders(at document.Node, specs map[string]providerSpec) {
	l.Providers = map[string]Provider{}
	getenv := func(name string) string {
		value, _ := l.lookupEnv(name)
		return value
	}
	for name, builtin := range providers.Builtins(getenv) {
		l.Providers[name] = Provider{Config: builtin}
		l.found.credential(builtin.APIKey) // a secret even if an entry replaces it
		l.found.address(builtin.BaseURL)
	}
	for name, spec := range specs {
		l.Providers[name] = l.provider(at.Key(name), name, spec)
		l.loadModels(at.Key(name).Key("models"), name, spec.Models)
	}
}

// provider lays an entry over the built-in provider of the same name, if there is one.
func (l *loader) provider(at document.Node, name string, spec providerSpec) Provider {
	p := l.Providers[name]
	p.Name, p.Type = name, cmp.Or(spec.Type, p.Type)
	p.Headers, p.IdleTimeout, p.MaxTokensField = spec.Headers, spec.IdleTimeout, spec.MaxTokensField
	p.Limits = spec.Limits
	if spec.BaseURL != "" {
		checkURL(at.Key("base_url"), strings.TrimSpace(spec.BaseURL))
		p.BaseURL, p.KeyVariable = spec.BaseURL, "" // a local server or a gateway may need no key
	} else if at.Key("base_url").Present() {
		// Falling back would send this entry's key and prompts to the protocol's maker.
		at.Key("base_url").Errorf("cannot be empty")
	}
	if at.Key("api_key").Present() {
		p.APIKey, p.KeyVariable = spec.APIKey, ""
	}
	l.found.credential(spec.APIKey)
	l.found.address(spec.BaseURL)
	l.found.settings(spec.Headers)

	if checkName(at, name); p.Type == "" && at.OK() {
		at.Key("type").Errorf("is required: one of %s", strings.Join(providers.Types(), ", "))
	}
	if at.Whole() {
		if _, err := providers.New(p.Config); err != nil {
			at.Errorf("%v", cmp.Or(errors.Unwrap(err), err))
		}
	}
	return p
}

func (l *loader) checkModel(at document.Node, ref string) {
	provider, name, _ := strings.Cut(ref, "/")
	if provider == "" || name == "" || strings.ContainsAny(ref, " \t\n") {
		at.Errorf("expected provider/model, where the provider is one of %s", strings.Join(sortedKeys(l.Providers), ", "))
	}
	checkKey(at, "provider", provider, l.Providers)
}
