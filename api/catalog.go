package api

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/fleet/peers"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

type catalogService struct {
	runnelv1.UnsafeCatalogServiceServer
	*Server
}

func (s *catalogService) ListAgents(
	ctx context.Context, _ *runnelv1.ListAgentsRequest,
) (*runnelv1.ListAgentsResponse, error) {
	cfg, reply := s.config.Load(), new(runnelv1.ListAgentsResponse)
	for _, name := range grantedAgents(cfg, caller(ctx)) {
		definition := cfg.Agents[name]
		shown := &runnelv1.Agent{
			Name: name, Description: cfg.Descriptions[name], Model: definition.Model,
			Models:  slices.Concat(definition.Models, definition.Fallbacks),
			Servers: cfg.ServersOf(definition), Ask: slices.Clone(definition.Ask), ChainId: definition.ChainID,
			OutputSchemaJson: string(definition.OutputSchema),
		}
		if definition.Harness != nil {
			shown.Harness = definition.Harness.Kind
		}
		reply.Agents = append(reply.Agents, shown)
	}
	s.redact(reply.ProtoReflect())
	return reply, nil
}

func (s *catalogService) ListTools(
	ctx context.Context, request *runnelv1.ListToolsRequest,
) (*runnelv1.ListToolsResponse, error) {
	cfg, who := s.config.Load(), caller(ctx)
	user, err := actingUser(who, request.GetUser())
	if err != nil {
		return nil, err
	}
	page, err := newPage(0, request.GetPageToken(), "tools", request.GetAgent(), request.GetServer())
	if err != nil {
		return nil, err
	}
	servers, visible, err := toolScope(cfg, who, request)
	if err != nil {
		return nil, err
	}
	var reply *runnelv1.ListToolsResponse
	err = s.withAnyWorker(ctx, func(worker string) (err error) {
		brief, cancel := context.WithTimeoutCause(ctx, 15*time.Second, errSilent)
		defer cancel()
		wanted := peers.ToolsRequest{Tenant: who.Tenant, User: user, Servers: servers}
		reply, err = peers.Tools.Send(brief, s.opts.Peers, worker, wanted)
		return err
	})
	if err != nil {
		return nil, err
	}
	reply.Tools = slices.DeleteFunc(reply.Tools, func(tool *runnelv1.Tool) bool {
		return tool.GetName() <= page.cursor || !visible(tool.GetName())
	})
	slices.SortFunc(reply.Tools, func(a, b *runnelv1.Tool) int { return strings.Compare(a.GetName(), b.GetName()) })
	for i, tool := range reply.GetTools() {
		if proto.Size(tool) > agent.MaxText {
			tool.Description, tool.InputSchemaJson = agent.Cut(tool.GetDescription(), listedText), ""
		}
		if !page.fits(tool) {
			reply.Tools, reply.NextPageToken = reply.Tools[:i], page.token(reply.Tools[i-1].GetName())
			break
		}
	}
	return reply, nil
}

// toolScope returns the servers to ask about, and which of their tools the caller may know of:
// those of its agents, or for an admin who names no agent, all.
func toolScope(
	cfg *config.Config, who *Identity, request *runnelv1.ListToolsRequest,
) ([]string, func(string) bool, error) {
	var definitions []*agent.Definition
	switch {
	case request.GetAgent() != "":
		definition, err := findAgent(cfg, who, request.GetAgent())
		if err != nil {
			return nil, nil, err
		}
		definitions = append(definitions, definition)
	case who.operates():
		definitions = append(definitions, &agent.Definition{
			Tools: agent.Selector{"*"},
			Tasks: agent.PlainTasks(agent.Task{}),
		})
	default:
		for _, name := range grantedAgents(cfg, who) {
			definitions = append(definitions, cfg.Agents[name])
		}
	}
	reached := map[string]bool{}
	for _, definition := range definitions {
		for _, server := range cfg.ServersOf(definition) {
			reached[server] = true
		}
	}
	servers := slices.Sorted(maps.Keys(reached))
	if server := request.GetServer(); server != "" && !reached[server] {
		return nil, nil, missing(queue.ErrNotFound, "server", "server", server)
	} else if server != "" {
		servers = []string{server}
	}
	return servers, func(tool string) bool {
		return slices.ContainsFunc(definitions, func(definition *agent.Definition) bool {
			return definition.Offers(tool)
		})
	}, nil
}

var errSilent = &refusal{
	code: codes.Unavailable, reason: "NO_WORKER", message: "the worker did not answer", retry: time.Second,
}

// withAnyWorker tries the workers until one is still there.
func (s *Server) withAnyWorker(ctx context.Context, ask func(worker string) error) error {
	workers, err := s.queue.Workers(ctx)
	if err != nil {
		return err
	}
	for _, i := range rand.Perm(len(workers)) {
		if err := ask(workers[i]); !errors.Is(err, peers.ErrGone) {
			return err
		}
	}
	return &refusal{code: codes.Unavailable, reason: "NO_WORKER", message: "no worker is running", retry: time.Second}
}

func (s *catalogService) ListWorkers(
	ctx context.Context, _ *runnelv1.ListWorkersRequest,
) (*runnelv1.ListWorkersResponse, error) {
	return s.askWorkers(ctx, "", 2*time.Second)
}

func (s *catalogService) ReconnectServer(
	ctx context.Context, request *runnelv1.ReconnectServerRequest,
) (*runnelv1.ListWorkersResponse, error) {
	name := request.GetServer()
	if err := require("server", name); err != nil {
		return nil, err
	}
	if !caller(ctx).operates() {
		return nil, errNotOperator
	}
	for _, server := range s.config.Load().Servers {
		if server.Name == name {
			return s.askWorkers(ctx, name, 2*time.Minute)
		}
	}
	return nil, missing(queue.ErrNotFound, "server", "server", name)
}

var errNotOperator = refuse(codes.PermissionDenied, "SCOPE_MISSING",
	"the workers serve all tenants, so this needs the scope admin in the tenant %q", config.DefaultTenant)

func (s *catalogService) askWorkers(
	ctx context.Context, reconnect string, limit time.Duration,
) (*runnelv1.ListWorkersResponse, error) {
	if !caller(ctx).operates() {
		return nil, errNotOperator
	}
	ids, err := s.queue.Workers(ctx)
	if err != nil {
		return nil, err
	}
	reply := new(runnelv1.ListWorkersResponse)
	var group sync.WaitGroup
	for _, id := range ids {
		worker := &runnelv1.Worker{Id: id}
		reply.Workers = append(reply.Workers, worker)
		group.Go(func() {
			brief, cancel := context.WithTimeoutCause(ctx, limit, errSilent)
			defer cancel()
			status, err := peers.Status.Send(brief, s.opts.Peers, id, peers.StatusRequest{Reconnect: reconnect})
			if err != nil {
				worker.Error = s.opts.Redactor.String(err.Error())
				return
			}
			proto.Merge(worker, status)
		})
	}
	group.Wait()
	for _, worker := range reply.GetWorkers() {
		for _, server := range worker.GetServers() {
			if proto.Size(worker) > maxReply/len(ids) {
				server.LastError, server.Warnings = agent.Cut(server.GetLastError(), 80), nil
			}
		}
	}
	return reply, nil
}
