package queue_test

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// behindProxy returns a real store, and a process that reaches it through a proxy.
func behindProxy(t *testing.T) (*fixture, *queue.Queue, *testkit.FaultProxy) {
	server := redistest.Start(t)
	s := &fixture{t: t, opts: store.Options{URL: server.URL()}, queueOpts: queue.Options{Lease: time.Second}}
	proxy := testkit.Proxy(t, server.Addr)
	return s, s.process(func(opts *store.Options) { opts.URL = "redis://" + proxy.Addr }), proxy
}

func TestALostReplyChangesNothing(t *testing.T) {
	t.Parallel()
	_, q, proxy := behindProxy(t)
	_, claims := consume(q, 10)

	// The same call stores the run and claims it, so the worker owns a run that it does not know of.
	dropped := proxy.DropReplyTo("marker-1")
	id := create(t, q, &runnelv1.CreateRunRequest{User: "marker-1"})
	<-dropped
	claim := <-claims
	require.Zero(t, claim.Crashes)
	events := watch(t, q, id, 0)

	dropped = proxy.DropReplyTo("marker-2")
	claim.Append(delta("marker-2"))
	require.NoError(t, claim.Sync())
	<-dropped

	dropped = proxy.DropReplyTo("marker-3")
	claim.Finish(append([]*storev1.Entry{delta("marker-3")}, ending(runnelv1.RunState_RUN_STATE_SUCCEEDED)...), nil,
		false)
	require.NoError(t, claim.Sync())
	<-dropped

	requireRest(t, events, 1, 4)
	ids, _, err := q.List(t.Context(), "default", queue.Filter{}, "", 10)
	require.NoError(t, err)
	require.Equal(t, []string{id}, ids)
}

func TestACrashInTheMiddleOfACreateDoesNotBlockItsSession(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := &fixture{t: t, opts: store.Options{URL: server.URL()}}
	inSession := &runnelv1.CreateRunRequest{SessionId: "s"}
	client := server.Client()
	awaitRewrite := func() {
		require.Eventually(t, func() bool {
			return regexp.MustCompile(`(?s)aof_rewrite_in_progress:0.*aof_rewrites:1`).
				MatchString(client.Info(t.Context(), "persistence").Val())
		}, time.Minute, 10*time.Millisecond)
	}
	q := s.process()
	awaitRewrite()
	path := filepath.Join(client.ConfigGet(t.Context(), "dir").Val()["dir"], "appendonlydir",
		"appendonly.aof.2.incr.aof")
	create(t, q, inSession)
	server.Kill()
	// As if Redis had died while it wrote: the run is in its session's line, and nowhere else.
	written, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.Truncate(path, int64(bytes.LastIndex(written, []byte(":turns:")))))

	server.RestartUnrepaired()
	awaitRewrite() // which the process that outlived the crash asks for
	q = s.process()
	require.NoError(t, q.End(t.Context(), create(t, q, inSession), 1, ending(succeeded), nil))

	server.RestartUnrepaired()
	q = s.process()
	next := create(t, q, inSession)
	session, err := q.Session(t.Context(), "default", "s")
	require.NoError(t, err)
	require.Equal(t, next, session.GetActiveRunId())
	_, claims := consume(q, 1)
	require.Equal(t, next, (<-claims).RunID)
}

func TestAWorkerThatWasCutOffCommitsNothing(t *testing.T) {
	t.Parallel()
	s, cutOff, proxy := behindProxy(t)
	_, claims := consume(cutOff, 1)
	id := create(t, cutOff, nil)
	old := <-claims
	proxy.Refuse(true)
	proxy.Cut()
	old.Append(delta("stale"))

	q := s.process()
	_, claims = consume(q, 1)
	claim := <-claims
	proxy.Refuse(false)
	require.ErrorIs(t, old.Sync(), queue.ErrLost)
	<-old.Context().Done()

	succeed(t, claim, nil)
	requireRest(t, watch(t, q, id, 0), 1, 2)
}

func TestAWatcherOutlastsItsSubscription(t *testing.T) {
	t.Parallel()
	s, frontend, proxy := behindProxy(t)
	_, claims := consume(s.process(), 1)
	events := watch(t, frontend, create(t, frontend, nil), 0)
	<-events
	claim := <-claims

	proxy.Refuse(true)
	proxy.Cut()
	claim.Append(delta("missed"))
	succeed(t, claim, nil)
	_, _, err := frontend.Create(t.Context(), runOf("default", "a", nil))
	require.ErrorIs(t, err, queue.ErrUnavailable)
	require.False(t, frontend.Healthy())

	proxy.Refuse(false)
	requireRest(t, events, 2, 3)
}

func TestWatchersShareTheProcessesConnections(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	q := (&fixture{t: t, opts: store.Options{URL: server.URL()}}).process()
	client := server.Client()
	connections := func() int { return strings.Count(client.ClientList(t.Context()).Val(), "\n") }
	<-watch(t, q, create(t, q, nil), 0)
	one := connections()

	shared := create(t, q, nil)
	var all []<-chan *runnelv1.Event
	for range 500 {
		all = append(all, watch(t, q, shared, 0), watch(t, q, create(t, q, nil), 0))
	}
	for _, events := range all {
		<-events
	}
	require.Equal(t, one, connections())
}

func TestAWatcherThatIsBehindOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	s, frontend, proxy := behindProxy(t)
	_, claims := consume(s.process(), 1)
	id := create(t, frontend, nil)
	claim := <-claims
	const page = 1024
	for i := range page {
		claim.Append(delta(i))
	}
	succeed(t, claim, nil)

	// The store goes away between the watcher's first page and its second.
	var last int64
	require.NoError(t, frontend.Watch(t.Context(), "", id, 0, func(event *runnelv1.Event) error {
		last = event.GetSequence()
		if last == page {
			proxy.Refuse(true)
			proxy.Cut()
			// Until the writer gets through again, which is a pause later, every read fails at once.
			_, _, err := frontend.Create(t.Context(), runOf("default", "a", nil))
			require.ErrorIs(t, err, queue.ErrUnavailable)
			proxy.Refuse(false)
		}
		return nil
	}))
	require.EqualValues(t, page+2, last)
}
