// Package batch_test follows batches, budgets, fairness, provider limits and webhooks through the
// whole service: in this process for the API, and as the real binary for the commands.
package batch_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/cli/demo/supportdesk"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	uploading = runnelv1.BatchState_BATCH_STATE_UPLOADING
	paused    = runnelv1.BatchState_BATCH_STATE_PAUSED
	completed = runnelv1.BatchState_BATCH_STATE_COMPLETED
	cancelled = runnelv1.BatchState_BATCH_STATE_CANCELLED

	// callTokens is what each call of the scripted model uses. At the price below, that is 15 cents.
	callTokens = 15
)

func echo(_ context.Context, c modeltest.Conversation) modeltest.Reply {
	return modeltest.Say("re: " + c.Input())
}

// noting is a script that saves a note, and then goes on as last does.
func noting(last modeltest.Script) modeltest.Script {
	return func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		if len(c.Results()) == 0 {
			return modeltest.Call("support__save_note",
				fmt.Sprintf(`{"operation_id":%q,"ticket_id":"T-100","note":%q}`, rand.Text(), c.Input()))
		}
		return last(ctx, c)
	}
}

// gated makes a script wait until the returned function is called.
func gated(script modeltest.Script) (modeltest.Script, func()) {
	open := make(chan struct{})
	return func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		select {
		case <-open:
		case <-ctx.Done():
		}
		return script(ctx, c)
	}, sync.OnceFunc(func() { close(open) })
}

// world is a model, a tool server and a store.
type world struct {
	t     *testing.T
	model *modeltest.Server
	desk  *supportdesk.Desk
	redis *redistest.Server
	yaml  string
	ctx   context.Context
	*apptest.Clients
}

func newWorld(t *testing.T, script modeltest.Script, moreYAML string) *world {
	t.Helper()
	w := &world{t: t, model: modeltest.Start(t, script), desk: supportdesk.New(), redis: redistest.Start(t)}
	tools := httptest.NewServer(w.desk)
	t.Cleanup(tools.Close)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	w.ctx = ctx
	w.yaml = fmt.Sprintf(`
providers:
  local:
    type: openai-chat
    base_url: %q
    models: {priced: {price: {input: 10000, output: 10000}}}
    limits: {}
mcp_servers:
  support: {url: %q}
agents:
  plain: {model: local/free}
  hasty: {model: local/free, timeout: 3s}
  priced: {model: local/priced}
  noter: {model: local/free, tools: [support]}
  careful: {model: local/free, tools: [support], ask: [support__save_note]}
%s
`, w.model.URL, tools.URL, moreYAML)
	return w
}

func (w *world) limit(limits string) *world {
	w.yaml = strings.Replace(w.yaml, "limits: {}", "limits: {"+limits+"}", 1)
	return w
}

func (w *world) start(role app.Role) *apptest.Service {
	w.t.Helper()
	service := apptest.Start(w.t, w.yaml, app.Options{Role: role, Redis: w.redis.URL()})
	if service.Clients != nil {
		w.Clients = service.Clients
	}
	return service
}

func serve(t *testing.T, script modeltest.Script, moreYAML string) *world {
	t.Helper()
	w := newWorld(t, script, moreYAML)
	w.start(app.All)
	return w
}

func spec(agent string) *runnelv1.BatchSpec {
	return &runnelv1.BatchSpec{Run: &runnelv1.CreateRunRequest{Agent: agent}}
}

func numbered(prefix string, count int) (items []*runnelv1.BatchItem) {
	for i := range count {
		items = append(items, &runnelv1.BatchItem{Input: fmt.Sprint(prefix, i)})
	}
	return items
}

func (w *world) upload(spec *runnelv1.BatchSpec, first int64, items []*runnelv1.BatchItem) (*runnelv1.Batch, error) {
	stream, err := w.CreateBatch(w.ctx)
	require.NoError(w.t, err)
	// CloseAndRecv reports any failure to send.
	_ = stream.Send(&runnelv1.CreateBatchRequest{Spec: spec, FirstIndex: first})
	for part := range slices.Chunk(items, 100) {
		_ = stream.Send(&runnelv1.CreateBatchRequest{Items: part})
	}
	return stream.CloseAndRecv()
}

func (w *world) submit(spec *runnelv1.BatchSpec, items []*runnelv1.BatchItem) string {
	w.t.Helper()
	batch, err := w.upload(spec, 0, items)
	require.NoError(w.t, err)
	return batch.GetId()
}

func all[T any](t *testing.T, recv func() (T, error)) (messages []T) {
	t.Helper()
	for {
		message, err := recv()
		if errors.Is(err, io.EOF) {
			return messages
		}
		require.NoError(t, err)
		messages = append(messages, message)
	}
}

// awaitState waits until a batch has ended or paused, requires the state, and returns the batch.
func (w *world) awaitState(id string, want runnelv1.BatchState) *runnelv1.Batch {
	w.t.Helper()
	stream, err := w.WatchBatch(w.ctx, &runnelv1.WatchBatchRequest{BatchId: id})
	require.NoError(w.t, err)
	seen := all(w.t, stream.Recv)
	last := seen[len(seen)-1]
	require.Equal(w.t, want.String(), last.GetState().String(), "%v", last)
	return last
}

func (w *world) get(id string) *runnelv1.Batch {
	w.t.Helper()
	batch, err := w.GetBatch(w.ctx, &runnelv1.GetBatchRequest{BatchId: id})
	require.NoError(w.t, err)
	return batch
}

func (w *world) results(id string, first int64, wait bool) []*runnelv1.BatchResult {
	w.t.Helper()
	stream, err := w.StreamBatchResults(w.ctx, &runnelv1.StreamBatchResultsRequest{
		BatchId:    id,
		FirstIndex: first,
		Wait:       wait,
	})
	require.NoError(w.t, err)
	return all(w.t, stream.Recv)
}

func (w *world) eventually(condition func() bool) {
	w.t.Helper()
	testkit.Eventually(w.t, "the test's condition", condition)
}

func (w *world) awaitCalls(count int) {
	w.t.Helper()
	w.eventually(func() bool { return len(w.model.Requests()) >= count })
}

// leftovers returns the keys and request IDs that are stored for runs and batches. What they spent stays counted.
func (w *world) leftovers() []string {
	keys, err := w.redis.Client().Keys(w.ctx, "*").Result()
	require.NoError(w.t, err)
	return slices.DeleteFunc(keys, func(key string) bool {
		kind, _, _ := strings.Cut(strings.TrimPrefix(key, "runnel:{0}:"), ":")
		return slices.Contains([]string{"meta", "tenants", "workers", "accepting", "usage"}, kind)
	})
}

func requireCode(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	require.Equal(t, code, status.Code(err), "%v", err)
	require.ErrorContains(t, err, text)
}
