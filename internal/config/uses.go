package config

import "github.com/runnel-dev/runnel/internal/agent"

// ServersOf returns the MCP servers that a run of an agent can call, in the order of the file.
func (c *Config) ServersOf(definition *agent.Definition) (names []string) {
	for i := range c.Servers {
		if name := c.Servers[i].Name; definition.Uses(name) {
			names = append(names, name)
		}
	}
	return names
}
