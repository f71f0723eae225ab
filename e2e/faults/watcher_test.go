package faults

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/runnel-dev/runnel/internal/testkit/rig"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// watcher is a client that stays connected through a fault.
type watcher struct {
	t      testing.TB
	stream grpc.ServerStreamingClient[runnelv1.Event]
	events rig.Stream
}

// watch returns once the stream has every event that the run has so far.
func (s *stage) watch(id string) *watcher {
	s.t.Helper()
	run, err := s.api.GetRun(s.t.Context(), &runnelv1.GetRunRequest{RunId: id})
	require.NoError(s.t, err)
	w := &watcher{t: s.t}
	w.resume(s.api, id)
	for int64(len(w.events)) < run.GetLastSequence() {
		require.NoError(s.t, w.next())
	}
	return w
}

func (w *watcher) resume(frontend rig.Frontend, id string) {
	var err error
	w.stream, err = frontend.WatchRun(w.t.Context(), &runnelv1.WatchRunRequest{
		RunId:         id,
		AfterSequence: int64(len(w.events)),
	})
	require.NoError(w.t, err)
}

func (w *watcher) next() error {
	event, err := w.stream.Recv()
	if err == nil {
		w.events = append(w.events, event)
	}
	return err
}

// requireSame reads the stream to its end, resuming it if it breaks, and requires the same events as in replay.
func (w *watcher) requireSame(frontend rig.Frontend, replay rig.Stream) {
	w.t.Helper()
	for w.events.End() == nil {
		if err := w.next(); err != nil {
			requireCode(w.t, codes.Unavailable, err)
			w.resume(frontend, replay[0].GetRunId())
		}
	}
	require.True(w.t, replay.Equal(w.events), "live:\n%v\nreplay:\n%v", w.events, replay)
}
