package agent

import (
	"slices"
	"strings"
)

// Variables returns the names of the variables that the agent's macros take from a request, sorted.
func (d *Definition) Variables() []string {
	var names []string
	for _, t := range d.Tasks {
		texts := []string{t.System, t.Prompt, t.Print, t.Output, t.Provider, t.Model, t.Reasoning, t.MaxTokens}
		for _, text := range slices.Concat(texts, t.Fallbacks) {
			for _, match := range macroPattern.FindAllStringSubmatch(text, -1) {
				names = append(names, variablesOf(match[1])...)
			}
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), IsBuiltinVariable)
}

// variablesOf returns the variables in a macro. There can be several, since a default can be another variable.
func variablesOf(macro string) []string {
	expression, isVariable := strings.CutPrefix(macro, "var:")
	if !isVariable {
		return nil
	}
	name, otherwise, _ := cutVariable(expression)
	return append(variablesOf(otherwise), name)
}

// cutVariable splits what follows "var:" in a macro. Hyphens and underscores in a name mean the same.
func cutVariable(expression string) (name, otherwise string, hasDefault bool) {
	name, otherwise, hasDefault = strings.Cut(expression, "|")
	return strings.ReplaceAll(strings.TrimSpace(name), "-", "_"), otherwise, hasDefault
}
