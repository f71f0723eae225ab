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

// Follower keeps its place in one run's log, so that it can go on after an outage. A server that
// it has never reached is no outage: that error comes back at once.
type Follower struct {
	Client *Client
	// Request creates the run if RunID is empty. It needs a request_id, because it may be resent.
	Request *runnelv1.CreateRunRequest
	RunID   string
	After   int64 // the last sequence that was handled

	// Patience is how long one outage may last. Zero is for ever.
	Patience time.Duration
	// OnOutage, if set, is told when one begins.
	OnOutage func(error)

	// Reached is true once a request may have arrived.
	Reached bool
	down    time.Time
}

// Create stores the run and does not follow it.
func (f *Follower) Create(ctx context.Context) (run *runnelv1.Run, err error) {
	err = f.persist(ctx, func() (err error) {
		var server peer.Peer
		run, err = f.Client.CreateRun(ctx, f.Request, grpc.Peer(&server))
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
	err := f.persist(ctx, func() error {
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
					f.down = time.Time{}
				}
				return err
			}
			f.RunID, f.After, f.down = event.GetRunId(), event.GetSequence(), time.Time{}
			if handled = handle(event); handled != nil || event.GetRunFinished() != nil {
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
		return f.Client.StreamRun(ctx, f.Request)
	}
	return f.Client.WatchRun(ctx, &runnelv1.WatchRunRequest{RunId: f.RunID, AfterSequence: f.After})
}

func (f *Follower) persist(ctx context.Context, call func() error) error {
	for failures := 0; ; failures++ {
		err := call()
		if !Unavailable(err) || !f.Reached {
			return err
		}
		if f.down.IsZero() {
			if f.down, failures = time.Now(), 0; f.OnOutage != nil {
				f.OnOutage(err)
			}
		} else if f.Patience > 0 && time.Since(f.down) > f.Patience {
			return err
		}
		if err := pause(ctx, failures); err != nil {
			return err
		}
	}
}
