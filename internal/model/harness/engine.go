package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// maxOwnTurns bounds the model calls within one step, which the worker's limits cannot see: those
// in which the model uses only the CLI's built-in tools.
const maxOwnTurns = 100

// engine runs at most one process at a time. Its methods are for one goroutine at a time.
type engine struct {
	cli     *cli
	harness *agent.Harness
	program *program
	relay   *relay
	release func()

	process *process
	names   map[string]string // the real names of the tools that the bridge lists

	// Where the process stands.
	setup    setup
	messages int           // the length of the conversation that it can take up next
	calls    int           // how many of those messages are results that it waits for
	unsent   *modelRequest // its request, if the provider has yet to answer it
}

// setup is the part of a request that a process cannot change.
type setup struct {
	model, system, reasoning string
	tools                    *model.Toolset
}

func (e *engine) Omitted(tools *model.Toolset) []model.Omission {
	return tools.Encoded(e.cli.tools).Omitted
}

func (e *engine) Close() {
	e.stop()
	e.release()
}

func (e *engine) stop() {
	if e.process != nil {
		e.process.stop()
	}
	e.process, e.unsent = nil, nil
}

func (e *engine) Stream(ctx context.Context, request *model.Request, emit func(model.Delta)) (*model.Response, error) {
	s := &step{engine: e, request: request, conversation: e.cli.rules.Repair(request.Messages), emit: emit}
	err := s.run(ctx)
	if err == nil {
		return &model.Response{Text: s.text.String(), Calls: s.found, Usage: s.usage}, nil
	}
	if ctx.Err() != nil {
		e.stop()
		return nil, ctx.Err()
	}
	// The process knows nothing of a provider's failure, and waits on while the worker tries again.
	if failed, ok := errors.AsType[*model.Error](err); ok {
		failed.Usage = sum(failed.Usage, s.usage)
		return nil, failed
	}
	message := e.cli.title + " " + err.Error()
	if p := e.process; p != nil {
		e.stop()
		if errors.Is(err, errExited) {
			message += " (" + proc.ExitStatus(p.child.Wait()) + ")"
		}
		message += lastWords(p.child)
	}
	return nil, agent.Failf(runnelv1.EndReason_END_REASON_HARNESS_ERROR, "%s", message)
}

// step is one call of Stream.
type step struct {
	*engine
	request      *model.Request
	conversation []model.Message
	emit         func(model.Delta)

	text  strings.Builder
	found []model.Call
	usage model.Usage
}

// run relays the CLI's requests until the model calls a tool of the worker's or the CLI finishes.
func (s *step) run(ctx context.Context) error {
	if err := s.takeUp(ctx); err != nil {
		return err
	}
	for turns, answered := 0, false; ; turns++ {
		err := s.awaitRequest(ctx)
		switch {
		case errors.Is(err, errFinished) && answered:
			s.messages = -1 // it is stopped later, so that the answer need not wait for that
			return nil
		case err != nil:
			return err
		case turns == maxOwnTurns:
			return wire.Fail(model.Rejected, "%s took %d turns with its built-in tools alone", s.cli.title, turns)
		case s.unsent.astray:
			err = s.restart(ctx)
		case len(s.names) > 0 && !s.process.listed.Load():
			return errNoTools
		default:
			answered, err = s.relayTurn(ctx)
		}
		if err != nil || len(s.found) > 0 {
			return err
		}
	}
}

var errNoTools = errors.New("did not load the agent's tools")

// takeUp brings a process to the end of the conversation: the running one if the conversation has
// only gained the results that it waits for.
func (s *step) takeUp(ctx context.Context) error {
	wanted := setup{s.request.Model, s.request.System, s.request.Reasoning, s.request.Tools}
	if len(s.request.OutputSchema) > 0 {
		wanted.system = wire.SystemWithSchema(s.request)
	}
	results := s.conversation[max(0, len(s.conversation)-s.calls):]
	fits := s.process != nil && s.setup == wanted && s.messages == len(s.conversation) &&
		!slices.ContainsFunc(results, func(m model.Message) bool { return m.Role != model.ToolResult })
	s.setup, s.messages, s.calls = wanted, len(s.conversation), 0
	if !fits {
		return s.restart(ctx)
	}
	s.process.deliver(results)
	return nil
}

func (s *step) restart(ctx context.Context) (err error) {
	s.stop()
	tools := s.cli.tools.list(s.setup.tools)
	if len(tools) == 0 && s.cli.needsTool &&
		slices.ContainsFunc(s.conversation, func(m model.Message) bool { return len(m.Calls) > 0 }) {
		tools = []listedTool{placeholder}
	}
	s.names = make(map[string]string, len(tools))
	for _, tool := range tools {
		s.names[tool.Name] = tool.Real
	}
	l := &launch{
		Harness: s.harness, program: s.program, messages: s.conversation,
		model: s.setup.model, system: s.setup.system, reasoning: s.setup.reasoning,
	}
	s.process, err = s.cli.start(ctx, l, tools)
	if err != nil {
		return fmt.Errorf("could not start: %w", err)
	}
	return nil
}

func (s *step) awaitRequest(ctx context.Context) error {
	if s.unsent != nil {
		return context.Cause(s.process.ended)
	}
	select {
	case s.unsent = <-s.process.requests:
		return nil
	case <-s.process.ended.Done():
		return context.Cause(s.process.ended)
	case <-time.After(s.relay.idle):
		return fmt.Errorf("hung: it neither called the model nor finished within the provider's idle_timeout of %v",
			s.relay.idle)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// relayTurn gets the CLI its turn, and reports whether that holds no call. The CLI is given only a
// whole turn, so it never acts on one that is then made void.
func (s *step) relayTurn(ctx context.Context) (answered bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.process.ended, cancel)()

	gap := s.text.Len() > 0
	turn, events, err := s.relay.send(ctx, s.request.Model, s.unsent, func(delta model.Delta) {
		if !delta.Reasoning {
			if gap {
				delta.Text, gap = "\n\n"+delta.Text, false
			}
			s.text.WriteString(delta.Text)
		}
		s.emit(delta)
	})
	if err != nil && ctx.Err() != nil && s.process.ended.Err() != nil {
		return false, context.Cause(s.process.ended)
	} else if err != nil {
		return false, err
	}
	s.usage = sum(s.usage, turn.Usage)
	for _, call := range turn.Calls {
		if name, ours := s.resolve(call.Name); ours {
			s.found = append(s.found, model.Call{ID: call.ID, Name: name, Arguments: call.Arguments})
		}
	}
	s.calls = len(s.found)
	if s.calls > 0 {
		s.messages += 1 + s.calls
	}
	s.process.expect(s.found)
	s.unsent.reply <- events
	s.unsent = nil
	return len(turn.Calls) == 0, nil
}

// resolve returns the real name of a called tool, and whether the call is the worker's to judge.
// All are but those of the built-in tools that the agent allows, so a call of an excluded or
// unknown tool is recorded as failed like any model's.
func (s *step) resolve(called string) (name string, ours bool) {
	listed := strings.TrimPrefix(called, namespace+"__")
	if name, ok := s.names[listed]; ok {
		return name, true
	}
	builtin := slices.ContainsFunc(s.harness.BuiltinTools, func(entry string) bool {
		return slices.Contains(s.cli.builtins[builtinName(entry)], called)
	})
	return s.request.RealName(listed), !builtin
}

func sum(a, b model.Usage) model.Usage {
	return model.Usage{
		Input: a.Input + b.Input, Output: a.Output + b.Output, Reasoning: a.Reasoning + b.Reasoning,
		CacheRead: a.CacheRead + b.CacheRead, CacheWrite: a.CacheWrite + b.CacheWrite,
	}
}
