package providers

import (
	"cmp"
	"net"
	"net/url"
	"strings"
)

// Builtins returns the providers that need no configuration, by name. Each is set up from the environment
// variables that its maker's own tools read. The clouds' libraries read further variables when first used.
func Builtins(getenv func(string) string) map[string]Config {
	all := map[string]Config{}
	for _, s := range services {
		if s.builtin != nil {
			c := s.builtin(getenv)
			c.Name = s.name
			all[s.name] = c
		}
	}
	return all
}

// hosted sets up the usual kind of service: one with a default address that urlVariable can change, and an API
// key in the first of keyVariables that is set.
func hosted(kind, defaultURL, urlVariable string, keyVariables ...string) func(getenv func(string) string) Config {
	return func(getenv func(string) string) Config {
		return hostedAt(kind, defaultURL, getenv(urlVariable), getenv, keyVariables...)
	}
}

// hostedAt is the work of [hosted], given the address that the user has set, or "".
func hostedAt(kind, defaultURL, baseURL string, getenv func(string) string, keyVariables ...string) Config {
	c := Config{Type: kind, BaseURL: cmp.Or(baseURL, defaultURL)}
	for _, variable := range keyVariables {
		c.APIKey = cmp.Or(c.APIKey, getenv(variable))
	}
	// The key is required only at the default address, since a local server or a gateway may need none.
	if strings.TrimRight(c.BaseURL, "/") == defaultURL {
		c.KeyVariable = keyVariables[0]
	}
	return c
}

func builtinAzure(getenv func(string) string) Config {
	return Config{
		Type:    "azure",
		BaseURL: getenv("AZURE_OPENAI_ENDPOINT"),
		APIKey:  getenv("AZURE_OPENAI_API_KEY"),
		Token:   getenv("AZURE_OPENAI_AD_TOKEN"),
	}
}

func builtinBedrock(getenv func(string) string) Config {
	return Config{Type: "bedrock", APIKey: getenv("AWS_BEARER_TOKEN_BEDROCK")}
}

func builtinGroq(getenv func(string) string) Config {
	baseURL := groqBaseURL(getenv("GROQ_BASE_URL"))
	return hostedAt("openai-chat", "https://api.groq.com/openai/v1", baseURL, getenv, "GROQ_API_KEY")
}

// groqBaseURL reads GROQ_BASE_URL as Groq's SDK does, which adds the API's path to it.
func groqBaseURL(address string) string {
	address = strings.TrimRight(strings.TrimSpace(address), "/")
	if address == "" || strings.HasSuffix(address, "/v1") {
		return address
	}
	return address + "/openai/v1"
}

func builtinVertex(getenv func(string) string) Config {
	c := Config{
		Type:     "vertex",
		BaseURL:  getenv("GOOGLE_VERTEX_BASE_URL"),
		Project:  cmp.Or(getenv("GOOGLE_CLOUD_PROJECT"), getenv("ANTHROPIC_VERTEX_PROJECT_ID")),
		Location: cmp.Or(getenv("GOOGLE_CLOUD_LOCATION"), getenv("CLOUD_ML_REGION")),
	}
	// GOOGLE_API_KEY may be meant for the Gemini API. So, as in Google's SDK, it is used only if nothing points
	// to a Google Cloud project.
	if c.Project+c.Location+getenv("GOOGLE_APPLICATION_CREDENTIALS") == "" {
		c.APIKey = getenv("GOOGLE_API_KEY")
	}
	return c
}

func builtinOllama(getenv func(string) string) Config {
	return Config{Type: "openai-chat", BaseURL: ollamaURL(getenv("OLLAMA_HOST")), APIKey: getenv("OLLAMA_API_KEY")}
}

// ollamaURL reads OLLAMA_HOST as Ollama does: a host, a port, both or a URL. Ollama's server reads
// the same variable, so it may be an address to listen on, such as 0.0.0.0.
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
	name := u.Hostname()
	port := u.Port()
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
