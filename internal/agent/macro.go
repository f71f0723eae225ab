package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"time"
)

// Macros and templates are found when a plan is compiled, in the operator's text alone. What they
// expand to is never read again, so a user's text stays text.
var macroPattern = regexp.MustCompile(
	`\{\{\s*((?:var|hookservice|toolservice|edge_count|chain):[^{}]*?|(?:now|date|host)(?::[^{}]*?)?|tools)\s*\}\}`)

// text is a string with macros: literal pieces at even indexes, macros at odd ones.
type text []string

func literal(s string) text { return text{s} }

func parseText(s string) text {
	var t text
	end := 0
	for _, match := range macroPattern.FindAllStringSubmatchIndex(s, -1) {
		t, end = append(t, s[end:match[0]], s[match[2]:match[3]]), match[1]
	}
	return append(t, s[end:])
}

// scope is what macros expand in.
type scope struct {
	m      *Machine
	task   *task
	system bool // the text is a system prompt, which should stay the same all day
	caller bool // a request's variable was used
	err    error
}

func (s *scope) expand(t text) string {
	if len(t) == 1 {
		return t[0]
	}
	var out strings.Builder
	for i, piece := range t {
		if i%2 == 1 {
			var err error
			piece, err = s.macro(piece)
			s.err = cmp.Or(s.err, err)
		}
		out.WriteString(piece)
	}
	return out.String()
}

// macro expands from the plan and the log only, so that a recovered run sees the same prompts.
func (s *scope) macro(macro string) (string, error) {
	name, argument, _ := strings.Cut(macro, ":")
	plan := s.m.plan
	switch name {
	case "var":
		return s.variable(argument)
	case "now", "date":
		layout := time.RFC3339
		if name == "date" || s.system {
			layout = time.DateOnly
		}
		return s.m.started.UTC().Format(cmp.Or(argument, layout)), nil
	case "chain":
		return plan.Definition.ChainID, nil
	case "host":
		return cmp.Or(map[string]string{"os": plan.OS, "arch": plan.Arch}[argument], plan.OS+"/"+plan.Arch), nil
	case "edge_count":
		return strconv.Itoa(s.m.edges[argument]), nil
	default:
		return s.listTools(strings.Fields(argument)), nil
	}
}

// variable reads "name", "name|text" or "name|var:other".
func (s *scope) variable(expression string) (string, error) {
	name, otherwise, hasDefault := strings.Cut(expression, "|")
	name = strings.ReplaceAll(strings.TrimSpace(name), "-", "_")
	value, builtin := s.m.builtinVariable(name)
	if !builtin {
		variables := s.m.Origin.GetRequest().GetVariables()
		value = cmp.Or(variables[name], variables[strings.ReplaceAll(name, "_", "-")])
		s.caller = s.caller || value != ""
	}
	switch other, isVariable := strings.CutPrefix(otherwise, "var:"); {
	case value != "":
		return value, nil
	case isVariable:
		return s.variable(other)
	case hasDefault:
		return otherwise, nil
	case builtin:
		return "", fmt.Errorf(
			"the chain uses {{var:%s}}, but the run has no such model: set the agent's model, or pass --model", name)
	default:
		return "", fmt.Errorf("the chain uses {{var:%s}}, but the request has no variable %q", name, name)
	}
}

// IsBuiltinVariable reports whether a variable comes from the agent, so that no request can set it.
func IsBuiltinVariable(name string) bool {
	return slices.Contains([]string{
		"model", "provider", "default_model", "default_provider", "alt_model", "alt_provider", "think", "chain",
	}, strings.ReplaceAll(name, "-", "_"))
}

func (m *Machine) builtinVariable(name string) (string, bool) {
	if !IsBuiltinVariable(name) {
		return "", false
	}
	definition, ref := m.plan.Definition, m.runModel()
	if strings.HasPrefix(name, "alt_") && len(definition.Fallbacks) > 0 {
		ref = definition.Fallbacks[0]
	}
	switch provider, model, _ := strings.Cut(ref, "/"); {
	case strings.HasSuffix(name, "provider"):
		return provider, true
	case strings.HasSuffix(name, "model"):
		return model, true
	case name == "think":
		return "auto", true
	default:
		return definition.ChainID, true
	}
}

// listTools serves "list", "hooks" or "tools", and "tools <server>".
func (s *scope) listTools(words []string) string {
	servers := map[string][]string{}
	for _, tool := range s.m.offer(s.task).list {
		if server, name, ok := strings.Cut(tool.Name, "__"); ok {
			servers[server] = append(servers[server], name)
		}
	}
	var listing any = servers
	if len(words) > 1 {
		listing = append([]string{}, servers[words[1]]...)
	} else if len(words) == 1 && words[0] != "list" {
		listing = append([]string{}, slices.Sorted(maps.Keys(servers))...)
	}
	data, _ := json.Marshal(listing) // strings always encode
	return string(data)
}

// prompt is a Go template whose macros have become calls of a function.
type prompt struct{ *template.Template }

func parsePrompt(source string) (*prompt, error) {
	if source == "" {
		return nil, nil
	}
	pieces := parseText(source)
	for i := 1; i < len(pieces); i += 2 {
		pieces[i] = "{{macro " + strconv.Quote(pieces[i]) + "}}"
	}
	placeholder := template.FuncMap{"macro": (*scope)(nil).macro}
	parsed, err := template.New("template").Option("missingkey=error").Funcs(placeholder).Parse(strings.Join(pieces,
		""))
	return &prompt{parsed}, err
}

// CheckTemplate reports whether the text of a task's Prompt, Print or Output can be used.
func CheckTemplate(text string) error {
	_, err := parsePrompt(text)
	return err
}

func (s *scope) render(p *prompt, data any) (string, error) {
	bound, err := p.Clone()
	if err != nil {
		return "", err
	}
	var out boundedBuilder
	err = bound.Option("missingkey=error").Funcs(template.FuncMap{"macro": s.macro}).Execute(&out, data)
	return strings.ToValidUTF8(out.text.String(), "\uFFFD"), err
}

// boundedBuilder stops a chain that doubles its text on every round.
type boundedBuilder struct{ text strings.Builder }

func (b *boundedBuilder) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > 2*MaxText {
		return 0, errors.New("the template's result is larger than 2 MiB")
	}
	return b.text.Write(p)
}
