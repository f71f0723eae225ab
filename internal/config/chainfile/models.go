package chainfile

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/agent"
)

// NeedsModel reports whether some task takes its model or provider from the run.
func NeedsModel(def *agent.Definition) bool {
	return slices.ContainsFunc(def.Tasks, func(t agent.Task) bool {
		return callsModel(t) && (t.Model == "" || t.Provider == "" || hasMacro(t.Model) || hasMacro(t.Provider))
	})
}

func callsModel(t agent.Task) bool {
	return slices.Contains([]agent.Handler{agent.Chat, agent.Route, agent.PromptToString, agent.PromptToInt}, t.Handler)
}

func hasMacro(text string) bool { return strings.Contains(text, "{{") }

// Models returns the models that a chain's tasks use, as "provider/model". runModel is the run's model, and may be
// empty. A model that only a request's variable can choose is left out, since the agent must list such a model itself.
func Models(def *agent.Definition, runModel string) (models []string) {
	runProvider, runName, _ := strings.Cut(runModel, "/")
	expand := func(text string) string { return expandModelVariables(def, runModel, text) }
	for _, t := range def.Tasks {
		if !callsModel(t) {
			continue
		}
		first := "/" + cmp.Or(expand(t.Model), runName)
		for _, ref := range append([]string{first}, t.Fallbacks...) {
			ref = expand(ref)
			if strings.HasPrefix(ref, "/") {
				ref = cmp.Or(expand(t.Provider), runProvider) + ref
			}
			if provider, name, _ := strings.Cut(ref, "/"); provider != "" && name != "" && !hasMacro(ref) {
				models = append(models, ref)
			}
		}
	}
	return models
}

// expandModelVariables expands the {{var:...}} macros that have a value when the request sets no variable. It leaves
// the others as they are.
func expandModelVariables(def *agent.Definition, runModel, text string) string {
	return variableMacro.ReplaceAllStringFunc(text, func(macro string) string {
		expression := variableMacro.FindStringSubmatch(macro)[1]
		value := modelVariable(def, runModel, expression)
		hasEmptyDefault := strings.HasSuffix(expression, "|")
		if value == "" && !hasEmptyDefault {
			return macro
		}
		return value
	})
}

var variableMacro = regexp.MustCompile(`\{\{\s*var:([^{}]*?)\s*\}\}`)

// modelVariable returns the value that a run gives "name", "name|text" or "name|var:other" in a model or provider
// field, if its request sets no variable.
func modelVariable(def *agent.Definition, runModel, expression string) string {
	name, otherwise, _ := strings.Cut(expression, "|")
	if other, isVariable := strings.CutPrefix(otherwise, "var:"); isVariable {
		otherwise = modelVariable(def, runModel, other)
	}
	name = strings.TrimSpace(name)
	if !agent.IsBuiltinVariable(name) {
		return otherwise
	}
	if strings.HasPrefix(name, "alt") && len(def.Fallbacks) > 0 {
		runModel = def.Fallbacks[0]
	}
	provider, model, _ := strings.Cut(runModel, "/")
	if strings.HasSuffix(name, "provider") {
		return cmp.Or(provider, otherwise)
	}
	return cmp.Or(model, otherwise)
}
