package mcp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/api/segment"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// connectTimeout covers gRPC's pause between two tries, during which it fails calls to a frontend that is back.
const connectTimeout = 5 * time.Second

// remote is a service that is reached over gRPC.
type remote struct {
	conn *grpc.ClientConn
}

// connected returns the connection once it is ready, or has had its chance. A call then reports what is wrong.
func (r remote) connected(ctx context.Context) *grpc.ClientConn {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	for state := r.conn.GetState(); state != connectivity.Ready; state = r.conn.GetState() {
		r.conn.Connect()
		if !r.conn.WaitForStateChange(ctx, state) {
			break
		}
	}
	return r.conn
}

func (r remote) runs(ctx context.Context) runnelv1.RunServiceClient {
	return runnelv1.NewRunServiceClient(r.connected(ctx))
}

func (r remote) listAgents(ctx context.Context) ([]*runnelv1.Agent, error) {
	reply, err := runnelv1.NewCatalogServiceClient(r.connected(ctx)).ListAgents(ctx, new(runnelv1.ListAgentsRequest))
	return reply.GetAgents(), fromStatus(err)
}

func (r remote) streamRun(ctx context.Context, request *runnelv1.CreateRunRequest) segment.Events {
	return eventsOf(r.runs(ctx).StreamRun(ctx, request))
}

func (r remote) watchRun(ctx context.Context, request *runnelv1.WatchRunRequest) segment.Events {
	return eventsOf(r.runs(ctx).WatchRun(ctx, request))
}

func (r remote) getRun(ctx context.Context, runID string) (*runnelv1.Run, error) {
	run, err := r.runs(ctx).GetRun(ctx, &runnelv1.GetRunRequest{RunId: runID})
	return run, fromStatus(err)
}

func (r remote) cancelRun(ctx context.Context, runID string) error {
	_, err := r.runs(ctx).CancelRun(ctx, &runnelv1.CancelRunRequest{RunId: runID})
	return fromStatus(err)
}

func (r remote) resolve(ctx context.Context, request *runnelv1.ResolveToolCallRequest) error {
	_, err := r.runs(ctx).ResolveToolCall(ctx, request)
	return fromStatus(err)
}

// mayAnswer cannot read the credential's scopes, so it sends an empty result. Neither an approval nor an input
// request takes that, and the service checks the scope before it says so.
func (r remote) mayAnswer(ctx context.Context, asked question) (bool, error) {
	// The call of a caller tool would take it, if someone has approved that call in the meantime. Only such a tool
	// has no "__" in its name. Its call is left to the client that has declared it, and must carry it out.
	if !strings.Contains(asked.tool, "__") {
		return false, nil
	}
	unfit := asked.request()
	unfit.Answer = &runnelv1.ResolveToolCallRequest_Result_{Result: new(runnelv1.ResolveToolCallRequest_Result)}
	switch err := r.resolve(ctx, unfit); service.ErrorIn(err).Kind {
	case service.InvalidArgument, service.FailedPrecondition:
		return true, nil
	case service.PermissionDenied:
		return false, nil
	default:
		return false, err
	}
}

func eventsOf(stream grpc.ServerStreamingClient[runnelv1.Event], openErr error) segment.Events {
	return func(yield func(*runnelv1.Event, error) bool) {
		if openErr != nil {
			yield(nil, fromStatus(openErr))
			return
		}
		for {
			event, err := stream.Recv()
			if errors.Is(err, io.EOF) || !yield(event, fromStatus(err)) || err != nil {
				return
			}
		}
	}
}

var kindOfCode = map[codes.Code]service.Kind{
	codes.InvalidArgument:    service.InvalidArgument,
	codes.OutOfRange:         service.OutOfRange,
	codes.FailedPrecondition: service.FailedPrecondition,
	codes.NotFound:           service.NotFound,
	codes.AlreadyExists:      service.AlreadyExists,
	codes.Aborted:            service.Aborted,
	codes.Unauthenticated:    service.Unauthenticated,
	codes.PermissionDenied:   service.PermissionDenied,
	codes.ResourceExhausted:  service.ResourceExhausted,
	codes.Unavailable:        service.Unavailable,
	codes.Canceled:           service.Cancelled,
	codes.DeadlineExceeded:   service.DeadlineExceeded,
}

// fromStatus turns a gRPC status back into the service's error. One from gRPC itself gets its kind as its reason.
func fromStatus(err error) error {
	if err == nil {
		return nil
	}
	refusal := status.Convert(err)
	kind := cmp.Or(kindOfCode[refusal.Code()], service.Internal)
	failure := &service.Error{Kind: kind, Reason: string(kind), Message: refusal.Message()}
	for _, detail := range refusal.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			failure.Reason = info.GetReason()
		}
	}
	return failure
}
