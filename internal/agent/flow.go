package agent

import "time"

// A flow decides what a run works on. The [Machine] tells it what has happened and gets the next assignment. The
// Machine does all the rest: model requests, calls, approvals, limits and the output schema.
//
// A flow is part of the fold. Given the same log, it must make the same assignments.
type flow interface {
	// start returns the run's first assignment.
	start() assignment
	// turnFinished takes the turn that the assignment has led to.
	turnFinished(turn *message) assignment
	// callsFinished says that all of the assignment's calls have their results.
	callsFinished() assignment
	// taskFailed says that a recoverable assignment has failed, and why.
	taskFailed(why string) assignment
	// extend adds a message to the assignment's conversation and stays on the same task. It is used for an
	// answer that breaks the output schema, and for the request to correct it.
	extend(m *message) assignment

	// prompt returns the models, instructions and settings for the assignment's next model request.
	prompt() (prompt, error)
	// mayRun reports whether the current task may run a call. The task that made the call was offered the tool.
	mayRun(call *Call, tool *offeredTool) bool
}

// An assignment is what a flow wants the loop to do now. The loop acts on the first of failure, finished, calls and
// directCall that is set. If none is, it gets a turn from the model.
type assignment struct {
	task *task
	// attempt changes whenever a task begins or is tried again. The first is 1.
	attempt int
	// notices are stored before anything else is done. A flow hands each one over only once.
	notices []*Entry

	failure *Failure
	// fatal says that the failure ends the run even if the assignment is recoverable.
	fatal bool
	// finished says that the run is done, with output as its answer.
	finished bool
	output   string
	// calls must all get their results.
	calls []*Call
	// directCall is a call to make that no model has asked for.
	directCall *directCall

	// conversation is what the model is to continue.
	conversation conversation
	// givesOutput says that a turn without calls would be the run's answer, so the output schema applies to it.
	givesOutput bool

	// recovery says what follows if the assignment fails.
	recovery recovery
}

// recovery is what follows the failure of a task.
type recovery uint8

const (
	noRecovery recovery = iota // the run fails
	retryTask                  // the same task is tried again
	switchTask                 // another task takes over
)

// recoverable reports whether the run can go on if the assignment fails.
func (a *assignment) recoverable() bool { return a.recovery != noRecovery }

// A task is a unit of a flow's work, as the loop sees it. A plain agent has one, and a chain has one for each task in
// its file. Tasks belong to a plan, so many runs share them.
type task struct {
	id string
	// name is what events call the task. It is empty for a plain agent.
	name string
	// offer is the plan's tools for this task. A request can narrow them: see [toolbox].
	offer *offer
	// callerTools says that the task also offers the caller tools that the request declares.
	callerTools bool
	// selector is the task's own list of tools, which can exclude a caller tool by name.
	selector Selector
	// direct says that the task calls a tool without a model. The result is then data for the next task.
	direct bool

	temperature *float64
	retry       Retry
	timeout     time.Duration // for each attempt; 0 is no limit
	// trimsOwnTurns says that the run's own earlier turns may be left out to stay within the token limit.
	trimsOwnTurns bool
}

func newTask(source *Task, tools *offer) task {
	return task{
		id:            source.ID,
		offer:         tools,
		callerTools:   source.CallerTools,
		selector:      source.Tools,
		temperature:   source.Temperature,
		retry:         source.Retry,
		timeout:       source.Timeout,
		trimsOwnTurns: source.Shift,
	}
}

// A prompt is the part of a model request that a flow decides, apart from the conversation.
type prompt struct {
	models    []string // as "provider/model": the one to use, then the task's own fallbacks
	system    []string // the paragraphs of the system prompt
	reasoning string
	maxTokens string // a count in digits, or empty for the model's default
	// usesTools says that the model may call tools, so it is told which tool servers are unavailable.
	usesTools bool
}

type directCall struct{ tool, arguments string }
