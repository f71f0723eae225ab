package agent

import (
	"fmt"
	"slices"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// maxTasksWithoutStep bounds how many tasks in a row may need neither a model nor a tool. Only an endless loop in a
// chain reaches it.
const maxTasksWithoutStep = 1000

// chainFlow is the interpreter of chains. It is the [flow] of an agent that has a chain file.
//
// Each task takes an input and gives a [taskResult], whose outcome picks the branch to the next task. This file
// moves from task to task, and chain_handlers.go has what each kind of task does. A task that needs neither a model
// nor a tool is carried out at once and leaves nothing in the log. A recovered run just carries it out again.
type chainFlow struct {
	*compiledChain
	record *Record
	tools  *toolbox

	// What the chain remembers from task to task.
	variables map[string]value // the output of each task by its ID, and a few others
	edges     map[string]int   // how often the chain has gone "from->to"
	attempts  int              // at all tasks together

	// The current task.
	task     *chainTask
	input    value
	failures int     // of this visit to the task
	calls    []*Call // that must finish before the task can go on
	direct   *Call   // the call of a DirectTool task, once it has been requested

	// What the next assignment tells the loop.
	prints  []*Entry
	failure *Failure
	fatal   bool   // neither a retry nor on_failure applies to the failure
	output  *value // set when the chain has ended
}

// taskResult is what a task gives when it is done.
type taskResult struct {
	output value
	// outcome is the text that the task's branches compare.
	outcome string
}

func (c *chainFlow) start() assignment {
	input := inputValue(c.record.input())
	c.variables = map[string]value{"input": input}
	c.enter(c.first, input)
	return c.assignment()
}

func (c *chainFlow) turnFinished(turn *message) assignment {
	c.proceed(c.handleTurn(turn))
	return c.assignment()
}

func (c *chainFlow) callsFinished() assignment {
	c.calls = nil
	c.proceed(c.handleCallResults())
	return c.assignment()
}

func (c *chainFlow) extend(m *message) assignment {
	if m.assistant {
		c.input = c.inputWithTurn(m)
		return c.assignment()
	}
	if c.output != nil {
		// This run is a retry, and its looser schema accepted the answer that the failed run had the model correct.
		// The log goes on with the correction, so the chain has not ended after all.
		c.input = *c.output
		c.output = nil
	}
	c.input = c.input.with(m)
	return c.assignment()
}

func (c *chainFlow) taskFailed(why string) assignment {
	c.failures++
	if c.failures <= c.task.Retries {
		c.proceed(c.beginAttempt())
	} else {
		c.enterFailureTask(why)
	}
	return c.assignment()
}

// mayRun applies the tool lists of RunTools tasks. They also bind a Chat task that runs calls by itself, so that no
// path through the chain gets round them.
func (c *chainFlow) mayRun(call *Call, tool *offeredTool) bool {
	madeBy := c.tasks[call.task.id]
	limits := madeBy.toolLimits
	if c.task.Handler == RunTools {
		limits = c.task.toolLimits
	} else if c.task != madeBy && c.tools.find(&c.task.forLoop, tool.Name) == nil {
		return false // a task runs another task's call only if it has the tool itself
	}
	excludes := func(limit Selector) bool { return !limit.Has(tool.Name) }
	return tool.Kind == CallerTool || !slices.ContainsFunc(limits, excludes)
}

// assignment describes the chain's present state to the loop.
func (c *chainFlow) assignment() assignment {
	a := assignment{
		task:         &c.task.forLoop,
		attempt:      c.attempts,
		notices:      c.prints,
		failure:      c.failure,
		fatal:        c.fatal,
		calls:        c.calls,
		conversation: c.conversation(),
		givesOutput:  c.answerEndsChain(),
	}
	c.prints = nil
	if c.output != nil {
		a.finished = true
		a.output = c.output.text
	}
	if c.task.Handler == DirectTool && c.direct == nil {
		a.directCall = c.newDirectCall()
	}
	switch {
	case c.failures < c.task.Retries:
		a.recovery = retryTask
	case c.task.OnFailure != "":
		a.recovery = switchTask
	}
	return a
}

// proceed leaves the current task with its result, and enters the next. A nil result means that the task is not done
// or has failed, and the chain stays where it is.
func (c *chainFlow) proceed(result *taskResult) {
	if result == nil {
		return
	}
	if next, output := c.leave(result); next != nil {
		c.enter(next, output)
	}
}

// enter begins a task with the output of the one before. It goes on through later tasks until one needs the loop, or
// the chain ends or fails.
func (c *chainFlow) enter(t *chainTask, previous value) {
	for range maxTasksWithoutStep {
		c.task = t
		c.input = previous
		c.failures = 0
		c.direct = nil
		c.variables["previous_output"] = previous
		if err := c.prepareInput(); err != nil {
			c.abortTask(err)
			return
		}
		result := c.beginAttempt()
		if result == nil {
			return
		}
		t, previous = c.leave(result)
		if t == nil {
			return
		}
	}
	c.abort(Failf(runnelv1.EndReason_END_REASON_STEP_LIMIT,
		"the chain loops at task %q without taking a step", c.task.ID))
}

// prepareInput applies the task's input_var, prompt_template and input_max_bytes to its input.
func (c *chainFlow) prepareInput() error {
	t := c.task
	if t.InputVar != "" {
		var isSet bool
		c.input, isSet = c.variables[t.InputVar]
		if !isSet {
			return fmt.Errorf("input_var %q is not set yet", t.InputVar)
		}
	}
	if t.promptTemplate != nil {
		text, err := t.promptTemplate.render(c.macros(), c.templateData())
		if err != nil {
			return fmt.Errorf("prompt_template: %w", err)
		}
		c.input = value{text: text}
	}
	if t.InputMaxBytes > 0 {
		c.input = c.input.capped(t.InputMaxBytes)
	}
	return nil
}

// templateData returns the chain's variables as a template sees them.
func (c *chainFlow) templateData() map[string]any {
	data := make(map[string]any, len(c.variables))
	for name, v := range c.variables {
		data[name] = v.forTemplate()
	}
	return data
}

// leave ends the current task, and returns the next task with the value to pass to it. The task is nil if the chain
// ends or fails here.
func (c *chainFlow) leave(result *taskResult) (*chainTask, value) {
	if err := c.print(); err != nil {
		c.abortTask(err)
		return nil, value{}
	}
	branch := c.chooseBranch(result.outcome)
	if branch == nil {
		c.abortTask(fmt.Errorf("no branch matches %q", Cut(result.outcome, 200)))
		return nil, value{}
	}
	output, err := c.composeOutput(result.output, branch)
	if err != nil {
		c.abortTask(err)
		return nil, value{}
	}
	c.variables[c.task.ID] = output
	if branch.Goto == "" {
		c.output = &output
		return nil, value{}
	}
	return c.followEdge(branch.Goto), output
}

// print renders the task's print template, if it has one, as a notice for the log.
func (c *chainFlow) print() error {
	if c.task.printTemplate == nil {
		return nil
	}
	text, err := c.task.printTemplate.render(c.macros(), c.templateData())
	if err != nil {
		return fmt.Errorf("print: %w", err)
	}
	c.prints = append(c.prints, Notice(runnelv1.NoticeKind_NOTICE_KIND_PRINT, c.task.ID, text))
	return nil
}

// composeOutput merges a variable into the task's output, if the branch says so.
func (c *chainFlow) composeOutput(output value, branch *Branch) (value, error) {
	if branch.Compose == nil {
		return output, nil
	}
	with, isSet := c.variables[branch.Compose.With]
	if !isSet {
		return value{}, fmt.Errorf("compose.with_var %q is not set yet", branch.Compose.With)
	}
	composed, err := compose(output, with, branch.Compose.Strategy)
	if err != nil {
		return value{}, err
	}
	c.variables[c.task.ID+"_"+branch.When+"_composed"] = composed
	return composed, nil
}

// followEdge counts the move from the current task to another, and returns that task. If there is no such task, it
// fails the run and returns nil.
func (c *chainFlow) followEdge(id string) *chainTask {
	c.edges[c.task.ID+"->"+id]++
	next := c.tasks[id]
	if next == nil {
		c.abortTask(fmt.Errorf("there is no task %q", id))
	}
	return next
}

// enterFailureTask passes the input of a task that has failed for good to its on_failure task.
func (c *chainFlow) enterFailureTask(why string) {
	failed := c.task
	c.variables["last_error"] = value{text: why}
	c.variables[failed.ID+"_error"] = value{text: why}
	if _, isSet := c.variables[failed.ID]; !isSet {
		c.variables[failed.ID] = c.input // a failure task often reads the failed task's variable
	}

	// This counts as a step, so that tasks which only ever fail into each other reach the step limit.
	c.record.steps++
	if limit := c.record.stepLimit(c.plan.Definition); c.record.steps > limit {
		c.abort(stepLimitFailure(limit))
		return
	}
	if next := c.followEdge(failed.OnFailure); next != nil {
		c.enter(next, c.input)
	}
}

// failTask fails the current attempt. The task's retries and its on_failure apply.
func (c *chainFlow) failTask(message string) {
	c.failure = &Failure{Reason: runnelv1.EndReason_END_REASON_TASK_FAILED, Message: message}
}

// abortTask fails the run because of a mistake in the current task, which trying again would not mend.
func (c *chainFlow) abortTask(cause error) {
	c.abort(Failf(runnelv1.EndReason_END_REASON_TASK_FAILED, "task %q: %v", c.task.ID, cause))
}

// abort fails the run, whatever retries or on_failure the current task has.
func (c *chainFlow) abort(failure *Failure) {
	c.failure = failure
	c.fatal = true
}
