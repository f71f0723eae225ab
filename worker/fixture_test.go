package worker_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/internal/fleet/peers"
	"github.com/runnel-dev/runnel/internal/fleet/ratelimit"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/storage"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/mcppool"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
	"github.com/runnel-dev/runnel/worker"
)

// fixture is a real Redis and a real MCP server, "shop", for workers that have the agent "a". The
// test takes the frontend's part through the queue.
type fixture struct {
	t     *testing.T
	redis string
	shop  mcppool.Server
	queue *queue.Queue
	// runMemory is for the workers that are started from now on.
	runMemory *allowance.Allowance

	// The shop's tool "pay" sends its arguments to paying, and returns once release is closed.
	paying   chan string
	release  chan struct{}
	payments atomic.Int32
	receipt  string // what a payment returns
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, redis: redistest.Start(t).URL(), paying: make(chan string, 10), release: make(chan struct{})}
	f.queue = queue.New(redistest.OpenURL(t, f.redis), queue.Options{})
	f.receipt = "paid"

	shop := server.NewMCPServer("shop", "1")
	shop.AddTool(mcp.NewTool("pay"),
		func(ctx context.Context, request mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			f.payments.Add(1)
			f.paying <- string(request.Params.RawArguments)
			select {
			case <-f.release:
			case <-ctx.Done():
			}
			return mcp.NewToolResultText(f.receipt), nil
		})
	listener := httptest.NewServer(server.NewStreamableHTTPServer(shop))
	t.Cleanup(func() {
		listener.CloseClientConnections()
		listener.Close()
	})
	f.shop = mcppool.Server{Name: "shop", URL: listener.URL}
	return f
}

// obedient is a model that calls the tools which the input names, and then answers with their results.
type obedient struct{}

func (obedient) Omitted(*model.Toolset) []model.Omission { return nil }

func (obedient) Stream(_ context.Context, request *model.Request, emit func(model.Delta)) (*model.Response, error) {
	response := &model.Response{Usage: model.Usage{Input: 10, Output: 1}}
	var results []string
	for _, message := range request.Messages {
		switch message.Role {
		case model.User:
			results = nil
		case model.ToolResult:
			results = append(results, message.Text)
		}
	}
	last := request.Messages[len(request.Messages)-1]
	if last.Role == model.User && last.Text != "hello" {
		for name := range strings.FieldsSeq(last.Text) {
			response.Calls = append(response.Calls, model.Call{ID: "id_" + name, Name: name, Arguments: "{}"})
		}
		return response, nil
	}
	response.Text = "done: " + strings.Join(results, ", ")
	emit(model.Delta{Text: response.Text})
	return response, nil
}

// settings gives the agent the shop's tools. change may adjust the agent.
func (f *fixture) settings(change ...func(*agent.Definition)) worker.Settings {
	definition := &agent.Definition{
		Name: "a", Model: "p/m", Tools: agent.Selector{"shop"}, Tasks: agent.PlainTasks(agent.Task{}),
	}
	for _, change := range change {
		change(definition)
	}
	return worker.Settings{
		Agents:    map[string]*agent.Definition{"a": definition},
		Providers: map[string]worker.Provider{"p": {Adapter: obedient{}}},
		Servers:   []mcppool.Server{f.shop},
		Capacity:  queue.Capacity{Runs: 10},
	}
}

// process is a worker with a store connection and a pool of its own.
type process struct {
	*worker.Worker
	t     *testing.T
	node  string
	pool  *mcppool.Pool
	drain func(context.Context) error
}

func (f *fixture) start(settings worker.Settings, observer worker.Observer) *process {
	t := f.t
	store := redistest.OpenURL(t, f.redis)
	logger := slog.New(slog.NewTextHandler(t.Output(), nil))
	pool, err := mcppool.New(settings.Servers)
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	limiter := ratelimit.New(store, nil, logger)
	t.Cleanup(limiter.Close)

	q := queue.New(store, queue.Options{})
	p := &process{t: t, node: q.Node(), pool: pool}
	p.Worker = worker.Start(settings, worker.Options{
		Storage: storage.New(q, nil), Peers: peers.New(store), Pool: pool, Limiter: limiter,
		Outages: outage.New(store, logger), Redactor: secret.New(), Logger: logger, Observer: observer,
		RunMemory: f.runMemory,
	})
	var once sync.Once
	p.drain = func(ctx context.Context) (err error) {
		once.Do(func() { err = p.Drain(ctx) })
		return err
	}
	t.Cleanup(func() { _ = p.drain(t.Context()) })
	return p
}

func (p *process) reload(settings worker.Settings) {
	staged, err := p.pool.Stage(settings.Servers)
	require.NoError(p.t, err)
	p.Reload(settings, staged)
}

func (f *fixture) create(input string, request *runnelv1.CreateRunRequest) string {
	created := &runnelv1.Event_RunCreated{RunCreated: &runnelv1.RunCreated{Agent: "a", Input: input}}
	id, _, err := f.queue.Create(f.t.Context(), queue.NewRun{Created: &storev1.Entry{
		Event:  &runnelv1.Event{Time: timestamppb.Now(), Kind: created},
		Origin: &storev1.Origin{Tenant: "default", Request: request},
	}})
	require.NoError(f.t, err)
	return id
}

// await returns a run's events, once it has ended or has an event of the given kind.
func (f *fixture) await(id, kind string) (events []*runnelv1.Event) {
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
	defer cancel()
	found := errors.New("found")
	err := f.queue.Watch(ctx, "", id, 0, func(event *runnelv1.Event) error {
		events = append(events, event)
		if kindOf(event) == kind {
			return found
		}
		return nil
	})
	require.ErrorIs(f.t, err, found, "events: %v", events)
	return events
}

func (f *fixture) end(id string) *runnelv1.RunFinished {
	events := f.await(id, "run_finished")
	return events[len(events)-1].GetRunFinished()
}

func (f *fixture) record(id string) *agent.Record {
	log, err := f.queue.Read(f.t.Context(), "", id, 0)
	require.NoError(f.t, err)
	record, err := agent.NewRecord(log.Entries)
	require.NoError(f.t, err)
	return record
}

// answer stores an answer to a run's pending call, as a frontend does.
func (f *fixture) answer(id, callID string, answer *runnelv1.ResolveToolCallRequest) {
	target, err := f.record(id).Call(callID).AnswerTarget(answer)
	require.NoError(f.t, err)
	signal, err := proto.Marshal(&storev1.Signal{Kind: &storev1.Signal_Resolve{Resolve: answer}})
	require.NoError(f.t, err)
	_, err = f.queue.Signal(f.t.Context(), "", id, target.Key, string(signal))
	require.NoError(f.t, err)
}

func kindOf(event *runnelv1.Event) string {
	message := event.ProtoReflect()
	return string(message.WhichOneof(message.Descriptor().Oneofs().ByName("kind")).Name())
}

func kinds(events []*runnelv1.Event) string {
	var names []string
	for _, event := range events {
		names = append(names, kindOf(event))
	}
	return strings.Join(names, " ")
}

// workersOf returns the workers that have had a run, in order.
func workersOf(events []*runnelv1.Event) (nodes []string) {
	for _, event := range events {
		if started := event.GetRunStarted(); started != nil {
			nodes = append(nodes, started.GetWorker())
		}
	}
	return nodes
}
