package agent

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/runnel-dev/runnel/internal/model"
)

// Tool is a tool as a plan keeps it.
type Tool struct {
	Name        string   `json:"name"`
	Description string   `json:"description,omitempty"`
	Schema      string   `json:"schema"`           // a string, so that its bytes are kept
	Hidden      []string `json:"hidden,omitempty"` // the arguments that the operator sets
	ReadOnly    bool     `json:"read_only,omitempty"`

	caller bool // the request declared it
}

// planContent is a plan as it is stored.
type planContent struct {
	Definition   *Definition          `json:"definition"`
	Tools        []Tool               `json:"tools,omitempty"`
	Omitted      []string             `json:"omitted,omitempty"` // optional servers that were down
	Instructions []ServerInstructions `json:"guides,omitempty"`
	OS           string               `json:"os"`
	Arch         string               `json:"arch"`
}

// Plan is all that a run takes from the configuration and the MCP servers, fixed when it starts so
// that any worker continues it with the same prompts and tools. Many runs share one.
type Plan struct {
	planContent
	Hash    []byte
	Content []byte

	tasks  map[string]*task
	first  *task
	schema *Schema
}

// task is a Task, compiled.
type task struct {
	*Task
	system, provider, model, reasoning, maxTokens text
	fallbacks                                     []text
	prompt, print, output                         *prompt
	offer                                         *offer
	// narrowings are the tool lists of the RunTools tasks that a Chat task leads to before any
	// other Chat task, or a RunTools task's own.
	narrowings []Selector
}

// offer is the tools that a task has.
type offer struct {
	tools   map[string]*Tool
	list    []Tool
	toolset *model.Toolset // nil if there are none
	hash    uint64
	tokens  int
}

func newOffer(tools []Tool) *offer {
	o := &offer{tools: make(map[string]*Tool, len(tools)), list: tools}
	offered, hash := make([]model.Tool, len(tools)), xxhash.New()
	for i, tool := range tools {
		o.tools[tool.Name] = &tools[i]
		offered[i] = model.Tool{Name: tool.Name, Description: tool.Description, Schema: []byte(tool.Schema)}
		// Hashes never fail.
		size, _ := hash.WriteString(tool.Name + "\n" + tool.Description + "\n" + tool.Schema + "\n")
		o.tokens += size / bytesPerToken
	}
	o.hash = hash.Sum64()
	if len(tools) > 0 {
		o.toolset = model.NewToolset(offered)
	}
	return o
}

func keepTools(tools []Tool, keep func(name string) bool) []Tool {
	return slices.DeleteFunc(slices.Clone(tools), func(tool Tool) bool { return !keep(tool.Name) })
}

// EncodePlan returns the stored form of an agent with the tools and guides of its servers.
func EncodePlan(definition *Definition, tools []Tool, omitted []string, guides ...ServerInstructions) ([]byte, error) {
	tools = keepTools(tools, definition.Tools.Has)
	slices.SortFunc(tools, func(a, b Tool) int { return strings.Compare(a.Name, b.Name) })
	return json.Marshal(planContent{definition, tools, omitted, guides, runtime.GOOS, runtime.GOARCH})
}

// LoadPlan compiles a plan from its stored form. A new plan takes the same way as a recovered one,
// so that the two cannot differ.
func LoadPlan(content []byte) (*Plan, error) {
	sum := sha256.Sum256(content)
	p := &Plan{Hash: sum[:16], Content: content, tasks: map[string]*task{}}
	if err := json.Unmarshal(content, &p.planContent); err != nil {
		return nil, fmt.Errorf("read the plan: %w", err)
	}
	definition := p.Definition
	if definition == nil || len(definition.Tasks) == 0 {
		return nil, fmt.Errorf("the plan has no tasks")
	}
	for i := range definition.Tasks {
		t, err := p.compile(&definition.Tasks[i])
		if err != nil {
			return nil, fmt.Errorf("task %q: %w", definition.Tasks[i].ID, err)
		}
		p.tasks[t.ID] = t
	}
	for _, t := range p.tasks {
		if t.Handler == Chat || t.Handler == RunTools {
			t.narrowings = p.narrowingsFrom(t, map[*task]bool{})
		}
	}
	p.first = p.tasks[definition.Tasks[0].ID]
	if len(definition.OutputSchema) > 0 {
		var err error
		p.schema, err = CompileSchema(definition.OutputSchema)
		if err != nil {
			return nil, fmt.Errorf("output_schema: %w", err)
		}
	}
	return p, nil
}

func (p *Plan) narrowingsFrom(t *task, seen map[*task]bool) (lists []Selector) {
	if t == nil || seen[t] || t.Handler == Chat && len(seen) > 0 {
		return nil
	}
	seen[t] = true
	if t.Handler == RunTools {
		if t.Tools == nil {
			return nil
		}
		return []Selector{t.Tools}
	}
	for _, branch := range t.Branches {
		lists = append(lists, p.narrowingsFrom(p.tasks[branch.Goto], seen)...)
	}
	return lists
}

func (p *Plan) compile(source *Task) (t *task, err error) {
	parse := parseText
	if p.Definition.ChainID == "" {
		parse = literal // a plain agent's instructions are only text
	}
	t = &task{
		Task: source, system: parse(source.System), provider: parse(source.Provider), model: parse(source.Model),
		reasoning: parse(source.Reasoning), maxTokens: parse(source.MaxTokens),
		offer: newOffer(keepTools(p.Tools, source.offers)),
	}
	for _, fallback := range source.Fallbacks {
		t.fallbacks = append(t.fallbacks, parse(fallback))
	}
	for into, text := range map[**prompt]string{
		&t.prompt: source.Prompt,
		&t.print:  source.Print,
		&t.output: source.Output,
	} {
		*into, err = parsePrompt(text)
		if err != nil {
			return nil, err
		}
	}
	return t, nil
}
