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
	deepSeekURL   = "https://api.deepseek.com"
	mistralURL    = "https://api.mistral.ai/v1"
	groqURL       = "https://api.groq.com/openai/v1"
	xAIURL        = "https://api.x.ai/v1"
)

// Builtins returns the providers that need no configuration, set up from the variables that their
// own tools read. The clouds' libraries read more of them, on first use.
func Builtins(getenv func(string) string) map[string]Config {
	hosted := func(name, kind, defaultURL, baseURL string, keyVariables ...string) Config {
		c := Config{Name: name, Type: kind, BaseURL: cmp.Or(baseURL, defaultURL)}
		for _, variable := range keyVariables {
			c.APIKey = cmp.Or(c.APIKey, getenv(variable))
		}
		if strings.TrimRight(c.BaseURL, "/") == defaultURL { // a local server or a gateway may need no key
			c.KeyVariable = keyVariables[0]
		}
		return c
	}
	all := map[string]Config{}
	for _, c := range []Config{
		hosted("openai", "openai-responses", openAIURL, getenv("OPENAI_BASE_URL"), "OPENAI_API_KEY"),
		hosted("anthropic", "anthropic", anthropicURL, getenv("ANTHROPIC_BASE_URL"), "ANTHROPIC_API_KEY"),
		hosted("gemini", "gemini", geminiURL, getenv("GOOGLE_GEMINI_BASE_URL"), "GEMINI_API_KEY", "GOOGLE_API_KEY"),
		hosted("openrouter", "openai-chat", openRouterURL, getenv("OPENROUTER_BASE_URL"), "OPENROUTER_API_KEY"),
		hosted("deepseek", "openai-chat", deepSeekURL, getenv("DEEPSEEK_BASE_URL"), "DEEPSEEK_API_KEY"),
		hosted("mistral", "openai-chat", mistralURL, getenv("MISTRAL_BASE_URL"), "MISTRAL_API_KEY"),
		hosted("groq", "openai-chat", groqURL, groqBaseURL(getenv("GROQ_BASE_URL")), "GROQ_API_KEY"),
		hosted("xai", "openai-chat", xAIURL, getenv("XAI_BASE_URL"), "XAI_API_KEY"),
		{
			Name:    "ollama",
			Type:    "openai-chat",
			BaseURL: ollamaURL(getenv("OLLAMA_HOST")),
			APIKey:  getenv("OLLAMA_API_KEY"),
		},
		{
			Name: "azure", Type: "azure", BaseURL: getenv("AZURE_OPENAI_ENDPOINT"),
			APIKey: getenv("AZURE_OPENAI_API_KEY"), Token: getenv("AZURE_OPENAI_AD_TOKEN"),
		},
		{Name: "bedrock", Type: "bedrock", APIKey: getenv("AWS_BEARER_TOKEN_BEDROCK")},
		vertex(getenv),
	} {
		all[c.Name] = c
	}
	return all
}

// groqBaseURL reads the variable as Groq's SDK does, which adds the API's path to it.
func groqBaseURL(address string) string {
	address = strings.TrimRight(strings.TrimSpace(address), "/")
	if address == "" || strings.HasSuffix(address, "/v1") {
		return address
	}
	return address + "/openai/v1"
}

func vertex(getenv func(string) string) Config {
	c := Config{
		Name: "vertex", Type: "vertex", BaseURL: getenv("GOOGLE_VERTEX_BASE_URL"),
		Project:  cmp.Or(getenv("GOOGLE_CLOUD_PROJECT"), getenv("ANTHROPIC_VERTEX_PROJECT_ID")),
		Location: cmp.Or(getenv("GOOGLE_CLOUD_LOCATION"), getenv("CLOUD_ML_REGION")),
	}
	// The key may well be Gemini's. As in Google's SDK, any sign of a project counts for more.
	if c.Project+c.Location+getenv("GOOGLE_APPLICATION_CREDENTIALS") == "" {
		c.APIKey = getenv("GOOGLE_API_KEY")
	}
	return c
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
