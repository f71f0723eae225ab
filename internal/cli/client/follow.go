package client

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Follower reads one run's events. It remembers how far it has read, so that it can go on after an outage.
type Follower struct {
	Link
	// Request creates the run if RunID is empty. It needs a request_id, because it may be resent.
	Request *runnelv1.CreateRunRequest
	RunID   string
	After   int64 // the last sequence that was handled
}

// Create stores the run and does not follow it.
func (f *Follower) Create(ctx context.Context) (run *runnelv1.Run, err error) {
	err = f.Persist(ctx, func() (err error) {
		var server peer.Peer
		run, err = f.CreateRun(ctx, f.Request, grpc.Peer(&server))
		if server.Addr != nil { // the request was sent, so the run may exist even if the call failed
			f.Reached = true
		}
		return err
	})
	f.RunID = run.GetId()
	return run, err
}

// Follow passes each event after After to handle, once and in order, until the log ends or
// handle fails.
func (f *Follower) Follow(ctx context.Context, handle func(*runnelv1.Event) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Persist must not see handle's error: it may be a gRPC status too, and would then be taken for an outage.
	var handleErr error
	err := f.Persist(ctx, func() error {
		stream, err := f.open(ctx)
		if err != nil {
			return err
		}
		f.Reached = true
		opened := time.Now()
		for {
			event, err := stream.Recv()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				if time.Since(opened) > healthyStreamAge {
					f.Answered()
				}
				return err
			}
			f.Answered()
			f.RunID = event.GetRunId()
			f.After = event.GetSequence()
			handleErr = handle(event)
			if handleErr != nil || event.GetRunFinished() != nil {
				return nil
			}
		}
	})
	if handleErr != nil {
		return handleErr
	}
	return err
}

// healthyStreamAge is how long a stream without events, such as that of a waiting run, must stay open to count as
// an answer from the server. A frontend that cannot reach its store ends a stream sooner than that.
const healthyStreamAge = 10 * time.Second

func (f *Follower) open(ctx context.Context) (grpc.ServerStreamingClient[runnelv1.Event], error) {
	if f.RunID == "" {
		return f.StreamRun(ctx, f.Request)
	}
	return f.WatchRun(ctx, &runnelv1.WatchRunRequest{RunId: f.RunID, AfterSequence: f.After})
}
