package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/config/document"
)

// reference matches an escape, a variable with its optional default, or else a stray "${".
var reference = regexp.MustCompile(`\$\$\{(?:tenant\}|user\})?|\$\{([A-Za-z_]\w*)(:-[^}]*)?\}|\$\{`)

// unsetVariable is a variable that the file uses and the environment lacks.
type unsetVariable struct {
	path    []string
	problem document.Problem
}

// expand replaces the variables in one value. What a variable holds is never read again.
func (l *loader) expand(at document.Node, text string) (string, bool) {
	if !strings.Contains(text, "${") {
		return text, true
	}
	ok, path := true, at.Path()
	refuse := func(format string, args ...any) { at.Errorf(format, args...); ok = false }
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		parts := reference.FindStringSubmatch(match)
		name, fallback := parts[1], parts[2]
		switch {
		case strings.HasPrefix(match, "$$"):
			if leftForPool(path, strings.Trim(match, "${}")) {
				refuse("%s cannot be escaped here", match[1:])
			}
			return match[1:]
		case name == "" || strings.Contains(fallback, "${"):
			refuse(`write a variable as ${NAME} or ${NAME:-default}, and a literal "${" as "$${"`)
		case name == "tenant" && (fallback != "" || !leftForPool(path, name)):
			refuse(
				"${tenant} takes no default, and works only in an MCP server's args, env, dir, url, headers and inject")
		case name == "user" && (fallback != "" || !leftForPool(path, name)):
			refuse("${user} takes no default, and works only in an MCP server's args, env, dir and inject")
		case name == "tenant" || name == "user":
		case within(path, "agents") && secretName(name):
			refuse("${%s} is named like a secret, and an agent's settings are stored with its runs: "+
				"give it to an MCP server instead", name)
		default:
			value, set := l.lookupEnv(name)
			if value == "" && fallback != "" {
				value, set = fallback[len(":-"):], true
			}
			if !set {
				ok = false
				l.unset = append(l.unset, unsetVariable{
					path, at.Problem("the environment variable %s is not set", name),
				})
			}
			if secretName(name) || reachesOut(path) && !namesCloudPlace(path) {
				l.found.setting(name, value)
			}
			return value
		}
		return match
	}), ok
}

// leftForPool reports whether the MCP pool expands a name at this place.
func leftForPool(path []string, name string) bool {
	if len(path) < 3 || path[0] != "mcp_servers" {
		return false
	}
	injected := path[2] == "inject" || path[2] == "tools" && len(path) > 4 && path[4] == "inject"
	inCommand := slices.Contains([]string{"args", "env", "dir"}, path[2])
	inRequest := path[2] == "url" || path[2] == "headers"
	switch name {
	case "user":
		return injected || inCommand
	case "tenant":
		return injected || inCommand || inRequest
	}
	return false
}

// reachesOut reports whether a place says how to reach a provider or an MCP server.
func reachesOut(path []string) bool {
	return within(path, "mcp_servers") ||
		within(path, "providers") && len(path) > 2 && path[2] != "limits" && path[2] != "models"
}

// namesCloudPlace reports whether a value is a cloud's name for something, which may look like a secret and is none.
func namesCloudPlace(path []string) bool {
	return within(path, "providers") && len(path) == 3 &&
		slices.Contains([]string{"region", "profile", "project", "location"}, path[2])
}

func within(path []string, keys ...string) bool {
	return len(path) >= len(keys) && slices.Equal(path[:len(keys)], keys)
}

func (n Needs) covers(path []string) bool {
	return n == NeedAll || n == NeedFrontend && !reachesOut(path) && !within(path, "worker")
}

// missing returns a problem for each unset variable at a place that is needed.
func (c *Config) missing(needed func(path []string) bool) document.Problems {
	var problems document.Problems
	for _, variable := range c.unset {
		if needed(variable.path) {
			problems = append(problems, variable.problem)
		}
	}
	return problems
}
