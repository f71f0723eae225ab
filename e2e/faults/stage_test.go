package faults

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/rig"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestMain(m *testing.M) {
	rig.ServeStdioIfChild()
	// These tests mostly wait for leases, so more than one for each core can run at once.
	_ = flag.Set("test.parallel", "8") // Package testing defines this flag.
	os.Exit(m.Run())
}

const (
	shortLease = "store: {lease: 1s}\n"

	// A test that keeps two workers alive needs a lease that a loaded machine does not miss.
	lease       = 3 * time.Second
	steadyLease = "store: {lease: 3s}\n"

	agent = "openai-chat"
)

// stage is the setting of a test: a frontend, and a model and tools that answer only when the test tells them to.
type stage struct {
	*rig.Rig
	t     testing.TB
	redis string
	api   rig.Frontend
	turns chan *turn
	calls chan *call
}

// turn is a reply that a worker has requested from the model, and that the test has yet to give.
type turn struct {
	scripted.Conversation
	worker  string
	left    <-chan struct{} // closed when the worker hangs up
	replies chan scripted.Reply
}

// call is a tool call that has taken effect, and has no reply yet.
type call struct {
	rig.Delivery
	left     <-chan struct{} // closed when the worker hangs up
	finished chan struct{}
}

func newStage(t testing.TB, redisURL, settings string) *stage {
	s := &stage{t: t, redis: redisURL, turns: make(chan *turn), calls: make(chan *call)}
	model := scripted.Handler{
		Rejected: func(err error) { t.Errorf("the model rejected a request: %v", err) },
		Script: func(ctx context.Context, c scripted.Conversation) scripted.Reply {
			turn := &turn{c, rig.WorkerOf(c.Header), ctx.Done(), make(chan scripted.Reply, 1)}
			return relay(ctx, s.turns, turn, turn.replies)
		},
	}
	s.Rig = rig.New(t, model, rig.NewLedger(func(ctx context.Context, d rig.Delivery) {
		call := &call{d, ctx.Done(), make(chan struct{})}
		relay(ctx, s.calls, call, call.finished)
	}), settings)
	s.api = s.frontend()
	return s
}

// relay passes a request to the test and waits for its answer, unless the worker hangs up first.
func relay[Request, Answer any](
	ctx context.Context, requests chan<- Request, request Request, answers <-chan Answer,
) (answer Answer) {
	select {
	case requests <- request:
	case <-ctx.Done():
	}
	select {
	case answer = <-answers:
	case <-ctx.Done():
	}
	return answer
}

func receive[T any](t testing.TB, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(e2etest.Patience):
		t.Fatalf("gave up waiting for %s", what)
	}
	return value
}

// frontend starts a frontend. Calls to it wait while it restarts, and their deadline only turns a hang into a
// failure.
func (s *stage) frontend() rig.Frontend {
	const calls = `{"methodConfig": [{"name": [{}], "waitForReady": true, "timeout": "%.0fs"}]}`
	return s.Frontend(s.redis, grpc.WithDefaultServiceConfig(fmt.Sprintf(calls, e2etest.Patience.Seconds())))
}

func (s *stage) worker(name string) *e2etest.Server { return s.Worker(name, s.redis) }

func (s *stage) nextTurn() *turn {
	s.t.Helper()
	return receive(s.t, "a request to the model", s.turns)
}

func (s *stage) nextCall() *call {
	s.t.Helper()
	return receive(s.t, "a tool call", s.calls)
}

func (t *turn) say(text string) { t.replies <- scripted.Say(text) }

func (t *turn) call(tool string) { t.replies <- scripted.Call(tool, rig.Arguments("order")) }

// stall sends the first chunk of a reply, and the rest once resume is called.
func (t *turn) stall(reply scripted.Reply) (resume func()) {
	resumed := make(chan struct{})
	reply.After = func(int) {
		select {
		case <-resumed:
		case <-t.left:
		}
	}
	t.replies <- reply
	return func() { close(resumed) }
}

func (c *call) finish() { close(c.finished) }

func request(input string) *runnelv1.CreateRunRequest {
	return &runnelv1.CreateRunRequest{Agent: agent, Input: input}
}

func (s *stage) begin() (id string) { return s.api.Begin(s.t, request("Go.")) }

// beginCall takes a new run to the middle of a call.
func (s *stage) beginCall(tool string) (id string, c *call) {
	s.t.Helper()
	id = s.begin()
	s.nextTurn().call(tool)
	return id, s.nextCall()
}

// beginStream takes a new run to where its client has the first chunk of a reply.
func (s *stage) beginStream(reply scripted.Reply) (id string, resume func()) {
	s.t.Helper()
	id = s.begin()
	resume = s.nextTurn().stall(reply)
	s.awaitText(id)
	return id, resume
}

func (s *stage) awaitText(id string) {
	s.api.Events(s.t, id, func(event *runnelv1.Event) bool { return event.GetTextDelta() != nil })
}

// conclude lets a call return, and requires that the model gets its result. The model then answers.
func (s *stage) conclude(c *call) {
	s.t.Helper()
	c.finish()
	turn := s.nextTurn()
	require.Equal(s.t, c.Receipt, turn.Last().Text)
	turn.say("Done.")
}

// succeeds waits for a run to succeed with exactly these effects, and returns its events.
func (s *stage) succeeds(id string, effects rig.Tally) rig.Stream {
	s.t.Helper()
	events := rig.Stream(s.api.Events(s.t, id, func(event *runnelv1.Event) bool {
		require.False(s.t, event.GetRunStarted().GetTakeover() && effects[rig.Takeover] == 0,
			"a live worker's run was taken over")
		return false
	}))
	require.Equal(s.t, runnelv1.RunState_RUN_STATE_SUCCEEDED, events.End().GetState(), "%v", events.End())
	require.Equal(s.t, effects, events.Tally())
	return events
}

var undisturbed = rig.Tally{}

// approve waits until a run asks for approval of its latest call, and gives that.
func (s *stage) approve(id string) {
	s.t.Helper()
	run := s.api.Wait(s.t, id)
	pending := run.GetToolCalls()[len(run.GetToolCalls())-1]
	require.Equal(s.t, runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_APPROVAL, pending.GetState())
	_, err := s.api.ResolveToolCall(s.t.Context(), &runnelv1.ResolveToolCallRequest{
		RunId: id, CallId: pending.GetId(),
		Answer: &runnelv1.ResolveToolCallRequest_Approve_{Approve: &runnelv1.ResolveToolCallRequest_Approve{}},
	})
	require.NoError(s.t, err)
}

func (s *stage) get(id string) error {
	_, err := s.api.GetRun(s.t.Context(), &runnelv1.GetRunRequest{RunId: id})
	return err
}

// awaitStore returns once the frontend has found Redis again, and shows a run.
func (s *stage) awaitStore(id string) {
	s.t.Helper()
	testkit.Eventually(s.t, "the frontend reaches Redis", func() bool { return s.get(id) == nil })
}

func requireCode(t testing.TB, want codes.Code, err error) {
	t.Helper()
	require.Equal(t, want, status.Code(err), "%v", err)
}
