// Package api is the gRPC frontend. It authenticates and validates each call, passes it to the
// queue, and turns errors into statuses. It keeps no state of its own, so any frontend can serve
// any run.
package api

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/base/stack"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/fleet/peers"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// Options are a frontend's parts. Queue is required.
type Options struct {
	Queue *queue.Queue
	Peers *peers.Peers
	// Authenticator says who is calling. Without one, every caller is Local.
	Authenticator Authenticator
	// Traceparent returns the W3C trace context that a new run continues. It may be nil.
	Traceparent func(context.Context) string
	// Ended is told of each run that the frontend ends without a worker. It may be nil.
	Ended    func(run *runnelv1.Run, tenant, traceparent string)
	Redactor *secret.Redactor
	Logger   *slog.Logger
}

// Server implements the services of runnel.v1.
type Server struct {
	opts   Options
	queue  *queue.Queue
	config atomic.Pointer[config.Config]
	health *health.Server

	life context.Context // ends when the frontend begins to stop
	stop context.CancelFunc

	lasting *lastingCalls
}

// New returns a frontend. Call Stop when done.
func New(cfg *config.Config, opts Options) *Server {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	s := &Server{opts: opts, queue: opts.Queue, health: health.NewServer(), lasting: newLastingCalls()}
	s.config.Store(cfg)
	s.life, s.stop = context.WithCancel(context.Background())
	s.reportHealth()
	go func() {
		for tick := time.Tick(250 * time.Millisecond); s.life.Err() == nil; <-tick {
			s.reportHealth()
		}
	}()
	if opts.Authenticator != nil {
		go s.recheckCredentials()
	}
	return s
}

// Reload makes later calls use another configuration.
func (s *Server) Reload(cfg *config.Config) { s.config.Store(cfg) }

// Stop reports the frontend as not serving, and ends its streams with UNAVAILABLE so that their
// clients resume elsewhere.
func (s *Server) Stop() {
	s.health.Shutdown()
	s.stop()
}

func (s *Server) reportHealth() {
	status := healthv1.HealthCheckResponse_NOT_SERVING
	if s.queue.Healthy() {
		status = healthv1.HealthCheckResponse_SERVING
	}
	for _, service := range []string{
		"", "runnel.v1.RunService", "runnel.v1.SessionService", "runnel.v1.BatchService", "runnel.v1.CatalogService",
	} {
		s.health.SetServingStatus(service, status)
	}
}

// GRPC returns a gRPC server with all services, health and reflection.
func (s *Server) GRPC(more ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append([]grpc.ServerOption{
		grpc.UnaryInterceptor(s.unary),
		grpc.StreamInterceptor(s.stream),
		grpc.MaxRecvMsgSize(MaxRequestBytes),
		// Proxies commonly drop a connection after 60 quiet seconds, and a run can wait for days.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 20 * time.Second, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{
			MinTime:             5 * time.Second,
			PermitWithoutStream: true,
		}),
	}, more...)...)
	runnelv1.RegisterRunServiceServer(server, &runService{Server: s})
	runnelv1.RegisterSessionServiceServer(server, &sessionService{Server: s})
	runnelv1.RegisterBatchServiceServer(server, &batchService{Server: s})
	runnelv1.RegisterCatalogServiceServer(server, &catalogService{Server: s})
	healthv1.RegisterHealthServer(server, s.health)
	reflection.Register(server)
	return server
}

func (s *Server) unary(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler,
) (reply any, err error) {
	err = s.serve(ctx, info.FullMethod, func(ctx context.Context) error {
		if info.FullMethod != runnelv1.RunService_WaitRun_FullMethodName {
			reply, err = handle(ctx, request)
			return err
		}
		return s.serveLasting(ctx, info.FullMethod, func(call *lastingCall) error {
			reply, err = handle(call.ctx, request)
			return err
		})
	})
	return reply, err
}

func (s *Server) stream(
	service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler,
) error {
	stack.Grow()
	return s.serve(stream.Context(), info.FullMethod, func(ctx context.Context) error {
		return s.serveLasting(ctx, info.FullMethod, func(call *lastingCall) error {
			return handle(service, &lastingStream{ServerStream: stream, call: call, upload: info.IsClientStream})
		})
	})
}

// serve is the one way into every handler.
func (s *Server) serve(ctx context.Context, method string, handle func(context.Context) error) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("panic: %v\n%s", panicked, debug.Stack())
		}
		err = s.status(ctx, method, err)
	}()
	who, err := s.admit(ctx, method)
	if err != nil {
		return err
	}
	return handle(context.WithValue(ctx, identityKey{}, who))
}
