package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

// maxOwnTurns bounds the turns within one step. A turn in which the model calls only the CLI's built-in tools
// does not end the step, so the worker's own limits never count it.
const maxOwnTurns = 100

// step is one call of [engine.Stream]. It may span several turns of the model, which the worker sees as one.
type step struct {
	*engine
	request      *model.Request
	conversation []model.Message
	emit         func(model.Delta)

	text        strings.Builder
	workerCalls []model.Call // the calls that the worker has to run or refuse
}

// run relays the CLI's requests until the model calls a tool of the worker's or the CLI finishes.
func (s *step) run(ctx context.Context) error {
	if err := s.continueOrRestart(ctx); err != nil {
		return err
	}
	answered := false
	for turns := 0; ; turns++ {
		err := s.awaitRequest(ctx)
		switch {
		case errors.Is(err, errFinished) && answered:
			// The process is stopped later, so that the answer need not wait for it to exit.
			s.messages = processFinished
			return nil
		case err != nil:
			return err
		case turns == maxOwnTurns:
			return wire.Fail(model.Rejected, "%s took %d turns with its built-in tools alone", s.cli.title, turns)
		case s.unanswered.lacksResult:
			err = s.restart(ctx)
		case len(s.names) > 0 && !s.process.listed.Load():
			return errNoTools
		default:
			answered, err = s.relayTurn(ctx)
		}
		if err != nil || len(s.workerCalls) > 0 {
			return err
		}
	}
}

var errNoTools = errors.New("did not load the agent's tools")

// continueOrRestart gives the running process its results, if they are all that the conversation has gained.
// Otherwise it starts a new process with the whole conversation.
func (s *step) continueOrRestart(ctx context.Context) error {
	wanted := setup{s.request.Model, s.request.System, s.request.Reasoning, s.request.Tools}
	if len(s.request.OutputSchema) > 0 {
		wanted.system = wire.SystemWithSchema(s.request)
	}
	results := s.conversation[max(0, len(s.conversation)-s.calls):]
	fits := s.process != nil && s.setup == wanted && s.messages == len(s.conversation) &&
		!slices.ContainsFunc(results, func(m model.Message) bool { return m.Role != model.ToolResult })
	s.setup = wanted
	s.messages = len(s.conversation)
	s.calls = 0
	if !fits {
		return s.restart(ctx)
	}
	s.process.deliver(results)
	return nil
}

func (s *step) restart(ctx context.Context) (err error) {
	s.stop()
	tools := s.cli.tools.list(s.setup.tools)
	if len(tools) == 0 && s.cli.needsTool && model.HasCalls(s.conversation) {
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

// awaitRequest waits until s.unanswered holds the CLI's next model request. It fails if the CLI ends or hangs.
func (s *step) awaitRequest(ctx context.Context) error {
	if s.unanswered != nil {
		return context.Cause(s.process.ended)
	}
	select {
	case s.unanswered = <-s.process.requests:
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

// relayTurn sends the CLI's request to the provider, and reports whether the turn is an answer without calls.
// The CLI gets the reply only once it is whole, so it never acts on a turn that then fails.
func (s *step) relayTurn(ctx context.Context) (answered bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.process.ended, cancel)()

	needsGap := s.text.Len() > 0 // a blank line separates the text of two turns
	emitted := 0
	turn, events, err := s.relay.send(ctx, s.request.Model, s.unanswered, func(delta model.Delta) {
		emitted += len(delta.Text)
		if !delta.Reasoning {
			if needsGap {
				delta.Text = "\n\n" + delta.Text
				needsGap = false
			}
			s.text.WriteString(delta.Text)
		}
		s.emit(delta)
	})
	s.receipts = append(s.receipts, model.NewReceipt(turn, err, emitted))
	if err != nil && ctx.Err() != nil && s.process.ended.Err() != nil {
		return false, context.Cause(s.process.ended)
	}
	if err != nil {
		return false, err
	}
	for _, call := range turn.Calls {
		if name, ours := s.resolve(call.Name); ours {
			s.workerCalls = append(s.workerCalls, model.Call{ID: call.ID, Name: name, Arguments: call.Arguments})
		}
	}
	s.calls = len(s.workerCalls)
	if s.calls > 0 {
		s.messages += 1 + s.calls // this turn, and a result for each call
	}
	s.process.expect(s.workerCalls)
	s.unanswered.reply <- events
	s.unanswered = nil
	return len(turn.Calls) == 0, nil
}

// resolve returns the real name of a called tool, and whether the call goes to the worker. Only the calls of
// built-in tools that the agent allows stay with the CLI. So the worker also gets a call of an excluded or
// unknown tool, and records it as failed, as it would for any model.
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
