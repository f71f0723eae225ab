package agent

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Tool is a tool as a plan stores it.
type Tool struct {
	Name        string   `json:"name"`
	Description string   `json:"description,omitempty"`
	Schema      string   `json:"schema"`           // a string, so that encoding the plan keeps its bytes
	Hidden      []string `json:"hidden,omitempty"` // the arguments that the operator sets
	ReadOnly    bool     `json:"read_only,omitempty"`
	Kind        ToolKind `json:"kind,omitempty"`
}

// ToolKind says what carries out a tool's calls.
type ToolKind string

// The kinds of tool.
const (
	// MCPTool is a tool of an MCP server.
	MCPTool ToolKind = ""
	// CallerTool is a tool that the request declares and the caller runs.
	CallerTool ToolKind = "caller"
)

// offeredTool is a tool that a run can call: one of the plan's, or a caller tool.
type offeredTool struct {
	Tool

	// The schema is compiled at the tool's first call. Runs that share a plan share the result.
	compileOnce sync.Once
	compiled    *jsonschema.Schema // nil if Schema is not a valid schema
}

// An offer is a set of tools, with everything about them that a model request needs. It never changes once made.
type offer struct {
	list    []*offeredTool
	byName  map[string]*offeredTool
	toolset *model.Toolset // nil if there are no tools
	// instructions are those of the servers that have a tool in the offer.
	instructions []string
	hash         uint64 // of all that a model sees of the tools
	tokens       int    // an estimate of their share of a request
}

func (p *Plan) newOffer(tools []*offeredTool) *offer {
	o := &offer{list: tools, byName: make(map[string]*offeredTool, len(tools)), instructions: p.instructionsFor(tools)}
	forModel := make([]model.Tool, len(tools))
	hash := xxhash.New()
	for i, tool := range tools {
		o.byName[tool.Name] = tool
		forModel[i] = model.Tool{Name: tool.Name, Description: tool.Description, Schema: []byte(tool.Schema)}
		text := tool.Name + "\n" + tool.Description + "\n" + tool.Schema + "\n"
		_, _ = hash.WriteString(text) // writing to a hash never fails
		o.tokens += len(text) / bytesPerToken
	}
	o.hash = hash.Sum64()
	if len(tools) > 0 {
		o.toolset = model.NewToolset(forModel)
	}
	return o
}

// filterTools returns a new list of the tools whose names keep accepts.
func filterTools(tools []*offeredTool, keep func(name string) bool) []*offeredTool {
	return slices.DeleteFunc(slices.Clone(tools), func(tool *offeredTool) bool { return !keep(tool.Name) })
}

// A toolbox gives the tools of each task in one run. They are the plan's, narrowed by the request's list of tools and
// followed by the request's caller tools.
type toolbox struct {
	plan    *Plan
	request *runnelv1.CreateRunRequest
	offers  map[*task]*offer // only for tasks whose tools the request changes
}

func (b *toolbox) offer(t *task) *offer {
	selector := Selector(b.request.GetTools())
	var callerTools []*runnelv1.CallerTool
	if t.callerTools {
		callerTools = b.request.GetCallerTools()
	}
	if len(selector) == 0 && len(callerTools) == 0 {
		return t.offer
	}
	if known := b.offers[t]; known != nil {
		return known
	}

	tools := filterTools(t.offer.list, func(name string) bool { return len(selector) == 0 || selector.Has(name) })
	for _, declared := range callerTools {
		if !slices.Contains(t.selector, "!"+declared.GetName()) {
			tools = append(tools, newCallerTool(declared))
		}
	}
	if b.offers == nil {
		b.offers = map[*task]*offer{}
	}
	b.offers[t] = b.plan.newOffer(tools)
	return b.offers[t]
}

// find returns the tool that a task has under a name, or nil.
func (b *toolbox) find(t *task, name string) *offeredTool { return b.offer(t).byName[name] }

func newCallerTool(declared *runnelv1.CallerTool) *offeredTool {
	tool := Tool{
		Name:        declared.GetName(),
		Description: declared.GetDescription(),
		Schema:      cmp.Or(declared.GetInputSchemaJson(), `{"type":"object","properties":{}}`),
		Kind:        CallerTool,
	}
	return &offeredTool{Tool: tool}
}

// UnknownTool returns a tool that the request names although its server does not have it, or "". Such a misspelling
// must fail the run: it would leave an excluded tool allowed, or a call without its operation ID. A server with no
// tool in the plan is not judged, because it may be down.
func (m *Machine) UnknownTool() string {
	request := m.Origin.GetRequest()
	if len(request.GetTools()) == 0 && len(request.GetOperationIds()) == 0 {
		return ""
	}
	named := slices.Clone(request.GetTools())
	named = slices.AppendSeq(named, maps.Keys(request.GetOperationIds()))
	for _, item := range named {
		name := ToolName(strings.TrimPrefix(item, "!"))
		server, _, isOneTool := strings.Cut(name, "__")
		onServer := func(tool Tool) bool { return strings.HasPrefix(tool.Name, server+"__") }
		hasName := func(tool Tool) bool { return tool.Name == name }
		if isOneTool && slices.ContainsFunc(m.plan.Tools, onServer) && !slices.ContainsFunc(m.plan.Tools, hasName) {
			return name
		}
	}
	return ""
}
