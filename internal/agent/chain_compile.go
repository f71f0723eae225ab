package agent

import "fmt"

// compiledChain is a chain with its macros and templates parsed. All the runs of a plan share it.
type compiledChain struct {
	plan  *Plan
	tasks map[string]*chainTask // by ID
	first *chainTask
}

// chainTask is a [Task] of a chain, compiled.
type chainTask struct {
	*Task
	// forLoop is the task as the loop sees it.
	forLoop task

	system, provider, model, reasoning, maxTokens macroText
	fallbacks                                     []macroText
	// Each template is nil if the task has none.
	promptTemplate, printTemplate, outputTemplate *chainTemplate

	// toolLimits are lists that must all allow a tool before a call of it runs. A RunTools task has its own list,
	// if any. A Chat task has the lists of the RunTools tasks that its calls could reach.
	toolLimits []Selector
}

func compileChain(plan *Plan) (*compiledChain, error) {
	sources := plan.Definition.Tasks
	chain := &compiledChain{plan: plan, tasks: make(map[string]*chainTask, len(sources))}
	for i := range sources {
		t, err := compileTask(plan, &sources[i])
		if err != nil {
			return nil, fmt.Errorf("task %q: %w", sources[i].ID, err)
		}
		chain.tasks[t.ID] = t
	}
	for _, t := range chain.tasks {
		if t.Handler == Chat || t.Handler == RunTools {
			t.toolLimits = chain.toolLimitsFrom(t, map[*chainTask]bool{})
		}
	}
	chain.first = chain.tasks[sources[0].ID]
	return chain, nil
}

func compileTask(plan *Plan, source *Task) (*chainTask, error) {
	t := &chainTask{
		Task:      source,
		forLoop:   newTask(source, plan.newOffer(filterTools(plan.tools, source.offers))),
		system:    parseMacros(source.System),
		provider:  parseMacros(source.Provider),
		model:     parseMacros(source.Model),
		reasoning: parseMacros(source.Reasoning),
		maxTokens: parseMacros(source.MaxTokens),
	}
	t.forLoop.name = source.ID
	t.forLoop.direct = source.Handler == DirectTool
	for _, fallback := range source.Fallbacks {
		t.fallbacks = append(t.fallbacks, parseMacros(fallback))
	}

	var err error
	t.promptTemplate, err = parseTemplate(source.Prompt)
	if err != nil {
		return nil, err
	}
	t.printTemplate, err = parseTemplate(source.Print)
	if err != nil {
		return nil, err
	}
	t.outputTemplate, err = parseTemplate(source.Output)
	if err != nil {
		return nil, err
	}
	return t, nil
}

// toolLimitsFrom follows every branch from a task, and returns the tool lists of the first RunTools task on each
// path. A path stops at another Chat task. visited holds the tasks already seen, since a chain can loop.
func (c *compiledChain) toolLimitsFrom(t *chainTask, visited map[*chainTask]bool) (limits []Selector) {
	isStart := len(visited) == 0
	if t == nil || visited[t] || t.Handler == Chat && !isStart {
		return nil
	}
	visited[t] = true
	if t.Handler == RunTools {
		if t.Tools == nil {
			return nil
		}
		return []Selector{t.Tools}
	}
	for _, branch := range t.Branches {
		limits = append(limits, c.toolLimitsFrom(c.tasks[branch.Goto], visited)...)
	}
	return limits
}

func (c *compiledChain) newFlow(record *Record, tools *toolbox) flow {
	return &chainFlow{compiledChain: c, record: record, tools: tools, edges: map[string]int{}}
}
