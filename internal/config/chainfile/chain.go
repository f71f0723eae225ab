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

// Scope is what a chain may refer to.
type Scope struct {
	Servers   []string
	Providers []string
	Tools     agent.Selector // the agent's bound on every task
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

type loader struct {
	Scope
	def            *agent.Definition
	ids, variables names
	renamed        map[string]string // variables named after an outcome in its old spelling
}

// task is a task as written, and where.
type task struct {
	taskFile
	at document.Node
}

// declare decodes the tasks and notes the names that they may refer to each other by.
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
		l.ids[t.ID], l.variables[t.ID], l.variables[t.ID+"_error"] = true, true, true
		for _, b := range t.Transition.Branches {
			if b.Compose.With != "" {
				written := t.ID + "_" + b.When + "_composed"
				l.variables[written] = true
				if ours, ok := t.outcomes()[b.When]; ok {
					l.renamed[written] = t.ID + "_" + ours + "_composed"
				}
			}
		}
		tasks = append(tasks, t)
	}
	return tasks
}

// variable checks a variable's name and returns it as the engine spells it.
func (l *loader) variable(at document.Node, name string) string {
	l.variables.check(at, "variable", name)
	return cmp.Or(l.renamed[name], name)
}

type names map[string]bool

func (n names) check(at document.Node, kind, name string) {
	if !n[name] && at.Reportable() {
		at.Unknown(kind, name, slices.Sorted(maps.Keys(n)))
	}
}
