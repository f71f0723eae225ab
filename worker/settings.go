package worker

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/mcppool"
)

// settings is one configuration, made ready for use.
type settings struct {
	*config.Config
	providers    map[string]model.Provider
	servers      map[string]*mcppool.Server
	agentServers map[string][]string
	plans        *lru.Cache[string, *agent.Plan] // by agent and catalogs
	scoped       bool                            // some server has connections per session or run
	// renamed gives the present name of each server that a reload of this worker has renamed. Runs that
	// were planned before it still use the old one.
	renamed map[string]string
	// versions counts, by agent, the reloads that have changed it.
	versions map[string]int
}

const planCache = 256

// newSettings prepares a configuration. before is the one that it replaces, or nil.
func newSettings(cfg *config.Config, before *settings, redactor *secret.Redactor) (*settings, error) {
	s := &settings{
		Config: cfg, providers: map[string]model.Provider{},
		servers: map[string]*mcppool.Server{}, agentServers: map[string][]string{},
	}
	s.plans, _ = lru.New[string, *agent.Plan](planCache) // the size is valid
	for name, provider := range cfg.Providers {
		if provider.Session != nil {
			provider.Session.OnSecret(redactor.AddTransient)
		}
		// A built-in provider that no agent uses may be set up wrongly, by variables that are meant for other programs.
		if adapter, err := providers.New(provider.Config); err == nil {
			s.providers[name] = adapter
		} else if cfg.UsesProvider(name) {
			return nil, fmt.Errorf("provider %q: %w", name, err)
		}
	}
	for i, server := range cfg.Servers {
		s.servers[server.Name] = &cfg.Servers[i]
		s.scoped = s.scoped || holdsState(server.Scope)
	}
	for name, definition := range cfg.Agents {
		s.agentServers[name] = cfg.ServersOf(definition)
	}
	if before != nil {
		s.renamed, s.versions = s.findRenames(before), s.countChanges(before)
	}
	return s, nil
}

// holdsState reports whether a scope gives a session or a run a connection of its own.
func holdsState(scope mcppool.Scope) bool {
	return scope == mcppool.ScopeSession || scope == mcppool.ScopeRun
}

// findRenames pairs each server that has gone with the one new server that is reached in the same way.
func (s *settings) findRenames(before *settings) map[string]string {
	renamed := map[string]string{}
	for name, gone := range before.servers {
		var matches []string
		for candidate, added := range s.servers {
			if s.servers[name] == nil && before.servers[candidate] == nil && sameEndpoint(gone, added) {
				matches = append(matches, candidate)
			}
		}
		if len(matches) == 1 {
			renamed[name] = matches[0]
		}
	}
	for first, last := range before.renamed {
		if next, ok := renamed[last]; ok {
			last = next
		}
		if s.servers[first] == nil && s.servers[last] != nil {
			renamed[first] = last
		}
	}
	return renamed
}

func (s *settings) countChanges(before *settings) map[string]int {
	versions := map[string]int{}
	maps.Copy(versions, before.versions)
	for name, definition := range before.Agents {
		if !reflect.DeepEqual(definition, s.Agents[name]) ||
			!slices.Equal(before.agentServers[name], s.agentServers[name]) {
			versions[name]++
		}
	}
	return versions
}

// sameEndpoint reports whether a call would reach the same place, as the same identity, through either.
func sameEndpoint(a, b *mcppool.Server) bool {
	return a.Command == b.Command && slices.Equal(a.Args, b.Args) && maps.Equal(a.Env, b.Env) && a.Dir == b.Dir &&
		a.URL == b.URL && maps.Equal(a.Headers, b.Headers) && a.BearerToken == b.BearerToken &&
		a.UserTokenURL == b.UserTokenURL && reflect.DeepEqual(a.OAuth, b.OAuth) && reflect.DeepEqual(a.Inject, b.Inject)
}

// presentName returns what a server, or a "server__tool", of an earlier plan is called now.
func (s *settings) presentName(name string) string {
	server, _, _ := strings.Cut(name, "__")
	if now, ok := s.renamed[server]; ok {
		return now + name[len(server):]
	}
	return name
}

// need is what a run needs of a worker's configuration just now. Empty fields ask for nothing.
type need struct {
	Tenant   string   `json:"tenant,omitempty"`
	Agent    string   `json:"agent,omitempty"`
	Servers  []string `json:"servers,omitempty"`  // of that agent
	Tool     string   `json:"tool,omitempty"`     // that the agent offers to that tenant
	Executed bool     `json:"executed,omitempty"` // and that its chain's execute_tool_calls tasks let through
	Provider string   `json:"provider,omitempty"`
	ServerUp string   `json:"server_up,omitempty"` // a server that the worker is connected to
	NotDown  []string `json:"not_down,omitempty"`  // servers that it has not found down
}

// lacks returns what the configuration lacks of a need, or nil.
func (s *settings) lacks(n need) error {
	if n.Provider != "" && s.providers[n.Provider] == nil {
		return fmt.Errorf("the configuration has no provider %q", n.Provider)
	}
	if n.Agent == "" {
		return nil
	}
	definition := s.Agents[n.Agent]
	if definition == nil {
		return fmt.Errorf("the configuration has no agent %q", n.Agent)
	}
	for _, server := range n.Servers {
		if !slices.Contains(s.agentServers[n.Agent], server) {
			return fmt.Errorf("the request names the MCP server %q, which the agent %q does not have", server, n.Agent)
		}
	}
	if n.Tool == "" {
		return nil
	}
	tool := s.presentName(n.Tool)
	server, _, _ := strings.Cut(tool, "__")
	grants, _ := s.Tenant(n.Tenant)
	switch {
	case s.servers[server] == nil:
		return fmt.Errorf("the call of %s was not sent: the configuration has no MCP server %q", n.Tool, server)
	case !definition.Offers(tool) || n.Executed && !definition.Executes(tool):
		return fmt.Errorf("the call of %s was not sent: the configuration no longer gives the agent %q that tool",
			n.Tool, n.Agent)
	case !grants.Allows(n.Agent):
		return fmt.Errorf("the call of %s was not sent: the configuration no longer gives the tenant the agent %q",
			n.Tool, n.Agent)
	}
	return nil
}

// rules gives a run's machine the agent's rules as they are at each moment.
type rules struct {
	w     *Worker
	agent string
}

func (r rules) NeedsApproval(tool string) bool {
	s := r.w.current()
	definition := s.Agents[r.agent]
	return definition != nil && definition.Ask.Has(s.presentName(tool))
}

func (r rules) DeniesAsks() bool {
	definition := r.w.current().Agents[r.agent]
	return definition != nil && definition.DenyAsks
}
