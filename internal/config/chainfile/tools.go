package chainfile

import (
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config/document"
)

func (l *loader) tools(t *task, out *agent.Task) {
	call, at := t.Hook, t.at.Key("hook")
	if t.Tools.given() || t.Handler == "tools" && !call.given() {
		if call.given() {
			at.Errorf("this is the old name of tools: keep one of them")
		}
		call, at = t.Tools, t.at.Key("tools")
	}
	switch {
	case out.Handler == agent.DirectTool:
		out.Tool, out.Args, out.Output = l.directTool(at, call), call.Args, t.Output
	case out.Handler == "":
	case call.given():
		at.Errorf("only a task with the handler hook or tools calls a tool by itself")
	case t.Output != "":
		t.at.Key("output_template").Errorf("only a task with the handler hook or tools has one")
	}

	switch out.Handler {
	case agent.Chat:
		out.Tools, _ = l.allowlist(t)
		out.Tools = l.hide(t, out.Tools)
		out.CallerTools = t.Execute.CallerTools
	case agent.RunTools:
		switch allowed, given := l.allowlist(t); {
		case given && len(allowed) == 0:
			out.Tools = agent.Selector{"!*"}
		case given:
			out.Tools = l.hide(t, allowed)
		case len(t.Execute.HideTools) > 0:
			out.Tools = l.hide(t, agent.Selector{"*"})
		}
	}
}

func (l *loader) directTool(at document.Node, call callFile) string {
	tool := call.Server + "__" + call.Tool
	switch {
	case call.Server == "":
		at.Key("name").Errorf("is required: the MCP server to call")
	case !at.Key("name").OneOf("server", call.Server, l.Servers):
	case call.Tool == "":
		at.Key("tool_name").Errorf("is required: the tool to call")
	case !l.Tools.Has(tool):
		at.Errorf("the agent's tools leave out %s", tool)
	}
	return tool
}

// allowlist returns the task's list of servers, and whether it has one.
func (l *loader) allowlist(t *task) (allowed agent.Selector, given bool) {
	config := t.at.Key("execute_config")
	items, at := t.Execute.Hooks, config.Key("hooks")
	if t.Execute.Tools != nil {
		if items != nil && !slices.Equal(items, t.Execute.Tools) {
			at.Errorf("this is the old name of tools: keep one of them")
		}
		items, at = t.Execute.Tools, config.Key("tools")
	}
	for i, item := range items {
		name, excludes := strings.CutPrefix(item, "!")
		server, tool := l.split(name)
		switch {
		case name == "*":
			allowed = append(allowed, item)
			continue
		case strings.Contains(tool, "*"):
			at.Index(i).Errorf("%s", noPatterns)
		case excludes:
			l.restricted(at.Index(i), server)
		default:
			at.Index(i).OneOf("server", server, l.Servers)
		}
		if tool != "" {
			server += "__" + tool
		}
		allowed = append(allowed, item[:len(item)-len(name)]+server)
	}
	return allowed, items != nil
}

const noPatterns = `"*" does not work inside a name: name a whole server or each tool`

// hide adds an exclusion for each of hide_tools. A bare name is hidden on every server.
func (l *loader) hide(t *task, allowed agent.Selector) agent.Selector {
	out := slices.Clone(allowed)
	for i, name := range t.Execute.HideTools {
		at := t.at.Key("execute_config").Key("hide_tools").Index(i)
		server, tool := l.split(name)
		if strings.Contains(name, "*") {
			at.Errorf("%s", noPatterns)
		}
		if tool != "" {
			l.restricted(at, server)
			out = append(out, "!"+server+"__"+tool)
			if slices.Contains(l.Servers, server) {
				continue
			}
		}
		for _, server := range l.Servers {
			if allowed.Reaches(server) {
				out = append(out, "!"+server+"__"+name)
			}
		}
		if t.Execute.CallerTools && !slices.Contains(l.Servers, name) {
			out = append(out, "!"+name)
		}
	}
	return out
}

// split takes apart "server", "server__tool", "mcp__server__tool" and Contenox's "server.tool".
// A server's name may hold dots too, so the longest configured one wins.
func (l *loader) split(name string) (server, tool string) {
	name = agent.ToolName(name)
	for _, known := range l.Servers {
		rest, ok := strings.CutPrefix(name, known)
		if !ok || len(known) < len(server) {
			continue
		}
		if after, dotted := strings.CutPrefix(rest, "."); dotted || rest == "" {
			server, tool = known, after
		} else if after, ok := strings.CutPrefix(rest, "__"); ok {
			server, tool = known, after
		}
	}
	if server == "" {
		var ok bool
		server, tool, ok = strings.Cut(name, "__")
		if !ok {
			server, tool, _ = strings.Cut(name, ".")
		}
	}
	return server, tool
}

// restricted checks a server that a field takes something away from. One that is not configured
// offers nothing to take away, and chains often name Contenox's own; but a misspelling of a
// configured one would leave that one open.
func (l *loader) restricted(at document.Node, server string) {
	if !slices.Contains(l.Servers, server) && document.Nearest(server, l.Servers) != "" {
		at.Unknown("server", server, l.Servers)
	}
}

func (l *loader) refusePolicies(tasks []*task) {
	used := names{}
	for _, server := range l.Servers {
		used[server] = l.def.Uses(server)
	}
	for _, t := range tasks {
		for key, byServer := range map[string]policies{
			"hook_policies":  t.Execute.HookPolicies,
			"tools_policies": t.Execute.ToolsPolicies,
		} {
			for server, policy := range byServer {
				at := t.at.Key("execute_config").Key(key).Key(server)
				if len(policy) == 0 {
					continue
				}
				l.restricted(at, server)
				if used[server] {
					at.Errorf("Runnel cannot enforce this policy: restrict the server in its own settings, " +
						"or with the agent's tools and ask, then remove it")
				}
			}
		}
	}
}
