package a2a

import (
	"context"
	"slices"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// caller carries out the protocol's methods for one request, whatever its binding.
type caller struct {
	service   *service.Service
	principal service.Principal
	// agent is the one that the request names. Only over gRPC can it be empty.
	agent string
	// wantsText says that the client does not accept a data part for an answer.
	wantsText bool
	// namesContext says that the message has a context, in which other tasks may be ahead of its own.
	namesContext bool
	// keepWaiting is called whenever the reply is put off for a task's next event. It may be nil.
	keepWaiting func()
}

// sendFunc sends one event of a stream.
type sendFunc func(*a2apb.StreamResponse) error

// findAgent returns the agent that the request names or, if it names none, the only one that the principal has.
func (c caller) findAgent(ctx context.Context) (*runnelv1.Agent, error) {
	list, err := c.service.ListAgents(ctx, c.principal, new(runnelv1.ListAgentsRequest))
	if err != nil {
		return nil, err
	}
	agents := list.GetAgents()
	if c.agent == "" {
		if len(agents) != 1 {
			return nil, httpcall.Invalid("tenant", "must name the agent, as the card's interface for gRPC does")
		}
		return agents[0], nil
	}
	i := slices.IndexFunc(agents, func(agent *runnelv1.Agent) bool { return agent.GetName() == c.agent })
	if i < 0 {
		return nil, service.Errorf(service.NotFound, "AGENT_NOT_FOUND", "there is no agent %.100q", c.agent)
	}
	return agents[i], nil
}

// newTask returns the task of a run, before any event.
func (c caller) newTask(ctx context.Context, run *runnelv1.Run) *task {
	c.agent = run.GetAgent()
	answersWithData := func() bool {
		agent, err := c.findAgent(ctx)
		return err == nil && agent.GetOutputSchemaJson() != "" && !c.wantsText
	}
	return &task{contextID: contextOf(run), messageID: run.GetRequestId(), answersWithData: answersWithData}
}

func (c caller) taskOf(ctx context.Context, log *service.RunLog) *task {
	t := c.newTask(ctx, log.Run)
	if log.Request.GetOutputSchemaJson() != "" {
		t.answersWithData = func() bool { return !c.wantsText }
	}
	t.tracker.Learn(log.Run)
	for _, event := range log.Events {
		t.apply(event)
	}
	return t
}

// readLog returns a run of the caller's agent. Another agent's is not found, in the same words as a missing one.
func (c caller) readLog(ctx context.Context, id string) (*service.RunLog, error) {
	log, err := c.service.ReadRunLog(ctx, c.principal, id)
	if isNotFound(err) || err == nil && c.agent != "" && log.Run.GetAgent() != c.agent {
		return nil, taskNotFound.errorf("there is no task %.100q", id)
	}
	return log, err
}

func isNotFound(err error) bool { return service.ErrorIn(err).Kind == service.NotFound }

func (c caller) readTask(ctx context.Context, id string) (*task, error) {
	log, err := c.readLog(ctx, id)
	if err != nil {
		return nil, err
	}
	return c.taskOf(ctx, log), nil
}

func checkHistoryLength(length *int32) error {
	if length != nil && *length < 0 {
		return httpcall.Invalid("historyLength", "must not be negative")
	}
	return nil
}

func (c caller) getTask(ctx context.Context, request *a2apb.GetTaskRequest) (*a2apb.Task, error) {
	if err := checkHistoryLength(request.HistoryLength); err != nil {
		return nil, err
	}
	t, err := c.readTask(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	return t.show(request.HistoryLength), nil
}

// cancelTask succeeds for a task that is cancelled already, so that a client can resend the request.
func (c caller) cancelTask(ctx context.Context, request *a2apb.CancelTaskRequest) (*a2apb.Task, error) {
	id := request.GetId()
	if _, err := c.readLog(ctx, id); err != nil {
		return nil, err
	}
	if _, err := c.service.CancelRun(ctx, c.principal, &runnelv1.CancelRunRequest{RunId: id}); err != nil {
		return nil, err
	}
	t, err := c.readTask(ctx, id)
	if err != nil {
		return nil, err
	}
	if t.end != nil && t.state() != canceled {
		return nil, taskNotCancelable.errorf("the task has ended, as %s", t.state())
	}
	return t.show(nil), nil
}

// subscribe sends a task as it is, and then its changes. If the task needs input, the stream waits for that to come.
func (c caller) subscribe(ctx context.Context, request *a2apb.SubscribeToTaskRequest, send sendFunc) error {
	t, err := c.readTask(ctx, request.GetId())
	if err != nil {
		return err
	}
	if t.end != nil {
		return unsupportedOperation.errorf("the task has ended, as %s; get it instead", t.state())
	}
	return c.resume(ctx, t, func() (bool, error) { return false, t.beginStream(nil, send) })
}
