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

// retired maps each handler that Contenox itself has dropped to what should be used in its place.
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

// task translates and checks one task.
func (l *loader) task(t *task) agent.Task {
	out := agent.Task{
		ID:            t.ID,
		Handler:       handlers[t.Handler],
		System:        t.System,
		Prompt:        t.Prompt,
		Print:         t.Print,
		InputMaxBytes: t.InputMaxBytes,
		Timeout:       duration(t.at.Key("timeout"), t.Timeout),
		Retries:       t.Retries,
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
	t.checkTemplate("prompt_template", t.Prompt)
	t.checkTemplate("print", t.Print)
	t.checkTemplate("output_template", t.Output)
	if callsModel(out) {
		l.models(t, &out)
		modelSettings(t, &out)
		out.Retry = retryPolicy(t)
	}
	l.directCall(t, &out)
	l.toolList(t, &out)
	l.transition(t, &out)
	return out
}

func (t *task) checkTemplate(key, text string) {
	if err := agent.CheckTemplate(text); err != nil {
		t.at.Key(key).Errorf("%v", err)
	}
}

// models sets the task's model and its fallbacks. A file gives a list of models and a list of providers, and every
// pair is a candidate: all the models on the first provider, then all on the next. The first candidate is the model.
func (l *loader) models(t *task, out *agent.Task) {
	at := t.at.Key("execute_config")
	config := t.Execute
	l.provider(at.Key("provider"), config.Provider)
	for i, name := range config.Providers {
		l.provider(at.Key("providers").Index(i), name)
	}
	if (len(config.Models)+1)*(len(config.Providers)+1) > maxCandidates {
		at.Errorf("models and providers make more than %d candidates", maxCandidates)
		return
	}
	models := distinctNames(config.Model, config.Models)
	providers := distinctNames(config.Provider, config.Providers)
	out.Model = models[0]
	out.Provider = providers[0]

	// A fallback must name its model, so a macro stands for the run's. With no provider, it keeps the task's.
	if models[0] == "" {
		models[0] = "{{var:model}}"
	}
	providers[0] = ""
	var candidates []string
	for _, provider := range providers {
		for _, model := range models {
			candidates = append(candidates, provider+"/"+model)
		}
	}
	out.Fallbacks = append(out.Fallbacks, candidates[1:]...)
	if last := config.Retry.FallbackModel; last != "" && !slices.Contains(models, last) {
		out.Fallbacks = append(out.Fallbacks, "/"+last)
	}
}

func (l *loader) provider(at document.Node, name string) {
	if name != "" && !hasMacro(name) {
		at.OneOf("provider", name, l.Providers)
	}
}

// distinctNames returns the distinct names in order, or one empty name if there are none.
func distinctNames(first string, rest []string) []string {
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

// modelSettings translates the settings of the task's model requests. Those with a macro are checked only in a run.
func modelSettings(t *task, out *agent.Task) {
	at := t.at.Key("execute_config")
	config := t.Execute
	out.Temperature = config.Temperature
	out.Shift = config.Shift
	out.Reasoning = config.Think
	out.MaxTokens = config.MaxTokens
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
}

func retryPolicy(t *task) agent.Retry {
	at := t.at.Key("execute_config").Key("retry_policy")
	policy := t.Execute.Retry
	retry := agent.Retry{
		Attempts:      policy.Attempts,
		Backoff:       retryDuration(at.Key("initial_backoff"), policy.Backoff),
		MaxBackoff:    retryDuration(at.Key("max_backoff"), policy.MaxBackoff),
		RateLimitWait: retryDuration(at.Key("rate_limit_min_wait"), policy.RateLimitWait),
	}
	// Runnel turns to a fallback when the attempts are used up, so fallback_after is one more limit on them.
	fallsBack := policy.FallbackModel != "" && policy.FallbackAfter > 0
	if fallsBack && (policy.Attempts == 0 || policy.FallbackAfter < policy.Attempts) {
		retry.Attempts = policy.FallbackAfter
	}
	return retry
}
