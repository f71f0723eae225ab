package chainfile

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config/document"
)

var handlers = map[string]agent.Handler{
	"chat_completion":    agent.Chat,
	"execute_tool_calls": agent.RunTools,
	"hook":               agent.DirectTool,
	"tools":              agent.DirectTool,
	"route":              agent.Route,
	"noop":               agent.Noop,
	"raise_error":        agent.RaiseError,
	"prompt_to_string":   agent.PromptToString,
	"prompt_to_int":      agent.PromptToInt,
}

// retired are the handlers that Contenox itself has dropped, with what does their job.
var retired = map[string]string{
	"prompt_to_condition":             "route",
	"prompt_to_float":                 "prompt_to_int or prompt_to_string",
	"prompt_to_range":                 "prompt_to_string",
	"prompt_to_js":                    "prompt_to_string",
	"parse_command":                   "route",
	"parse_key_value":                 "an agent's output_schema",
	"text_to_embedding":               "an MCP tool",
	"convert_to_openai_chat_response": "noop",
}

var thinkLevels = []string{"true", "false", "auto", "off", "minimal", "low", "medium", "high", "xhigh", "max"}

// maxCandidates bounds the product of a task's models and providers.
const maxCandidates = 64

func (l *loader) task(t *task) agent.Task {
	out := agent.Task{
		ID: t.ID, Handler: handlers[t.Handler],
		System: t.System, Prompt: t.Prompt, Print: t.Print,
		InputMaxBytes: t.InputMaxBytes,
		Timeout:       duration(t.at.Key("timeout"), t.Timeout), Retries: t.Retries,
	}
	if instead, ok := retired[t.Handler]; ok {
		t.at.Key("handler").Errorf("Runnel does not run the handler %q: use %s", t.Handler, instead)
	} else if out.Handler == "" {
		t.at.Key("handler").Unknown("handler", t.Handler, slices.Sorted(maps.Keys(handlers)))
	}
	if len(t.ValidConditions) > 0 {
		t.at.Key("valid_conditions").
			Errorf("Runnel cannot enforce this: use a route task, whose branches are the valid answers")
	}
	if t.InputVar != "" {
		out.InputVar = l.variable(t.at.Key("input_var"), t.InputVar)
	}
	for key, text := range map[string]string{
		"prompt_template": t.Prompt,
		"print":           t.Print,
		"output_template": t.Output,
	} {
		if text == "" {
			continue
		}
		if err := agent.CheckTemplate(text); err != nil {
			t.at.Key(key).Errorf("%v", err)
		}
	}
	if callsModel(out) {
		l.models(t, &out)
		settings(t, &out)
	}
	l.tools(t, &out)
	l.transition(t, &out)
	return out
}

// models makes the first candidate the task's model and the rest its fallbacks: every model on
// the first provider, then on the next.
func (l *loader) models(t *task, out *agent.Task) {
	at, config := t.at.Key("execute_config"), t.Execute
	l.provider(at.Key("provider"), config.Provider)
	for i, name := range config.Providers {
		l.provider(at.Key("providers").Index(i), name)
	}
	if (len(config.Models)+1)*(len(config.Providers)+1) > maxCandidates {
		at.Errorf("models and providers make more than %d candidates", maxCandidates)
		return
	}
	models, providers := pool(config.Model, config.Models), pool(config.Provider, config.Providers)
	out.Model, out.Provider = models[0], providers[0]
	if models[0] == "" {
		models[0] = "{{var:model}}"
	}
	providers[0] = ""
	for _, provider := range providers {
		for _, model := range models {
			out.Fallbacks = append(out.Fallbacks, provider+"/"+model)
		}
	}
	out.Fallbacks = append([]string(nil), out.Fallbacks[1:]...)
	if last := config.Retry.FallbackModel; last != "" && !slices.Contains(models, last) {
		out.Fallbacks = append(out.Fallbacks, "/"+last)
	}
}

func (l *loader) provider(at document.Node, name string) {
	if name != "" && !hasMacro(name) {
		at.OneOf("provider", name, l.Providers)
	}
}

// pool returns the distinct names in order, or one empty name if there are none.
func pool(first string, rest []string) []string {
	var all []string
	for _, name := range append([]string{first}, rest...) {
		if name != "" && !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	if all == nil {
		return []string{""}
	}
	return all
}

func settings(t *task, out *agent.Task) {
	at, config := t.at.Key("execute_config"), t.Execute
	out.Temperature, out.Shift, out.Reasoning, out.MaxTokens = config.Temperature, config.Shift, config.Think, config.MaxTokens
	if config.Think != "" && !hasMacro(config.Think) {
		out.Reasoning = strings.ToLower(config.Think)
		at.Key("think").OneOf("value", out.Reasoning, thinkLevels)
	}
	if config.MaxTokens != "" && !hasMacro(config.MaxTokens) {
		if limit, err := strconv.ParseUint(config.MaxTokens, 10, 31); err != nil {
			at.Key("max_tokens").Errorf("expected a whole number or a macro")
		} else if limit == 0 {
			out.MaxTokens = ""
		}
	}
	at, retry := at.Key("retry_policy"), config.Retry
	out.Retry = agent.Retry{
		Attempts:      retry.Attempts,
		Backoff:       pause(at.Key("initial_backoff"), retry.Backoff),
		MaxBackoff:    pause(at.Key("max_backoff"), retry.MaxBackoff),
		RateLimitWait: pause(at.Key("rate_limit_min_wait"), retry.RateLimitWait),
	}
	if retry.FallbackModel != "" && retry.FallbackAfter > 0 &&
		(retry.Attempts == 0 || retry.FallbackAfter < retry.Attempts) {
		out.Retry.Attempts = retry.FallbackAfter
	}
}
