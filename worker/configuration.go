package worker

import (
	"maps"
	"reflect"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/tool/mcptool"
	"github.com/runnel-dev/runnel/mcppool"
)

// planCacheSize is how many plans a worker keeps at hand.
const planCacheSize = 256

// configuration is one version of the settings, with what the worker derives from them. A reload makes a new one.
type configuration struct {
	Settings
	servers      map[string]*mcppool.Server
	agentServers map[string][]*mcppool.Server
	// hasStatefulServers is true if some server gives each session or run a connection of its own.
	hasStatefulServers bool
	// plans has those made from this configuration, by agent and by what its servers offer.
	plans *lru.Cache[string, *agent.Plan]

	// renamed gives the present name of each server that one of this worker's reloads has renamed.
	// Runs that were planned earlier still use the old name.
	renamed map[string]string
	// agentVersions counts, by agent, the reloads that have changed it.
	agentVersions map[string]int
}

// newConfiguration prepares settings for use. previous is the configuration that they replace, or nil.
func newConfiguration(settings Settings, previous *configuration) *configuration {
	c := &configuration{
		Settings:     settings,
		servers:      map[string]*mcppool.Server{},
		agentServers: map[string][]*mcppool.Server{},
	}
	c.plans, _ = lru.New[string, *agent.Plan](planCacheSize) // the size is valid
	for i := range settings.Servers {
		server := &settings.Servers[i]
		c.servers[server.Name] = server
		c.hasStatefulServers = c.hasStatefulServers || mcptool.HasState(server.Scope)
		for name, definition := range settings.Agents {
			if definition.Uses(server.Name) {
				c.agentServers[name] = append(c.agentServers[name], server)
			}
		}
	}
	if previous != nil {
		c.renamed = c.findRenames(previous)
		c.agentVersions = c.countChanges(previous)
	}
	return c
}

func (c *configuration) hasProvider(name string) bool { return c.Providers[name].Adapter != nil }

// model returns what is known of "provider/model".
func (c *configuration) model(ref string) providers.Model {
	provider, name := splitRef(ref)
	return c.Providers[provider].Config.Model(name)
}

// presentName returns what a server, or a "server__tool", of an earlier plan is called now.
func (c *configuration) presentName(name string) string {
	server, _ := mcptool.SplitName(name)
	if now, ok := c.renamed[server]; ok {
		return now + name[len(server):]
	}
	return name
}

// findRenames takes a server that has gone as renamed if exactly one new server is reached in the same way.
func (c *configuration) findRenames(previous *configuration) map[string]string {
	renamed := map[string]string{}
	for name, old := range previous.servers {
		if c.servers[name] != nil {
			continue
		}
		var matches []string
		for _, server := range c.servers {
			if previous.servers[server.Name] == nil && sameEndpoint(old, server) {
				matches = append(matches, server.Name)
			}
		}
		if len(matches) == 1 {
			renamed[name] = matches[0]
		}
	}
	// A run can outlast several reloads, so earlier renames are followed to their end.
	for first, last := range previous.renamed {
		if next, ok := renamed[last]; ok {
			last = next
		}
		if c.servers[first] == nil && c.servers[last] != nil {
			renamed[first] = last
		}
	}
	return renamed
}

// sameEndpoint reports whether a call would reach the same place, with the same credentials, through either server.
func sameEndpoint(a, b *mcppool.Server) bool {
	sameProgram := a.Command == b.Command && slices.Equal(a.Args, b.Args) && maps.Equal(a.Env, b.Env) && a.Dir == b.Dir
	sameAddress := a.URL == b.URL && maps.Equal(a.Headers, b.Headers)
	sameCredentials := a.BearerToken == b.BearerToken && a.UserTokenURL == b.UserTokenURL &&
		reflect.DeepEqual(a.OAuth, b.OAuth)
	return sameProgram && sameAddress && sameCredentials && reflect.DeepEqual(a.Inject, b.Inject)
}

func (c *configuration) countChanges(previous *configuration) map[string]int {
	versions := map[string]int{}
	maps.Copy(versions, previous.agentVersions)
	sameName := func(a, b *mcppool.Server) bool { return a.Name == b.Name }
	for name, definition := range previous.Agents {
		sameServers := slices.EqualFunc(previous.agentServers[name], c.agentServers[name], sameName)
		if !sameServers || !reflect.DeepEqual(definition, c.Agents[name]) {
			versions[name]++
		}
	}
	return versions
}
