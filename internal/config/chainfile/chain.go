// Package chainfile loads Contenox chain files, in their old and new spellings, as agent definitions.
// It only translates and checks; package agent runs the result.
package chainfile

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config/document"
)

// Scope is the part of the configuration that a chain may refer to.
type Scope struct {
	Servers   []string
	Providers []string
	Tools     agent.Selector // the agent's tools; no task may use others
}

// Load reads a chain file. Mistakes in it come back together as [document.Problems].
func Load(path string, scope Scope) (*agent.Definition, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read chain: %w", err)
	}
	return Parse(data, path, scope)
}

// Parse is [Load] for a file's content. The definition has no name and no model yet.
func Parse(data []byte, filename string, scope Scope) (*agent.Definition, error) {
	doc, err := document.Parse(data, filename)
	if err != nil {
		return nil, err
	}
	var file chainFile
	root := doc.Root()
	root.Decode(&file)
	if root.OK() && len(file.Tasks) == 0 {
		root.Key("tasks").Errorf("a chain needs at least one task")
	}
	if file.ID == "" {
		file.ID = strings.TrimSuffix(filepath.Base(filename), filepath.Ext(filename))
	}
	l := loader{
		Scope:     scope,
		def:       &agent.Definition{ChainID: file.ID, Tools: scope.Tools, TokenLimit: max(file.TokenLimit, 0)},
		ids:       names{},
		renamed:   map[string]string{},
		variables: names{"input": true, "previous_output": true, "last_error": true},
	}
	tasks := l.declare(file.Tasks)
	for _, t := range tasks {
		l.def.Tasks = append(l.def.Tasks, l.task(t))
	}
	l.refusePolicies(tasks)
	if err := doc.Problems().Err(); err != nil {
		return nil, err
	}
	return l.def, nil
}

// loader translates one chain file. It reports each mistake on the document's node and goes on, so that the operator
// sees all of them at once.
type loader struct {
	Scope
	def *agent.Definition
	// ids and variables are the names of the tasks and the variables that a task may refer to.
	ids, variables names
	// renamed maps a variable whose name contains an outcome in an old spelling to its name in package agent.
	renamed map[string]string
}

// task is a task as the file has it. at is its node, on which mistakes are reported.
type task struct {
	taskFile
	at document.Node
}

// declare decodes the tasks and collects their names and variables. It is a pass of its own, because a task may
// refer to a later one.
func (l *loader) declare(nodes []document.Node) []*task {
	var tasks []*task
	for _, at := range nodes {
		if id := at.Key("id").Source(); id != "" {
			at = at.Named(fmt.Sprintf("task %q", id))
		}
		t := &task{at: at}
		at.Decode(&t.taskFile)
		if !at.IsMapping() {
			continue
		}
		switch {
		case t.ID == end:
			at.Key("id").Errorf("%q is not a task's name: it ends the chain", end)
		case l.ids[t.ID]:
			at.Key("id").Errorf("another task has this id")
		}
		l.ids[t.ID] = true
		l.declareVariables(t)
		tasks = append(tasks, t)
	}
	return tasks
}

// declareVariables collects the variables that a task can set.
func (l *loader) declareVariables(t *task) {
	l.variables[t.ID] = true
	l.variables[t.ID+"_error"] = true
	for _, b := range t.Transition.Branches {
		if b.Compose.With == "" {
			continue
		}
		written := t.ID + "_" + b.When + "_composed"
		l.variables[written] = true
		if outcome, ok := t.outcomes()[b.When]; ok {
			l.renamed[written] = t.ID + "_" + outcome + "_composed"
		}
	}
}

// variable checks a variable's name and returns it as package agent spells it.
func (l *loader) variable(at document.Node, name string) string {
	l.variables.check(at, "variable", name)
	return cmp.Or(l.renamed[name], name)
}

type names map[string]bool

// check reports a name that is not in the set. kind says what it should name, such as "task".
func (n names) check(at document.Node, kind, name string) {
	if !n[name] && at.Reportable() {
		at.Unknown(kind, name, slices.Sorted(maps.Keys(n)))
	}
}
