package harness

import (
	"context"
	"errors"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// engine implements [model.Engine]. It runs at most one process at a time, and is not safe for concurrent use.
type engine struct {
	cli     *cli
	harness *agent.Harness
	program *program
	relay   *relay
	release func() // frees the engine's place in the pool

	process *process          // nil if none is running
	names   map[string]string // the tools' real names, by the names that the bridge lists

	// A request can go on with the running process only if it matches these.
	setup    setup // what the process was started with
	messages int   // how long the conversation must be, or processFinished
	calls    int   // how many of its last messages must be the results that the process waits for

	// unanswered is the CLI's model request until the provider has answered it. If an attempt fails, the
	// request stays here for the next.
	unanswered *modelRequest

	receipts []model.Receipt // of the latest step
}

// processFinished matches the length of no conversation, so the next request starts a new process.
const processFinished = -1

// setup is the part of a request that a process cannot change.
type setup struct {
	model, system, reasoning string
	tools                    *model.Toolset
}

func (e *engine) Omitted(tools *model.Toolset) []model.Omission {
	return tools.Encoded(e.cli.tools).Omitted
}

func (e *engine) Receipts() []model.Receipt { return e.receipts }

// reported returns what the provider has reported for the latest step.
func (e *engine) reported() (sum model.Usage) {
	for _, receipt := range e.receipts {
		sum = sum.Plus(receipt.Reported)
	}
	return sum
}

func (e *engine) Close() {
	e.stop()
	e.release()
}

func (e *engine) stop() {
	if e.process != nil {
		e.process.stop()
	}
	e.process = nil
	e.unanswered = nil
}

func (e *engine) Stream(ctx context.Context, request *model.Request, emit func(model.Delta)) (*model.Response, error) {
	s := &step{engine: e, request: request, conversation: e.cli.rules.Repair(request.Messages), emit: emit}
	e.receipts = nil
	err := s.run(ctx)
	if err == nil {
		return &model.Response{Text: s.text.String(), Calls: s.workerCalls, Usage: e.reported()}, nil
	}
	if ctx.Err() != nil {
		e.stop()
		return nil, ctx.Err()
	}
	// The CLI is not told of a provider's failure. It keeps waiting for its reply while the worker tries again.
	if failed, ok := errors.AsType[*model.Error](err); ok {
		failed.Usage = e.reported()
		return nil, failed
	}
	message := e.cli.title + " " + err.Error()
	if p := e.process; p != nil {
		e.stop()
		if errors.Is(err, errExited) {
			message += " (" + proc.ExitStatus(p.child.Wait()) + ")"
		}
		message += stderrTail(p.child)
	}
	return nil, agent.Failf(runnelv1.EndReason_END_REASON_HARNESS_ERROR, "%s", message)
}
