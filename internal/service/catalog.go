package service

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/fleet/peers"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// toolsTimeout is how long a worker may take to list tools, which can mean connecting to their servers.
const toolsTimeout = 15 * time.Second

// ListAgents returns the agents that the principal's tenant may run, ordered by name.
func (s *Service) ListAgents(
	ctx context.Context, principal Principal, request *runnelv1.ListAgentsRequest,
) (_ *runnelv1.ListAgentsResponse, err error) {
	defer s.translate(ctx, "ListAgents", &err)
	if err := principal.authorize(mayFollow); err != nil {
		return nil, err
	}
	settings := s.settings.Load()
	reply := new(runnelv1.ListAgentsResponse)
	for _, name := range settings.grantedAgents(principal.Tenant) {
		reply.Agents = append(reply.Agents, showAgent(name, settings.Agents[name]))
	}
	if request.GetCheckWorkers() {
		hasWorker, err := s.queue.HasLivingWorker(ctx)
		if err != nil {
			return nil, err
		}
		reply.NoWorker = !hasWorker
	}
	s.redact(reply.ProtoReflect())
	return reply, nil
}

// showAgent copies the agent's lists, because redacting the reply changes them in place.
func showAgent(name string, configured Agent) *runnelv1.Agent {
	shown := &runnelv1.Agent{
		Name:             name,
		Description:      configured.Description,
		Model:            configured.Model,
		Models:           slices.Concat(configured.Models, configured.Fallbacks),
		Servers:          slices.Clone(configured.Servers),
		Ask:              slices.Clone(configured.Ask),
		ChainId:          configured.ChainID,
		OutputSchemaJson: string(configured.OutputSchema),
		Delegates:        delegateNames(configured),
		Variables:        variableNames(configured),
	}
	if configured.Harness != nil {
		shown.Harness = configured.Harness.Kind
	}
	return shown
}

// variableNames includes those of an agent's descendants, which get the variables of their root.
func variableNames(configured Agent) []string {
	names := configured.Variables()
	for _, descendant := range configured.Descendants {
		names = append(names, descendant.Variables()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// ListTools returns a page of the tools that the principal's agents can use, as one worker sees them now.
func (s *Service) ListTools(
	ctx context.Context, principal Principal, request *runnelv1.ListToolsRequest,
) (_ *runnelv1.ListToolsResponse, err error) {
	defer s.translate(ctx, "ListTools", &err)
	if err := principal.authorize(mayFollow); err != nil {
		return nil, err
	}
	user, err := principal.actingUser(request.GetUser())
	if err != nil {
		return nil, err
	}
	page, err := newPage(0, request.GetPageToken(), "tools", request.GetAgent(), request.GetServer())
	if err != nil {
		return nil, err
	}
	visible, err := findVisibleTools(s.settings.Load(), principal, request.GetAgent())
	if err != nil {
		return nil, err
	}
	delegates := DelegateTools(visible.agents...)
	servers := visible.servers
	switch server := request.GetServer(); {
	case server == "":
	case server == agent.DelegateServer && len(delegates) > 0:
		servers = nil
	case slices.Contains(servers, server):
		servers = []string{server}
		delegates = nil
	default:
		return nil, notFound("server", "server", server)
	}
	wanted := peers.ToolsRequest{Tenant: principal.Tenant, User: user, Servers: servers}
	reply, err := sendToAnyWorker(ctx, s, peers.Tools, wanted, toolsTimeout)
	if err != nil {
		return nil, err
	}
	for _, delegate := range delegates {
		s.redact(delegate.ProtoReflect())
		reply.Tools = append(reply.Tools, delegate)
	}
	reply.Tools = slices.DeleteFunc(reply.Tools, func(tool *runnelv1.Tool) bool { return !visible.has(tool.GetName()) })
	keepPageOfTools(reply, page)
	return reply, nil
}

// keepPageOfTools sorts a reply's tools and drops those outside the page. A page's cursor is the name
// of the last tool before it.
func keepPageOfTools(reply *runnelv1.ListToolsResponse, page *page) {
	tools := slices.DeleteFunc(reply.Tools, func(tool *runnelv1.Tool) bool { return tool.GetName() <= page.cursor })
	slices.SortFunc(tools, func(a, b *runnelv1.Tool) int { return strings.Compare(a.GetName(), b.GetName()) })
	reply.Tools = tools
	for i, tool := range tools {
		if proto.Size(tool) > agent.MaxText {
			tool.Description = agent.Cut(tool.GetDescription(), listedText)
			tool.InputSchemaJson = ""
		}
		if !page.makeRoom(tool) {
			reply.Tools = tools[:i]
			reply.NextPageToken = page.token(tools[i-1].GetName())
			return
		}
	}
}

// visibleTools says which tools a principal may know of.
type visibleTools struct {
	servers []string // the servers that can have such tools, sorted
	all     bool
	agents  []Agent // unless all are visible, a tool is visible if one of these offers it
}

// findVisibleTools returns the tools of one agent or, without an agent's name, those of all the
// principal's agents. An operator who names no agent sees every tool.
func findVisibleTools(settings *Settings, principal Principal, agentName string) (visibleTools, error) {
	if agentName == "" && principal.isOperator() {
		servers := slices.Sorted(slices.Values(settings.Servers))
		return visibleTools{servers: servers, all: true, agents: slices.Collect(maps.Values(settings.Agents))}, nil
	}
	agentNames := []string{agentName}
	if agentName == "" {
		agentNames = settings.grantedAgents(principal.Tenant)
	}
	var visible visibleTools
	servers := map[string]bool{}
	for _, name := range agentNames {
		found, err := settings.findAgent(principal.Tenant, name)
		if err != nil {
			return visibleTools{}, err
		}
		visible.agents = append(visible.agents, found)
		for _, server := range found.Servers {
			servers[server] = true
		}
	}
	visible.servers = slices.Sorted(maps.Keys(servers))
	return visible, nil
}

func (v visibleTools) has(tool string) bool {
	return v.all || slices.ContainsFunc(v.agents, func(candidate Agent) bool { return candidate.Offers(tool) })
}
