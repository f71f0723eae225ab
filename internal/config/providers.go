package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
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
	builtins := providers.Builtins(getenv)
	for name, builtin := range builtins {
		l.Providers[name] = Provider{Config: builtin}
		l.found.credential(builtin.APIKey) // it is a secret even if an entry of the file replaces it
		l.found.credential(builtin.Token)
		l.found.address(builtin.BaseURL)
	}
	for name, spec := range specs {
		base := inherited(at.Key(name), name, spec, builtins)
		l.Providers[name] = l.provider(at.Key(name), name, spec, base)
		l.loadModels(at.Key(name).Key("models"), name, spec.Models)
	}
	for name, p := range l.Providers {
		p.Session = p.NewSession()
		l.Providers[name] = p
	}
}

// closedNames are the built-in providers that an entry of the same name always builds on. A file may give any other
// built-in name to a provider of its own, so a new built-in service never changes what an existing file means.
var closedNames = []string{"openai", "anthropic", "gemini", "openrouter", "ollama"}

// inherited returns the built-in settings that an entry of the file starts from. A key from the environment is
// inherited only by the provider that it is meant for, so that it is never sent anywhere else.
func inherited(
	at document.Node, name string, spec providerSpec, builtins map[string]providers.Config,
) providers.Config {
	base := builtins[name]
	kind := cmp.Or(spec.Type, base.Type)
	if slices.Contains(providers.CloudTypes(), kind) {
		base = builtins[kind]
		namesAccount := spec.Profile != "" || spec.Project != "" || spec.Location != "" || spec.CredentialsFile != ""
		if name != kind || namesAccount {
			base.APIKey = ""
			base.Token = ""
		}
		return base
	}
	if spec.Type == "" || slices.Contains(closedNames, name) {
		return base
	}
	// With a type and an address, the entry is a provider of the file's own that only shares the name.
	if at.Key("base_url").Present() {
		return providers.Config{}
	}
	if base.IsCloud() {
		at.Key("type").Errorf("needs a base_url beside it; without a type, %s picks the protocol for each model", name)
		return providers.Config{}
	}
	return base
}

// provider returns base with the settings that an entry of the file states.
func (l *loader) provider(at document.Node, name string, spec providerSpec, base providers.Config) Provider {
	p := Provider{Config: base, Limits: spec.Limits}
	p.Name = name
	p.Type = cmp.Or(spec.Type, p.Type)
	p.Region = spec.Region
	p.Profile = spec.Profile
	p.CredentialsFile = l.path(spec.CredentialsFile)
	p.Project = cmp.Or(spec.Project, p.Project)
	p.Location = cmp.Or(spec.Location, p.Location)
	p.Headers = spec.Headers
	p.IdleTimeout = spec.IdleTimeout
	p.MaxTokensField = spec.MaxTokensField
	if spec.BaseURL != "" {
		checkURL(at.Key("base_url"), strings.TrimSpace(spec.BaseURL))
		p.BaseURL = spec.BaseURL
		p.KeyVariable = "" // a local server or a gateway may need no key
	} else if at.Key("base_url").Present() {
		// The default address would send this entry's key and prompts to the protocol's maker.
		at.Key("base_url").Errorf("cannot be empty")
	}
	if at.Key("api_key").Present() {
		p.APIKey = spec.APIKey
		p.KeyVariable = ""
	}
	l.found.credential(spec.APIKey)
	l.found.address(spec.BaseURL)
	l.found.settings(spec.Headers)

	checkName(at, name)
	if p.Type == "" && at.OK() {
		types := slices.Concat(providers.Types(), providers.CloudTypes())
		at.Key("type").Errorf("is required: one of %s", strings.Join(types, ", "))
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
		at.Errorf("expected provider/model, where the provider is one of %s",
			strings.Join(sortedKeys(l.Providers), ", "))
	}
	checkKey(at, "provider", provider, l.Providers)
}

// UsesProvider reports whether any agent can call a model of a provider.
func (c *Config) UsesProvider(name string) bool {
	for _, def := range c.Agents {
		if slices.ContainsFunc(ModelsOf(def), func(ref string) bool { return strings.HasPrefix(ref, name+"/") }) {
			return true
		}
	}
	return false
}

// CheckModel reports why a "provider/model" that is given outside the file cannot be used with it.
func (c *Config) CheckModel(ref string) error {
	provider, name, _ := strings.Cut(ref, "/")
	if provider == "" || name == "" {
		return fmt.Errorf("give %q as provider/model, where the provider is one of %s",
			ref, strings.Join(sortedKeys(c.Providers), ", "))
	}
	if _, ok := c.Providers[provider]; !ok {
		return unknown("provider", provider, sortedKeys(c.Providers))
	}
	return c.missing(func(path []string) bool { return within(path, "providers", provider) }).Err()
}
