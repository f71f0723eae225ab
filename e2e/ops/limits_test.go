package ops

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/runnel-dev/runnel/api"
	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/service"
	"github.com/runnel-dev/runnel/internal/service/auth"
	"github.com/runnel-dev/runnel/internal/storage"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// frontend starts a service without a worker, so its runs stay queued.
func frontend(t *testing.T, yaml string, redisArgs ...string) *apptest.Service {
	return apptest.Start(t, provider(t, obey)+"agents: {a: {model: test/m}}\n"+yaml, app.Options{
		Role:  app.API,
		Redis: redistest.Start(t, redisArgs...).URL(),
	})
}

func numbered(n int) map[string]string {
	entries := map[string]string{}
	for i := range n {
		entries[fmt.Sprint("key", i)] = "value"
	}
	return entries
}

func TestEachLimitOfARequest(t *testing.T) {
	t.Parallel()
	service := frontend(t, "")
	text := func(n int) string { return strings.Repeat("x", n) }
	nested := func(depth int) string {
		return `{"default":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
	}
	for field, limit := range map[string]struct {
		most int
		set  func(r *request, n int)
	}{
		"input":              {1 << 20, func(r *request, n int) { r.Input = text(n) }},
		"session_id":         {256, func(r *request, n int) { r.SessionId = text(n) }},
		"request_id":         {256, func(r *request, n int) { r.RequestId = text(n) }},
		"user":               {256, func(r *request, n int) { r.User = text(n) }},
		"labels":             {16, func(r *request, n int) { r.Labels = numbered(n) }},
		"labels.key":         {256, func(r *request, n int) { r.Labels = map[string]string{"key": text(n)} }},
		"variables":          {128, func(r *request, n int) { r.Variables = numbered(n) }},
		"output_schema_json": {64, func(r *request, n int) { r.OutputSchemaJson = nested(n) }},
		"caller_tools.input_schema_json": {64, func(r *request, n int) {
			r.CallerTools = []*runnelv1.CallerTool{{Name: "mine", InputSchemaJson: nested(n)}}
		}},
		"caller_tools": {128, func(r *request, n int) {
			for name := range numbered(n) {
				r.CallerTools = append(r.CallerTools, &runnelv1.CallerTool{Name: name})
			}
		}},
		"attachments": {16, func(r *request, n int) {
			for range n {
				r.Attachments = append(r.Attachments, &runnelv1.Attachment{MediaType: "text/plain", Data: []byte("x")})
			}
		}},
	} {
		try := func(n int) error {
			r := &request{Agent: "a", Input: "hello"}
			limit.set(r, n)
			_, err := service.CreateRun(t.Context(), r)
			return err
		}
		require.NoError(t, try(limit.most), field)
		err := try(limit.most + 1)
		require.Zero(t, requireRefusal(t, err, codes.InvalidArgument, "LIMIT_EXCEEDED"), "trying again would not help")
		require.ErrorContains(t, err, field+": ")
	}

	// gRPC refuses this from its length alone, before any of Runnel's code sees it.
	_, err := service.CreateRun(t.Context(), &request{
		Agent:       "a",
		Attachments: []*runnelv1.Attachment{{MediaType: "image/png", Data: make([]byte, api.MaxRequestBytes)}},
	})
	require.Equal(t, codes.ResourceExhausted, status.Code(err))
}

func TestOneTenantsLimitsLeaveOthersAlone(t *testing.T) {
	t.Parallel()
	const tenants = "tenants: {acme: {agents: [a], max_queued: 2, max_streams: 1}, globex: {agents: [a]}}"
	service := frontend(t, keys("acme/run", "globex/run")+tenants)
	acme := as(t, service.Addr, "acme/run")
	globex := as(t, service.Addr, "globex/run")
	hello := &request{Agent: "a", Input: "hello"}

	first := acme.Begin(t, hello)
	second := acme.Begin(t, hello)
	_, err := acme.CreateRun(t.Context(), hello)
	require.Positive(t, requireRefusal(t, err, codes.ResourceExhausted, "QUEUE_FULL"))
	others := globex.Begin(t, hello)
	_, err = acme.CancelRun(t.Context(), &runnelv1.CancelRunRequest{RunId: first})
	require.NoError(t, err)
	acme.Begin(t, hello)

	watch := func(ctx context.Context, c *apptest.Clients, id string) error {
		stream, err := c.WatchRun(ctx, &runnelv1.WatchRunRequest{RunId: id})
		if err == nil {
			_, err = stream.Recv()
		}
		return err
	}
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	require.NoError(t, watch(ctx, acme, second))
	require.Positive(t,
		requireRefusal(t, watch(t.Context(), acme, second), codes.ResourceExhausted, "TOO_MANY_STREAMS"))
	_, err = acme.WaitRun(t.Context(), &runnelv1.WaitRunRequest{RunId: second})
	requireRefusal(t, err, codes.ResourceExhausted, "TOO_MANY_STREAMS")
	require.NoError(t, watch(t.Context(), globex, others))
	leave()
	eventually(t, func() bool { return watch(t.Context(), acme, second) == nil })
}

// bulkProvider is like provider, but its model does not keep the requests, which are large.
func bulkProvider(t *testing.T, replies ...modeltest.Reply) string {
	return fmt.Sprintf("providers: {test: {type: openai-chat, base_url: %q}}\n",
		serve(t, scripted.Handler{Script: modeltest.Sequence(replies...)}))
}

// The client here has gRPC's default limit, so a larger reply would be an error.
func TestNoReplyPassesFourMiB(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", 900<<10)
	padded := modeltest.Call("tools__flood", `{"padding":"`+large+`"}`)
	service := apptest.Start(t,
		bulkProvider(t, modeltest.Call("tools__flood", `{"bytes":4300000}`), padded, padded, padded,
			modeltest.Say(large))+fmt.Sprintf(`
mcp_servers: {tools: {url: %q}}
agents: {a: {model: test/m, tools: [tools]}}
`, serve(t, toolsHandler(nil))), app.Options{})

	run := requireState(t, succeeded, service.Do(t, &request{Agent: "a", Input: large, SessionId: "s"}))
	require.True(t, run.GetAbridged())
	require.Len(t, run.GetOutput(), len(large))
	require.NotEmpty(t, service.Events(t, run.GetId(), nil))
	_, err := service.ListRuns(t.Context(), new(runnelv1.ListRunsRequest))
	require.NoError(t, err)

	messages := 0
	next := &runnelv1.ListMessagesRequest{SessionId: "s"}
	for messages == 0 || next.PageToken != "" {
		page, err := service.ListMessages(t.Context(), next)
		require.NoError(t, err)
		messages += len(page.GetMessages())
		next.PageToken = page.GetNextPageToken()
	}
	require.Equal(t, 6, messages)

	size := 0
	read := &runnelv1.ReadToolResultRequest{RunId: run.GetId(), CallId: run.GetToolCalls()[0].GetId()}
	for size == 0 || read.Offset > 0 {
		piece, err := service.ReadToolResult(t.Context(), read)
		require.NoError(t, err)
		size += len(piece.GetResultJson())
		read.Offset = piece.GetNextOffset()
	}
	require.Greater(t, size, 4_300_000)
}

// This test measures the heap, so it does not run in parallel.
func TestAWatcherThatStopsReadingDelaysNobodyAndLosesNothing(t *testing.T) {
	const attempts, each = 12, 1 << 20
	store := redistest.Start(t).URL()
	// Each attempt is cut off after its reasoning, which makes a long log from short requests.
	var replies []modeltest.Reply
	for range attempts {
		replies = append(replies, modeltest.Say().Thinking(strings.Repeat("x", each)).Ending(modeltest.Cut))
	}
	replies = append(replies, modeltest.Say("done"))
	yaml := bulkProvider(t, replies...) +
		"agents: {a: {model: test/m, retry: {attempts: 20, backoff: 1ms, max_backoff: 1ms}}}"
	service := apptest.Start(t, yaml, app.Options{Role: app.API, Redis: store})
	id := service.Begin(t, &request{Agent: "a", Input: "hello"})

	// A fixed window keeps the client from buffering what the frontend would otherwise have to keep.
	slow := apptest.Dial(t, service.Addr, grpc.WithStaticStreamWindowSize(64<<10))
	stalled, err := slow.WatchRun(t.Context(), &runnelv1.WatchRunRequest{RunId: id})
	require.NoError(t, err)
	last, err := stalled.Recv()
	require.NoError(t, err)
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The second collection empties the sync.Pools.
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()

	workerOnly := apptest.Start(t, yaml, app.Options{Role: app.Worker, Redis: store})
	count := len(slow.Events(t, id, nil)) // This uses the stalled watcher's own connection.
	requireState(t, succeeded, service.Wait(t, id))
	require.NoError(t, workerOnly.Stop(t.Context()))
	require.Less(t, heap()-before, attempts*each/2)

	size := 0
	for event, err := stalled.Recv(); !errors.Is(err, io.EOF); event, err = stalled.Recv() {
		require.NoError(t, err)
		require.Greater(t, event.GetSequence(), last.GetSequence())
		last = event
		count--
		size += len(event.GetReasoningDelta().GetText())
	}
	require.Equal(t, 1, count)
	require.Equal(t, attempts*each, size)
}

// The clock is simulated. Proxies commonly drop a connection after a quiet minute.
func TestAQuietConnectionIsPinged(t *testing.T) {
	t.Parallel()
	runs := queue.New(redistest.OpenMemory(t), queue.Options{})
	synctest.Test(t, func(t *testing.T) {
		useCases := service.New(service.Settings{}, service.Options{Storage: storage.New(runs, nil)})
		defer useCases.Stop()
		frontend := api.New(api.Options{Service: useCases, Authenticate: auth.None})
		server, listener := frontend.GRPC(), bufconn.Listen(1<<16)
		go func() { _ = server.Serve(listener) }()
		defer frontend.Stop()
		defer server.Stop()

		conn, err := listener.Dial()
		require.NoError(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, http2.ClientPreface)
		framer := http2.NewFramer(conn, conn)
		require.NoError(t, errors.Join(err, framer.WriteSettings()))
		for pings := 0; pings < 10; {
			require.NoError(t, conn.SetReadDeadline(time.Now().Add(30*time.Second)))
			frame, err := framer.ReadFrame()
			require.NoError(t, err)
			if ping, ok := frame.(*http2.PingFrame); ok {
				pings++
				require.NoError(t, framer.WritePing(true, ping.Data))
			}
		}
	})
}
