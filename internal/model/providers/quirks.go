package providers

import (
	"regexp"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/model"
)

// service is a model API that we know. A provider is one by its host, or else by its name.
type service struct {
	name   string
	hosts  *regexp.Regexp
	quirks model.Quirks // of all of its models
	lacks  model.Quirks // what its models have elsewhere, but not here
}

const openAIQuirks = model.MaxCompletionTokens | model.TakesCacheKey | model.SchemaWithTools | model.DeveloperMessage

// servedAlike are the quirks that a service removes by giving all of its models one form.
const servedAlike = model.NeedsReasoning | model.OpensThinking | model.ThinkingSwitch

var services = []service{
	{name: "openai", hosts: domains("openai.com"), quirks: openAIQuirks},
	{name: "anthropic", hosts: domains("anthropic.com")},
	{name: "gemini", hosts: domains("generativelanguage.googleapis.com"), quirks: model.NeedsCallSignature},
	{name: "vertex", hosts: regexp.MustCompile(`aiplatform[\w.-]*\.googleapis\.com$`), lacks: model.ThinkingSwitch},
	// Azure's other hosts also serve other makers' models, so there OpenAI's quirks go by the model's name.
	{
		name:  "azure",
		hosts: domains("services.ai.azure.com", "cognitiveservices.azure.com"),
		lacks: model.ThinkingSwitch,
	},
	{name: "azure", hosts: domains("openai.azure.com", "openai.azure.us"), quirks: openAIQuirks},
	{name: "bedrock", hosts: regexp.MustCompile(`^bedrock[\w.-]*\.(amazonaws\.com|api\.aws)$`), lacks: servedAlike},
	{name: "openrouter", hosts: domains("openrouter.ai"), lacks: servedAlike | model.MaxCompletionTokens},
	{
		name: "deepseek", hosts: domains("deepseek.com"),
		quirks: model.NeedsReasoning | model.SchemaInPrompt | model.ThinkingSwitch,
	},
	{
		name: "mistral", hosts: domains("mistral.ai"), lacks: servedAlike,
		quirks: model.ShortCallIDs | model.NoStreamOptions | model.NoReasoningContent | model.NoReasoningField,
	},
	{name: "groq", hosts: domains("groq.com"), quirks: model.NoReasoningContent, lacks: servedAlike},
	{name: "xai", hosts: domains("x.ai")},
	{name: "ollama", hosts: regexp.MustCompile(`:11434$`), lacks: servedAlike | model.MaxCompletionTokens},
}

func domains(names ...string) *regexp.Regexp {
	return regexp.MustCompile(`(^|\.)(` + strings.ReplaceAll(strings.Join(names, "|"), ".", `\.`) + `)$`)
}

// family is models whose quirks go with them to any provider, by a pattern of their names in lower case.
type family struct {
	names  *regexp.Regexp
	quirks model.Quirks
	only   []string // if set, the services where this holds
}

var (
	// gptFamily is OpenAI's own models, without the open gpt-oss.
	gptFamily    = regexp.MustCompile(`(^|[/.:])(gpt-\d|o[1-9]\b)`)
	fromGPT56    = regexp.MustCompile(`gpt-(5\.[6-9]|[6-9])`)
	claudeFamily = regexp.MustCompile(`claude-`)
)

var families = []family{
	{names: gptFamily, quirks: model.DeveloperMessage},
	{names: regexp.MustCompile(`(^|[/.:])(gpt-[5-9]|o[1-9]\b)`), quirks: model.MaxCompletionTokens},
	{names: fromGPT56, quirks: model.CacheBreakpoint},
	// A gateway may well turn such a request into one of the Responses protocol.
	{names: fromGPT56, quirks: model.NoReasoningWithTools, only: []string{"openai", "azure"}},
	{
		names:  regexp.MustCompile(`gpt-(5\.[4-9]|[6-9])`),
		quirks: model.NoEffortWithTools,
		only:   []string{"openai", "azure"},
	},

	{names: regexp.MustCompile(`^anthropic/`), quirks: model.TakesCacheControl, only: []string{"openrouter"}},
	{names: regexp.MustCompile(`claude-(3|[a-z]+-4([-.][015])?(-\d{8}|-v\d|@|$))`), quirks: model.ThinkingBudget},
	{names: regexp.MustCompile(`claude-sonnet-5[-.]5`), quirks: model.ThinksBetweenTools},

	{names: regexp.MustCompile(`gemini-`), quirks: model.NeedsCallSignature},
	{names: regexp.MustCompile(`gemini-2`), quirks: model.ThinkingBudget | model.Gemini2},

	{
		names:  regexp.MustCompile(`(mi[sx]|code?s|devs|magis|minis|pix|vox|leans)tral`),
		quirks: model.ShortCallIDs | model.NoUserAfterTool,
	},
	{names: regexp.MustCompile(`deepseek|kimi-k|mimo-v`), quirks: model.NeedsReasoning},
	{
		names:  regexp.MustCompile(`^deepseek-(chat|reasoner|flash|v4)`),
		quirks: model.SchemaInPrompt | model.ThinkingSwitch,
	},
	{names: regexp.MustCompile(`deepseek-r1|qwq|qwen.*thinking`), quirks: model.OpensThinking},

	{names: regexp.MustCompile(`\bnova-`), quirks: model.ThinkingTag},
	{names: regexp.MustCompile(`gemma-?[4-9]|exaone-deep`), quirks: model.ThoughtTag},
	{names: regexp.MustCompile(`gpt-oss|kimi`), quirks: model.ReasoningTag, only: []string{"bedrock"}},
	{
		names:  regexp.MustCompile(mistralNames + `|kimi|seed-oss|minimax|command-[ar]|gemma-?[4-9]`),
		quirks: model.ThinkTokens,
	},

	{names: regexp.MustCompile(`gpt-[5-9]|grok-`), quirks: model.NestedEffort, only: []string{"bedrock"}},
	{names: regexp.MustCompile(`qwen`), quirks: model.QwenReasoning, only: []string{"bedrock"}},
	{names: regexp.MustCompile(`amazon\.nova`), quirks: model.NovaReasoning, only: []string{"bedrock"}},
}

// findService returns the service that a provider is, if any, and whether its host says so.
func findService(name, hostname, port string) (found service, byHost bool) {
	hostname = strings.ToLower(hostname)
	at := func(s service) bool { return s.hosts.MatchString(hostname) || s.hosts.MatchString(":"+port) }
	if i := slices.IndexFunc(services, at); i >= 0 {
		return services[i], true
	}
	if i := slices.IndexFunc(services, func(s service) bool { return s.name == name }); i >= 0 {
		return services[i], false
	}
	return service{}, false
}

// quirks returns what is known of a model at this provider.
func (c Config) quirks(name string) model.Quirks {
	name = strings.ToLower(name)
	s, byHost := c.service()
	var quirks model.Quirks
	// OPENAI_BASE_URL often leads to a local server, which is nothing like OpenAI.
	if s.name != "openai" || byHost || gptFamily.MatchString(name) {
		quirks = s.quirks
	}
	for _, f := range families {
		if f.names.MatchString(name) && (f.only == nil || slices.Contains(f.only, s.name)) {
			quirks |= f.quirks &^ s.lacks
		}
	}
	if s.name == "azure" && gptFamily.MatchString(name) {
		quirks |= openAIQuirks
	}
	switch c.MaxTokensField {
	case "max_tokens":
		quirks &^= model.MaxCompletionTokens
	case "max_completion_tokens":
		quirks |= model.MaxCompletionTokens
	}
	return quirks
}
