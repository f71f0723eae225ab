package service

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/fleet/peers"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	statusTimeout    = 2 * time.Second
	reconnectTimeout = 2 * time.Minute
	// briefServerError is how much of a server's last error is kept when the reply would be too large.
	briefServerError = 80
)

var (
	errNoWorker = &Error{
		Kind:       Unavailable,
		Reason:     "NO_WORKER",
		Message:    "no worker is running",
		RetryAfter: time.Second,
	}
	errWorkerSilent = &Error{
		Kind:       Unavailable,
		Reason:     "NO_WORKER",
		Message:    "the worker did not answer",
		RetryAfter: time.Second,
	}
)

// ListWorkers returns every worker with the health of its MCP servers. Only an operator may call it.
func (s *Service) ListWorkers(
	ctx context.Context, principal Principal, _ *runnelv1.ListWorkersRequest,
) (_ *runnelv1.ListWorkersResponse, err error) {
	defer s.translate(ctx, "ListWorkers", &err)
	if err := principal.authorizeOperator(); err != nil {
		return nil, err
	}
	return s.collectStatus(ctx, peers.StatusRequest{}, statusTimeout)
}

// ReconnectServer replaces an MCP server's connections on every worker, and returns the workers as they
// then are. Only an operator may call it.
func (s *Service) ReconnectServer(
	ctx context.Context, principal Principal, request *runnelv1.ReconnectServerRequest,
) (_ *runnelv1.ListWorkersResponse, err error) {
	defer s.translate(ctx, "ReconnectServer", &err)
	if err := principal.authorizeOperator(); err != nil {
		return nil, err
	}
	server := request.GetServer()
	if err := checkRequired("server", server); err != nil {
		return nil, err
	}
	if err := s.settings.Load().checkServer(server); err != nil {
		return nil, err
	}
	return s.collectStatus(ctx, peers.StatusRequest{Reconnect: server}, reconnectTimeout)
}

// collectStatus sends a request to all workers at once. One that fails to reply is listed with its error.
func (s *Service) collectStatus(
	ctx context.Context, request peers.StatusRequest, timeout time.Duration,
) (*runnelv1.ListWorkersResponse, error) {
	ids, err := s.queue.Workers(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errWorkerSilent)
	defer cancel()
	workers := make([]*runnelv1.Worker, len(ids))
	var group sync.WaitGroup
	for i, id := range ids {
		group.Go(func() {
			worker, err := peers.Status.Send(ctx, s.opts.Peers, id, request)
			if err != nil {
				worker = &runnelv1.Worker{Id: id, Error: s.opts.Redactor.String(err.Error())}
			}
			abridgeWorker(worker, maxReply/len(ids))
			workers[i] = worker
		})
	}
	group.Wait()
	return &runnelv1.ListWorkersResponse{Workers: workers}, nil
}

// abridgeWorker drops the details of one server after another, until the worker takes at most limit bytes.
func abridgeWorker(worker *runnelv1.Worker, limit int) {
	for _, server := range worker.GetServers() {
		if proto.Size(worker) <= limit {
			return
		}
		server.LastError = agent.Cut(server.GetLastError(), briefServerError)
		server.Warnings = nil
	}
}

// sendToAnyWorker sends a peer request to a worker picked at random. If that worker has gone, it tries
// the others.
func sendToAnyWorker[Message, Reply any](
	ctx context.Context, s *Service, request peers.Request[Message, Reply], message Message, timeout time.Duration,
) (Reply, error) {
	var none Reply
	workers, err := s.queue.Workers(ctx)
	if err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errWorkerSilent)
	defer cancel()
	for _, i := range rand.Perm(len(workers)) {
		reply, err := request.Send(ctx, s.opts.Peers, workers[i], message)
		if !errors.Is(err, peers.ErrGone) {
			return reply, err
		}
	}
	return none, errNoWorker
}
