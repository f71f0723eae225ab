package worker

import (
	"context"
	"os"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/fleet/peers"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// listToolsTimeout limits the wait for servers whose tools a frontend wants to list.
const listToolsTimeout = 10 * time.Second

// servePeers has the worker answer the requests and announcements of Runnel's other processes.
func (w *Worker) servePeers() {
	p := w.opts.Peers
	peers.SessionDeleted.Listen(p, func(owner peers.Owner) { go w.opts.Pool.EndSession(poolOwner(owner)) })
	peers.RunEnded.Listen(p, func(owner peers.Owner) { go w.opts.Pool.EndRun(poolOwner(owner)) })
	peers.UserErased.Listen(p, func(owner peers.Owner) { go w.opts.Pool.EndUser(poolOwner(owner)) })
	peers.Status.Handle(p, func(ctx context.Context, request peers.StatusRequest) (*runnelv1.Worker, error) {
		return w.status(ctx, request.Reconnect), nil
	})
	peers.Tools.Handle(p, func(ctx context.Context, request peers.ToolsRequest) (*runnelv1.ListToolsResponse, error) {
		return w.listTools(ctx, mcppool.Caller{Tenant: request.Tenant, User: request.User}, request.Servers), nil
	})
	peers.CanRun.Handle(p, func(_ context.Context, n need) (bool, error) { return w.meets(n), nil })
}

func poolOwner(owner peers.Owner) mcppool.Caller {
	return mcppool.Caller{Tenant: owner.Tenant, User: owner.User, Session: owner.Session, Run: owner.Run}
}

// status describes the worker and its servers. If reconnect names a server, it first connects to that afresh.
func (w *Worker) status(ctx context.Context, reconnect string) *runnelv1.Worker {
	host, _ := os.Hostname() // it is only for show
	status := &runnelv1.Worker{
		Id:        w.opts.Storage.Node(),
		Host:      host,
		StartTime: timestamppb.New(w.started),
		MaxRuns:   int32(w.current().Capacity.Runs),
	}
	if reconnect != "" {
		if err := w.opts.Pool.Reconnect(ctx, reconnect); err != nil {
			status.Error = w.opts.Redactor.String(err.Error())
		}
	}
	w.eachRun(func(*run) { status.RunningCount++ })
	for _, server := range w.opts.Pool.Status() {
		status.Servers = append(status.Servers, w.describeServer(server))
	}
	return status
}

func (w *Worker) describeServer(server mcppool.Status) *runnelv1.ServerStatus {
	redactor := w.opts.Redactor
	described := &runnelv1.ServerStatus{
		Name:            server.Name,
		Transport:       string(server.Transport),
		Scope:           string(server.Scope),
		Health:          string(server.Health),
		Protocol:        redactor.String(server.Protocol),
		ConnectionCount: int32(server.Connections),
		SpareCount:      int32(server.Spares),
		RestartCount:    int32(server.Restarts),
		ToolCount:       int32(server.Tools),
		LastError:       redactor.String(server.LastError),
	}
	for _, warning := range server.Warnings {
		described.Warnings = append(described.Warnings, redactor.String(warning))
	}
	return described
}

// listTools returns the tools that some servers offer an owner, and says which servers are unavailable.
func (w *Worker) listTools(ctx context.Context, owner mcppool.Caller, servers []string) *runnelv1.ListToolsResponse {
	ctx, cancel := context.WithTimeout(ctx, listToolsTimeout)
	defer cancel()
	list := &runnelv1.ListToolsResponse{Unavailable: map[string]string{}}
	var mu sync.Mutex
	var requests sync.WaitGroup
	for _, server := range servers {
		requests.Go(func() {
			tools, err := w.toolsOf(ctx, owner, server)
			mu.Lock()
			defer mu.Unlock()
			list.Tools = append(list.Tools, tools...)
			if err != nil {
				list.Unavailable[server] = w.opts.Redactor.String(err.Error())
			}
		})
	}
	requests.Wait()
	return list
}

func (w *Worker) toolsOf(ctx context.Context, owner mcppool.Caller, server string) ([]*runnelv1.Tool, error) {
	lease, err := w.opts.Pool.Acquire(ctx, server, owner)
	if err != nil {
		return nil, err
	}
	defer lease.Release()
	redactor := w.opts.Redactor
	var tools []*runnelv1.Tool
	for _, tool := range lease.Catalog().Tools {
		tools = append(tools, &runnelv1.Tool{
			Name:            redactor.String(tool.Name),
			Server:          server,
			Description:     redactor.String(tool.Description),
			InputSchemaJson: string(redactor.Bytes(tool.Schema)),
			ReadOnly:        tool.ReadOnly,
			Repeatable:      tool.Repeatable(),
		})
	}
	return tools, nil
}
