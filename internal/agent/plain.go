package agent

import (
	"reflect"
	"strings"
)

// PlainTasks returns the stored form of a plain agent, whose instructions and model settings are those of chat. That
// form is a chain of two tasks: chat with the model, run the tools that it calls, and repeat.
func PlainTasks(chat Task) []Task {
	chat.ID = "chat"
	chat.Handler = Chat
	chat.Tools = Selector{"*"}
	chat.CallerTools = true
	chat.Branches = []Branch{{Operator: Equals, When: OnToolCall, Goto: "tools"}, {Operator: Default}}
	runTools := Task{ID: "tools", Handler: RunTools, Branches: []Branch{{Operator: Default, Goto: "chat"}}}
	return []Task{chat, runTools}
}

func (d *Definition) isPlain() bool {
	return d.ChainID == "" && reflect.DeepEqual(d.Tasks, PlainTasks(d.Tasks[0]))
}

// plainAgent is a plain agent, compiled.
type plainAgent struct {
	task task
	// prompt lacks the model, because a request may choose it.
	prompt prompt
}

func compilePlainAgent(plan *Plan) *plainAgent {
	chat := &plan.Definition.Tasks[0]
	agent := &plainAgent{
		task:   newTask(chat, plan.newOffer(plan.tools)),
		prompt: prompt{reasoning: chat.Reasoning, maxTokens: chat.MaxTokens, usesTools: true},
	}
	if chat.System != "" {
		agent.prompt.system = []string{chat.System}
	}
	return agent
}

func (a *plainAgent) newFlow(record *Record, tools *toolbox) flow {
	return &plainFlow{agent: a, record: record, models: []string{record.model(tools.plan.Definition)}}
}

// plainFlow is the flow of an ordinary agent: the model takes turns until it calls no tool, and its last turn is the
// answer. The conversation is the record's own, so there is no state to keep.
type plainFlow struct {
	agent  *plainAgent
	record *Record
	models []string
}

// nextTurn is the assignment to get another turn from the model.
func (f *plainFlow) nextTurn() assignment {
	return assignment{
		task:         &f.agent.task,
		attempt:      1,
		conversation: conversation{messages: f.record.messages, inSession: true},
		givesOutput:  true,
	}
}

func (f *plainFlow) turnFinished(turn *message) assignment {
	next := f.nextTurn()
	if len(turn.calls) > 0 {
		next.calls = turn.calls
	} else {
		next.finished = true
		next.output = turn.text
	}
	return next
}

func (f *plainFlow) start() assignment          { return f.nextTurn() }
func (f *plainFlow) callsFinished() assignment  { return f.nextTurn() }
func (f *plainFlow) extend(*message) assignment { return f.nextTurn() }

// taskFailed is never called, because no assignment of a plain agent is recoverable.
func (f *plainFlow) taskFailed(string) assignment { return f.nextTurn() }

func (f *plainFlow) mayRun(*Call, *offeredTool) bool { return true }

func (f *plainFlow) prompt() (prompt, error) {
	if provider, name, _ := strings.Cut(f.models[0], "/"); provider == "" || name == "" {
		return prompt{}, errNoModel
	}
	p := f.agent.prompt
	p.models = f.models
	return p, nil
}
