package providers

import (
	"cmp"
	"net"
	"net/url"
	"strings"
)

const (
	openAIURL     = "https://api.openai.com/v1"
	anthropicURL  = "https://api.anthropic.com"
	geminiURL     = "https://generativelanguage.googleapis.com"
	openRouterURL = "https://openrouter.ai/api/v1"
)

// Builtins returns the providers that need no configuration, set up from the variables that their
// own tools read.
func Builtins(getenv func(string) string) map[string]Config {
	hosted := func(name, kind, defaultURL, urlVariable string, keyVariables ...string) Config {
		c := Config{Name: name, Type: kind, BaseURL: cmp.Or(getenv(urlVariable), defaultURL)}
		for _, variable := range keyVariables {
			c.APIKey = cmp.Or(c.APIKey, getenv(variable))
		}
		if strings.TrimRight(c.BaseURL, "/") == defaultURL { // a local server or a gateway may need no key
			c.KeyVariable = keyVariables[0]
		}
		return c
	}
	return map[string]Config{
		"openai":     hosted("openai", "openai-responses", openAIURL, "OPENAI_BASE_URL", "OPENAI_API_KEY"),
		"anthropic":  hosted("anthropic", "anthropic", anthropicURL, "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
		"gemini":     hosted("gemini", "gemini", geminiURL, "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", "GOOGLE_API_KEY"),
		"openrouter": hosted("openrouter", "openai-chat", openRouterURL, "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY"),
		"ollama":     {Name: "ollama", Type: "openai-chat", BaseURL: ollamaURL(getenv("OLLAMA_HOST")), APIKey: getenv("OLLAMA_API_KEY")},
	}
}

// ollamaURL reads OLLAMA_HOST as Ollama does: a host, a port, both or a URL. The server reads the
// same variable, so it may be an address to listen on.
func ollamaURL(host string) string {
	host = strings.TrimSpace(host)
	bare := !strings.Contains(host, "://")
	if ip := net.ParseIP(host); ip != nil && ip.To4() == nil {
		host = "[" + host + "]"
	}
	if bare {
		host = "http://" + host
	}
	u, err := url.Parse(host)
	if err != nil {
		return host // New reports it
	}
	name, port := u.Hostname(), u.Port()
	if name == "" || net.ParseIP(name).IsUnspecified() {
		name = "127.0.0.1"
	}
	if bare {
		port = cmp.Or(port, "11434")
	}
	u.Host = strings.TrimSuffix(net.JoinHostPort(name, port), ":")
	u.Path = strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/v1") + "/v1"
	return u.String()
}
