package harness

import (
	"encoding/json"
	"fmt"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/schema"
)

// toolFormat is how the bridge lists tools for a CLI. Its names and schemas are such that neither
// the CLI nor its provider has cause to change or refuse them.
type toolFormat struct {
	dialect schema.Dialect
	rename  func(alias string) string
}

// listedTool is a tool as a [toolFormat] encodes it.
type listedTool struct {
	Name, Real, Description string
	Schema                  json.RawMessage
}

// placeholder is listed when the agent has no tools but the provider needs one; see [cli.needsTool].
var placeholder = listedTool{
	"unavailable", "unavailable", "Do not call this: no tools are available.",
	json.RawMessage(`{"type":"object","properties":{}}`),
}

// EncodeTools implements [model.Encoder], so that the toolset caches the work.
func (f *toolFormat) EncodeTools(tools []model.Tool) (encoding model.Encoding) {
	var listed []listedTool
	taken := map[string]bool{}
	for _, tool := range tools {
		name := f.rename(model.Alias(tool.Name))
		adapted, err := schema.ForTool(tool.Schema, f.dialect)
		switch {
		case taken[name]:
			encoding.Omitted = append(encoding.Omitted, model.Omission{
				Tool:   tool.Name,
				Reason: "an earlier tool is offered under the name " + name,
			})
		case err != nil:
			encoding.Omitted = append(encoding.Omitted, model.Omission{
				Tool:   tool.Name,
				Reason: fmt.Sprintf("its schema cannot be adapted: %v", err),
			})
		default:
			taken[name] = true
			listed = append(listed, listedTool{name, tool.Name, tool.Description, json.RawMessage(adapted)})
		}
	}
	if listed != nil {
		encoding.JSON = jsonLines(listed)
	}
	return encoding
}

func (f *toolFormat) list(tools *model.Toolset) (listed []listedTool) {
	_ = json.Unmarshal(tools.Encoded(f).JSON, &listed) // it fails only if there are no tools, and so no JSON
	return listed
}

func (t listedTool) definition() mcp.Tool {
	tool := mcp.NewToolWithRawSchema(t.Name, t.Description, t.Schema)
	// Claude Code saves a larger result to a file, and shows the model only a preview. This is the highest limit
	// that it accepts.
	tool.Meta = &mcp.Meta{AdditionalFields: object{"anthropic/maxResultSizeChars": 500_000}}
	return tool
}
