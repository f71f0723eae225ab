package mcppool

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

// Catalog is a server's tools at one moment. It must not be changed.
type Catalog struct {
	// Hash identifies the Tools and Instructions. Equal ones have the same hash in every process.
	Hash string
	// Instructions is the server's advice on how to use its tools. Like their descriptions, it is only as
	// trustworthy as the server.
	Instructions string
	// Tools is sorted by name.
	Tools []Tool
	// Warnings names tools that were left out and settings that match nothing.
	Warnings []string

	source [sha256.Size]byte // the fingerprint of the listing that the catalog was built from
	byName map[string]*tool  // by Name, and by the server's own name
}

// Tool is one tool, with the operator's settings applied.
type Tool struct {
	// Name is "server__tool".
	Name string
	// Server is the server's name, and Tool is the server's own name for the tool.
	Server      string
	Tool        string
	Description string
	// Schema is the input schema as the server wrote it, without the arguments that the pool sets itself.
	Schema json.RawMessage
	// ReadOnly and Idempotent are the server's hints, unless [ToolSettings] overrides them.
	ReadOnly, Idempotent bool
	// OperationIDArgument is the argument that receives Call.OperationID, if any.
	OperationIDArgument string
}

// Repeatable reports whether a call with an unknown outcome may be sent again,
// with the same operation ID.
func (t Tool) Repeatable() bool {
	return t.ReadOnly || t.Idempotent || t.OperationIDArgument != ""
}

// Lookup finds a tool by its Name or by the server's own name for it.
func (c *Catalog) Lookup(name string) (Tool, bool) {
	if t := c.byName[name]; t != nil {
		return t.Tool, true
	}
	return Tool{}, false
}

// HiddenArguments returns the names of a tool's arguments that the pool sets. The result must not be changed.
func (c *Catalog) HiddenArguments(name string) []string {
	if t := c.byName[name]; t != nil {
		return t.hidden
	}
	return nil
}

// tool is a Tool together with what is needed to call it, which is worked out once when the catalog is built.
type tool struct {
	Tool
	timeout  time.Duration
	hidden   []string    // arguments that are removed from the schema and from every call
	injected []injection // values that are added to every call
	mirrored *mcp.Tool   // set if some arguments must also be sent as HTTP headers
}

// newCatalog builds a catalog from definitions that are sorted by name. A tool that cannot be used is left out
// with a warning, and the others are not affected.
func newCatalog(s *Server, listed []gjson.Result, conn *wire.Conn) *Catalog {
	c := &Catalog{byName: map[string]*tool{}}
	warn := func(format string, args ...any) { c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...)) }
	offered := map[string]bool{}
	for _, definition := range listed {
		offered[definition.Get("name").Str] = true
	}

	hash := sha256.New()
	for _, definition := range listed {
		if onlyForApps(definition) {
			continue
		}
		name := definition.Get("name").Str

		if short, ok := strings.CutPrefix(name, s.Name+nameSeparator); ok && offered[short] {
			warn("tool %q is left out: that is the full name of tool %q", name, short)
			continue
		}
		t, err := newTool(s, definition, conn.MirrorsHeaders())
		if err != nil {
			warn("tool %q is left out: %v", name, err)
			continue
		}
		if c.byName[name] != nil {
			warn("tool %q is listed twice; the first is used", name)
			continue
		}
		if id := t.OperationIDArgument; id != "" && !declares(definition.Get("inputSchema"), id) {
			warn("tool %q does not declare its operation ID argument %q, and may ignore it", name, id)
		}
		c.byName[t.Name] = t
		c.byName[name] = t
		c.Tools = append(c.Tools, t.Tool)
		fmt.Fprintf(hash, "%q %q %q %t %t %q\n",
			t.Name, t.Description, t.Schema, t.ReadOnly, t.Idempotent, t.OperationIDArgument)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Tools)) {
		if !offered[name] {
			warn("there are settings for tool %q, which the server does not offer", name)
		}
	}
	if !s.IgnoreInstructions {
		c.Instructions = conn.Instructions()
		hash.Write([]byte(c.Instructions))
	}
	c.Hash = hex.EncodeToString(hash.Sum(nil)[:16])
	return c
}

// onlyForApps reports whether a tool is meant for the server's own user interface, and not for a model.
func onlyForApps(definition gjson.Result) bool {
	visibility := definition.Get("_meta.ui.visibility")
	return visibility.IsArray() && !visibility.Get(`#(=="model")`).Exists()
}

func newTool(s *Server, definition gjson.Result, mirrorHeaders bool) (*tool, error) {
	name := definition.Get("name").Str
	schema := definition.Get("inputSchema")
	if schema.Type == gjson.Null {
		schema = gjson.Parse(`{"type":"object"}`)
	}
	switch {
	case name == "":
		return nil, errors.New("it has no name")
	case !schema.IsObject():
		return nil, errors.New("its input schema is not an object")
	case definition.Get("execution.taskSupport").Str == "required":
		return nil, errors.New("it runs only as an MCP task")
	}

	settings := s.Tools[name]
	hint := func(override *bool, annotation string) bool {
		if override != nil {
			return *override
		}
		return definition.Get("annotations."+annotation).Type == gjson.True
	}
	t := &tool{
		Tool: Tool{
			Name: s.Name + nameSeparator + name, Server: s.Name, Tool: name,
			Description:         definition.Get("description").Str,
			ReadOnly:            hint(settings.ReadOnly, "readOnlyHint"),
			Idempotent:          hint(settings.Idempotent, "idempotentHint"),
			OperationIDArgument: settings.OperationIDArgument,
		},
		timeout: cmp.Or(settings.Timeout, s.CallTimeout),
	}
	t.hide(schema, s.Inject, settings.Inject)

	if mirrorHeaders && strings.Contains(schema.Raw, "x-mcp-header") {
		t.mirrored = &mcp.Tool{Name: name, RawInputSchema: json.RawMessage(schema.Raw)}
		if err := mcp.ValidateParamHeaderAnnotations(t.mirrored); err != nil {
			return nil, err
		}
	}
	return t, nil
}
