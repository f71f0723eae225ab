package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// This file rewrites other programs' variables as ours.

var (
	// As in ${env:NAME}, ${{ secrets.NAME }} and {env:NAME}; or else a "${" that is never closed.
	foreignVariable  = regexp.MustCompile(`\$\{\{[^{}]*\}\}|\$\{[^{}]*\}|\{env:\w+\}|\$\{`)
	ownVariable      = regexp.MustCompile(`^[A-Za-z_]\w*(?::-.*)?$`)
	fromEnvironment  = regexp.MustCompile(`^(?:env|localEnv):(?://)?([A-Za-z_]\w*(?::-.*)?)$`)
	fromProgram      = regexp.MustCompile(`^[A-Za-z_]\w+[:.]\s*([A-Za-z_][\w.-]*)$`)
	unfitForVariable = regexp.MustCompile(`\W`)
	// A whole value of $NAME or %NAME%, as Gemini and Windows write it.
	bareVariable = regexp.MustCompile(`^(Bearer |Basic )?(?:\$([A-Z_][A-Z0-9_]*)|%([A-Z_][A-Z0-9_]*)%)$`)

	// An input with one of these names would get the system's value, and not the user's.
	systemVariables = strings.Fields("HOME HOSTNAME LANG LANGUAGE PATH PWD SHELL TERM USER USERNAME")
)

func (t *translator) expand(text string) string {
	return foreignVariable.ReplaceAllStringFunc(text, t.variable)
}

// expandSetting is expand for the value of a variable or a header.
func (t *translator) expandSetting(text string) string {
	if parts := bareVariable.FindStringSubmatch(text); parts != nil {
		// A name that does not look like a variable's is more likely a password that starts with a dollar sign.
		name := cmp.Or(parts[2], parts[3])
		if strings.Contains(name, "_") || secretName(name) || slices.Contains(systemVariables, name) {
			return parts[1] + "${" + name + "}"
		}
	}
	return t.expand(text)
}

// variable returns what a match of foreignVariable becomes in Runnel's configuration.
func (t *translator) variable(match string) string {
	inner := strings.Trim(strings.TrimPrefix(match, "$"), "{} ")
	kind, id, _ := strings.Cut(inner, ":")
	switch {
	case kind == "input":
		return t.inputVariable(id, match)
	case fromEnvironment.MatchString(inner):
		return "${" + fromEnvironment.FindStringSubmatch(inner)[1] + "}"
	case inner == "userHome":
		return "${HOME}"
	case kind == "workspaceFolder" || kind == "workspaceRoot" || kind == "workspacePath":
		t.note("%s became the folder of the configuration file", match)
		return "."
	case inner == "pathSeparator" || inner == "/":
		return "/"
	case ownVariable.MatchString(inner):
		return "${" + inner + "}"
	case fromProgram.MatchString(inner):
		return t.inputVariable(fromProgram.FindStringSubmatch(inner)[1], match)
	}
	return "$" + match // it is meant for a shell, or is plain text, so it is escaped
}

// inputVariable returns the variable for a value that the other program asks for, or keeps elsewhere.
func (t *translator) inputVariable(id, match string) string {
	name := strings.ToUpper(unfitForVariable.ReplaceAllString(id, "_"))
	described := t.inputs[id]
	if !ownVariable.MatchString(name) || slices.Contains(systemVariables, name) {
		name = "INPUT_" + name
	}
	if described.password && !secretName(name) {
		name += "_SECRET" // so that its value is redacted, whatever it looks like
	}
	if described.defaultValue != "" && !described.password && !strings.ContainsAny(described.defaultValue, "{}") {
		t.note("the environment variable %s stands for %s, and has its default", name, match)
		return "${" + name + ":-" + described.defaultValue + "}"
	}
	t.note("set the environment variable %s, which stands for %s", name, match)
	return "${" + name + "}"
}
