package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config/document"
)

// ServersOf returns the MCP servers that a run of an agent can call, in the order of the file.
func (c *Config) ServersOf(definition *agent.Definition) (names []string) {
	for i := range c.Servers {
		if name := c.Servers[i].Name; definition.Uses(name) {
			names = append(names, name)
		}
	}
	return names
}

// CheckTools returns an error for each tool of a server that an agent names and that is not among
// its tools, given as "server__tool". A slip in ask or in an exclusion would leave a tool unguarded.
func (c *Config) CheckTools(server string, tools []string) (errs []error) {
	for _, name := range slices.Sorted(maps.Keys(c.Agents)) {
		definition := c.Agents[name]
		check := func(field, item string) {
			tool := agent.ToolName(strings.TrimPrefix(item, "!"))
			if strings.HasPrefix(tool, server+"__") && !slices.Contains(tools, tool) {
				errs = append(errs, fmt.Errorf("%s: agents.%s.%s: the server %q has no tool %q (%s)",
					c.Path, name, field, server, tool, document.Hint(tool, tools)))
			}
		}
		for _, item := range definition.Tools {
			check("tools", item)
		}
		for _, item := range definition.Ask {
			check("ask", item)
		}
		for _, task := range definition.Tasks {
			check("chain: task "+task.ID, task.Tool)
		}
	}
	return errs
}
