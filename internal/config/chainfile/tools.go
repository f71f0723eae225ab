package chainfile

import (
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config/document"
)

// directCall translates the call of a task that calls a tool by itself, and refuses one on any other task. The call is
// under "tools", or under "hook" in older files.
func (l *loader) directCall(t *task, out *agent.Task) {
	call := t.Hook
	at := t.at.Key("hook")
	if t.Tools.given() && t.Hook.given() {
		at.Errorf("this is the old name of tools: keep one of them")
	}
	if t.Tools.given() || t.Handler == "tools" && !t.Hook.given() {
		call = t.Tools
		at = t.at.Key("tools")
	}
	switch {
	case out.Handler == agent.DirectTool:
		out.Tool = l.directTool(at, call)
		out.Args = call.Args
		out.Output = t.Output
	case out.Handler == "": // the unknown handler has been reported already
	case call.given():
		at.Errorf("only a task with the handler hook or tools calls a tool by itself")
	case t.Output != "":
		t.at.Key("output_template").Errorf("only a task with the handler hook or tools has one")
	}
}

// toolList translates the tools that a Chat task offers, or that a RunTools task may run. Without a list, a Chat task
// offers nothing, but a RunTools task runs everything.
func (l *loader) toolList(t *task, out *agent.Task) {
	switch out.Handler {
	case agent.Chat:
		allowed, _ := l.allowlist(t)
		out.Tools = l.hide(t, allowed)
		out.CallerTools = t.Execute.CallerTools
	case agent.RunTools:
		allowed, given := l.allowlist(t)
		switch {
		case given && len(allowed) == 0:
			out.Tools = agent.Selector{"!*"}
		case given:
			out.Tools = l.hide(t, allowed)
		case len(t.Execute.HideTools) > 0:
			out.Tools = l.hide(t, agent.Selector{"*"})
		}
	}
}

// directTool checks the tool of a direct call, and returns its name as "server__tool".
func (l *loader) directTool(at document.Node, call callFile) string {
	tool := call.Server + "__" + call.Tool
	switch {
	case call.Server == "":
		at.Key("name").Errorf("is required: the MCP server to call")
	case !at.Key("name").OneOf("server", call.Server, l.Servers): // OneOf has reported it
	case call.Tool == "":
		at.Key("tool_name").Errorf("is required: the tool to call")
	case !l.Tools.Has(tool):
		at.Errorf("the agent's tools leave out %s", tool)
	}
	return tool
}

// allowlist returns the task's list of servers and tools, and whether it has one. The list is under "tools", or under
// "hooks" in older files.
func (l *loader) allowlist(t *task) (allowed agent.Selector, given bool) {
	config := t.at.Key("execute_config")
	items := t.Execute.Hooks
	at := config.Key("hooks")
	if t.Execute.Tools != nil {
		if items != nil && !slices.Equal(items, t.Execute.Tools) {
			at.Errorf("this is the old name of tools: keep one of them")
		}
		items = t.Execute.Tools
		at = config.Key("tools")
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
			l.checkRestricted(at.Index(i), server)
		default:
			at.Index(i).OneOf("server", server, l.Servers)
		}
		translated := server
		if tool != "" {
			translated += "__" + tool
		}
		if excludes {
			translated = "!" + translated
		}
		allowed = append(allowed, translated)
	}
	return allowed, items != nil
}

const noPatterns = `"*" does not work inside a name: name a whole server or each tool`

// hide adds an exclusion for each of hide_tools. A name without a configured server in front is hidden on every
// server, and among the caller tools.
func (l *loader) hide(t *task, allowed agent.Selector) agent.Selector {
	out := slices.Clone(allowed)
	for i, name := range t.Execute.HideTools {
		at := t.at.Key("execute_config").Key("hide_tools").Index(i)
		server, tool := l.split(name)
		if strings.Contains(name, "*") {
			at.Errorf("%s", noPatterns)
		}
		if tool != "" {
			l.checkRestricted(at, server)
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

// checkRestricted checks the name of a server that a chain restricts. An unknown name is allowed, because chains often
// restrict Contenox's built-in servers, which do not exist here. But a name close to a configured server's is reported
// as a misspelling, since it would leave that server unrestricted.
func (l *loader) checkRestricted(at document.Node, server string) {
	if !slices.Contains(l.Servers, server) && document.Nearest(server, l.Servers) != "" {
		at.Unknown("server", server, l.Servers)
	}
}

// refusePolicies reports each policy for a server that the chain uses. Only Contenox's built-in tools obey policies,
// so ignoring one would give the chain more freedom than its author meant.
func (l *loader) refusePolicies(tasks []*task) {
	used := names{}
	for _, server := range l.Servers {
		used[server] = l.def.Uses(server)
	}
	refuse := func(at document.Node, byServer policies) {
		for server, policy := range byServer {
			if len(policy) == 0 {
				continue
			}
			l.checkRestricted(at.Key(server), server)
			if used[server] {
				at.Key(server).Errorf("Runnel cannot enforce this policy: restrict the server in its own settings, " +
					"or with the agent's tools and ask, then remove it")
			}
		}
	}
	for _, t := range tasks {
		config := t.at.Key("execute_config")
		refuse(config.Key("hook_policies"), t.Execute.HookPolicies)
		refuse(config.Key("tools_policies"), t.Execute.ToolsPolicies)
	}
}
