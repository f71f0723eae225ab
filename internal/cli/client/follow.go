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

// Follower keeps its place in one run's log, so that it can go on after an outage.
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
		f.Reached = f.Reached || server.Addr != nil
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
	var handled error // kept apart, so that it is never taken for an outage
	err := f.Persist(ctx, func() error {
		stream, err := f.open(ctx)
		if err != nil {
			return err
		}
		f.Reached = true
		for opened := time.Now(); ; {
			event, err := stream.Recv()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				if time.Since(opened) > settled {
					f.Heard()
				}
				return err
			}
			f.Heard()
			f.RunID, f.After = event.GetRunId(), event.GetSequence()
			handled = handle(event)
			if handled != nil || event.GetRunFinished() != nil {
				return nil
			}
		}
	})
	if handled != nil {
		return handled
	}
	return err
}

// settled is how long a silent stream, such as a waiting run's, must last to have ended an outage.
// A frontend without its store refuses sooner.
const settled = 10 * time.Second

func (f *Follower) open(ctx context.Context) (grpc.ServerStreamingClient[runnelv1.Event], error) {
	if f.RunID == "" {
		return f.StreamRun(ctx, f.Request)
	}
	return f.WatchRun(ctx, &runnelv1.WatchRunRequest{RunId: f.RunID, AfterSequence: f.After})
}
