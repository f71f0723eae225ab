package agent

import (
	"slices"
	"strings"
)

// Selector picks tools. An item is "*", a server, or a tool as "server__tool" or "mcp__server__tool". An item that
// starts with "!" excludes its tools, wherever it is in the list. An empty selector picks nothing.
type Selector []string

// Has reports whether the selector picks the tool named "server__tool".
func (s Selector) Has(tool string) bool {
	server, _, _ := strings.Cut(tool, "__")
	picked := false
	for _, item := range s {
		name, excludes := strings.CutPrefix(item, "!")
		name = ToolName(name)
		if name == "*" || name == server || name == tool {
			if excludes {
				return false
			}
			picked = true
		}
	}
	return picked
}

// Reaches reports whether the selector can pick any tool of a server.
func (s Selector) Reaches(server string) bool {
	picked := false
	for _, item := range s {
		name, excludes := strings.CutPrefix(item, "!")
		itemServer, _, isOneTool := strings.Cut(ToolName(name), "__")
		if itemServer != "*" && itemServer != server {
			continue
		}
		if !excludes {
			picked = true
		} else if !isOneTool {
			return false
		}
	}
	return picked
}

// ToolName drops the "mcp__" that other programs put before a tool's name. That is never ambiguous, because no
// server may be called "mcp".
func ToolName(name string) string { return strings.TrimPrefix(name, "mcp__") }

// Offers reports whether a run of the agent can call a tool.
func (d *Definition) Offers(tool string) bool {
	return d.Tools.Has(tool) && slices.ContainsFunc(d.Tasks, func(task Task) bool { return task.offers(tool) })
}

func (t *Task) offers(tool string) bool {
	switch t.Handler {
	case Chat:
		return t.Tools.Has(tool)
	case DirectTool:
		return tool == ToolName(t.Tool)
	default:
		return false
	}
}

// Executes reports whether calls of a tool can be run. That is false only if the agent has RunTools tasks, and the tool
// list of each one leaves the tool out.
func (d *Definition) Executes(tool string) bool {
	executes := true
	for i := range d.Tasks {
		if task := &d.Tasks[i]; task.Handler == RunTools {
			if task.Tools == nil || task.Tools.Has(tool) {
				return true
			}
			executes = false
		}
	}
	return executes
}

// Uses reports whether a run of the agent can call a server.
func (d *Definition) Uses(server string) bool {
	if !d.Tools.Reaches(server) {
		return false
	}
	for i := range d.Tasks {
		task := &d.Tasks[i]
		if task.Handler == Chat && task.Tools.Reaches(server) || strings.HasPrefix(task.Tool, server+"__") {
			return true
		}
	}
	return false
}
