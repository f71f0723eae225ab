package agent

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// macroPattern matches a macro such as {{var:name}} or {{now}}. It is applied only to the operator's text, when a plan
// is compiled. What a macro expands to is never searched again, so a user's text cannot bring in macros.
var macroPattern = regexp.MustCompile(
	`\{\{\s*((?:var|hookservice|toolservice|edge_count|chain):[^{}]*?|(?:now|date|host)(?::[^{}]*?)?|tools)\s*\}\}`)

// macroText is a text split at its macros. The pieces at even indexes are literal text. Those at odd indexes are
// macros, without their braces.
type macroText []string

func parseMacros(text string) macroText {
	var pieces macroText
	end := 0
	for _, match := range macroPattern.FindAllStringSubmatchIndex(text, -1) {
		literal := text[end:match[0]]
		macro := text[match[2]:match[3]]
		pieces = append(pieces, literal, macro)
		end = match[1]
	}
	return append(pieces, text[end:])
}

// A macroExpander expands macros for a run's current task. It reads only the plan and the log, so that a recovered
// run gets the same prompts.
type macroExpander struct {
	record *Record
	tools  *toolbox
	task   *task
	edges  map[string]int // see [chainFlow]
	// dateOnly makes {{now}} leave out the time of day by default.
	dateOnly bool

	// usedRequestVariable says that some expansion has come from the request's variables.
	usedRequestVariable bool
	// err is the first error that expand has met.
	err error
}

// forSystemPrompt adapts the expander to a system prompt. Such a prompt should stay the same all day, so that the
// provider can cache it.
func (e *macroExpander) forSystemPrompt() *macroExpander {
	e.dateOnly = true
	return e
}

// expand returns a text with its macros expanded. A macro that fails expands to nothing, and sets e.err.
func (e *macroExpander) expand(text macroText) string {
	if len(text) == 1 {
		return text[0]
	}
	var out strings.Builder
	for i, piece := range text {
		if i%2 == 0 {
			out.WriteString(piece)
			continue
		}
		expanded, err := e.macro(piece)
		e.err = cmp.Or(e.err, err)
		out.WriteString(expanded)
	}
	return out.String()
}

// macro expands one macro, given without its braces.
func (e *macroExpander) macro(macro string) (string, error) {
	name, argument, _ := strings.Cut(macro, ":")
	switch name {
	case "var":
		return e.variable(argument)
	case "now", "date":
		layout := time.RFC3339
		if name == "date" || e.dateOnly {
			layout = time.DateOnly
		}
		return e.record.started.UTC().Format(cmp.Or(argument, layout)), nil
	case "chain":
		return e.tools.plan.Definition.ChainID, nil
	case "host":
		return e.host(argument), nil
	case "edge_count":
		return strconv.Itoa(e.edges[argument]), nil
	default: // hookservice, toolservice and tools
		return e.listTools(strings.Fields(argument)), nil
	}
}

func (e *macroExpander) host(part string) string {
	plan := e.tools.plan
	switch part {
	case "os":
		return plan.OS
	case "arch":
		return plan.Arch
	default:
		return plan.OS + "/" + plan.Arch
	}
}

// variable expands "name". With "name|text" or "name|var:other", the part after the bar is used if the variable is
// empty.
func (e *macroExpander) variable(expression string) (string, error) {
	name, otherwise, hasDefault := cutVariable(expression)
	isBuiltin := IsBuiltinVariable(name)
	if isBuiltin {
		if value := e.builtinVariable(name); value != "" {
			return value, nil
		}
	} else if value, isSet := e.requestVariable(name); value != "" || isSet && !hasDefault {
		e.usedRequestVariable = true
		return value, nil
	}

	other, defaultIsVariable := strings.CutPrefix(otherwise, "var:")
	switch {
	case defaultIsVariable:
		return e.variable(other)
	case hasDefault:
		return otherwise, nil
	case isBuiltin:
		return "", fmt.Errorf(
			"the agent uses {{var:%s}}, but the run has no such model: set the agent's model, or pass --model", name)
	default:
		return "", fmt.Errorf("the agent uses {{var:%s}}, but the request has no variable %q", name, name)
	}
}

func (e *macroExpander) requestVariable(name string) (_ string, isSet bool) {
	variables := e.record.Origin.GetRequest().GetVariables()
	plain, hasPlain := variables[name]
	hyphenated, hasHyphenated := variables[strings.ReplaceAll(name, "_", "-")]
	return cmp.Or(plain, hyphenated), hasPlain || hasHyphenated
}

var builtinVariables = []string{
	"model", "provider", "default_model", "default_provider", "alt_model", "alt_provider", "think", "chain",
}

// IsBuiltinVariable reports whether a variable comes from the agent, so that no request can set it.
func IsBuiltinVariable(name string) bool {
	return slices.Contains(builtinVariables, strings.ReplaceAll(name, "-", "_"))
}

// builtinVariable returns the value of one of builtinVariables. The "alt_" ones describe the agent's first fallback,
// or the run's model if it has none.
func (e *macroExpander) builtinVariable(name string) string {
	definition := e.tools.plan.Definition
	ref := e.record.model(definition)
	if strings.HasPrefix(name, "alt_") && len(definition.Fallbacks) > 0 {
		ref = definition.Fallbacks[0]
	}
	provider, model, _ := strings.Cut(ref, "/")
	switch {
	case strings.HasSuffix(name, "provider"):
		return provider
	case strings.HasSuffix(name, "model"):
		return model
	case name == "think":
		return "auto"
	default:
		return definition.ChainID
	}
}

// listTools lists the current task's tools as JSON. With no words or "list", it gives each server's tools. With
// "tools <server>" it gives that server's tools, and with any other single word the names of the servers.
func (e *macroExpander) listTools(words []string) string {
	byServer := map[string][]string{}
	for _, tool := range e.tools.offer(e.task).list {
		if server, name, ok := strings.Cut(tool.Name, "__"); ok {
			byServer[server] = append(byServer[server], name)
		}
	}
	var listing any = byServer
	// The lists start out empty and not nil, so that they encode as [] and not as null.
	if len(words) > 1 {
		listing = append([]string{}, byServer[words[1]]...)
	} else if len(words) == 1 && words[0] != "list" {
		listing = append([]string{}, slices.Sorted(maps.Keys(byServer))...)
	}
	data, _ := json.Marshal(listing) // strings always encode
	return string(data)
}
