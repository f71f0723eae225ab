package worker

import (
	"context"
	"os"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file answers the frontends' questions about this worker and its tools.

func (w *Worker) status(ctx context.Context, reconnect string) []byte {
	host, _ := os.Hostname() // it is only for show
	status := &runnelv1.Worker{
		Id: w.Queue.Node(), Host: host, StartTime: timestamppb.New(w.started),
		MaxRuns: int32(w.current().Worker.MaxRuns),
	}
	if reconnect != "" {
		if err := w.Pool.Reconnect(ctx, reconnect); err != nil {
			status.Error = w.Redactor.String(err.Error())
		}
	}
	w.each(func(*execution) { status.RunningCount++ })
	for _, s := range w.Pool.Status() {
		var warnings []string
		for _, warning := range s.Warnings {
			warnings = append(warnings, w.Redactor.String(warning))
		}
		status.Servers = append(status.Servers, &runnelv1.ServerStatus{
			Name: s.Name, Transport: string(s.Transport), Scope: string(s.Scope), Health: string(s.Health),
			Protocol:        w.Redactor.String(s.Protocol),
			ConnectionCount: int32(s.Connections), SpareCount: int32(s.Spares), RestartCount: int32(s.Restarts),
			ToolCount: int32(s.Tools),
			LastError: w.Redactor.String(s.LastError), Warnings: warnings,
		})
	}
	data, _ := proto.Marshal(status) // the redactor has made its text valid
	return data
}

func (w *Worker) tools(ctx context.Context, question string) []byte {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	lines := strings.Split(question, "\n")
	list := &runnelv1.ListToolsResponse{Unavailable: map[string]string{}}
	var mu sync.Mutex
	var group sync.WaitGroup
	for _, server := range lines[min(2, len(lines)):] {
		group.Go(func() {
			lease, err := w.Pool.Acquire(ctx, server, mcppool.Caller{Tenant: lines[0], User: lines[1]})
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				list.Unavailable[server] = w.Redactor.String(err.Error())
				return
			}
			defer lease.Release()
			for _, tool := range lease.Catalog().Tools {
				list.Tools = append(list.Tools, &runnelv1.Tool{
					Name: w.Redactor.String(tool.Name), Server: server,
					Description:     w.Redactor.String(tool.Description),
					InputSchemaJson: string(w.Redactor.Bytes(tool.Schema)), ReadOnly: tool.ReadOnly,
					Repeatable: tool.Repeatable(),
				})
			}
		})
	}
	group.Wait()
	data, _ := proto.Marshal(list) // the redactor has made its text valid
	return data
}
