//go:build linux

package wide

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"
)

// newDesk is an MCP server for any transport, with the fixture's two tools.
func newDesk() *server.MCPServer {
	desk := server.NewMCPServer("desk", "1", server.WithToolCapabilities(false))
	addLookup(desk, "get_ticket", "ticket_id", "T-100", `{"ticket_id":"T-100","order_id":"O-100"}`)
	addLookup(desk, "get_order", "order_id", "O-100", order)
	return desk
}

const order = `{"order_id":"O-100","status":"shipped","delivery":"tomorrow"}`

func addLookup(desk *server.MCPServer, name, argument, id, record string) {
	schema := fmt.Appendf(nil, `{"type":"object","properties":{%q:{"type":"string"}},"required":[%[1]q]}`, argument)
	desk.AddTool(mcp.NewToolWithRawSchema(name, "Look up a record.", schema),
		func(_ context.Context, call mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if call.GetString(argument, "") != id {
				return mcp.NewToolResultError("no such record"), nil
			}
			return mcp.NewToolResultText(record), nil
		})
}

// overStreamableHTTP serves a desk, and returns the settings that reach it.
func overStreamableHTTP(b *testing.B, desk *server.MCPServer) string {
	return fmt.Sprintf("url: %q", listen(b, server.NewStreamableHTTPServer(desk))+"/mcp")
}

// overStdio returns the settings that start this program as a desk.
func overStdio(b *testing.B) string {
	self, err := os.Executable()
	require.NoError(b, err)
	return fmt.Sprintf("command: %q, args: [-desk]", self)
}

// addIdleTools adds tools that are offered and never called. Each has about 1.6 KB of schema, with
// what large servers use: descriptions, enums, bounds, formats, nesting, unions and references.
func addIdleTools(desk *server.MCPServer, count int) {
	verbs := strings.Fields("create update search archive export assign merge review")
	nouns := strings.Fields("issue invoice contact page project comment release incident shipment refund contract calendar_event label team report subscription")
	for i := range count {
		verb, noun := verbs[i%len(verbs)], nouns[i/len(verbs)]
		fill := strings.NewReplacer("VERB", verb, "NOUN", noun).Replace
		desk.AddTool(mcp.NewToolWithRawSchema(verb+"_"+noun, fill(idleDescription), []byte(fill(idleSchema))),
			func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return mcp.NewToolResultError("not part of the task"), nil
			})
	}
}

const idleDescription = `Use this to VERB a NOUN in a workspace. It returns the NOUN as stored, with its "etag". ` +
	`Fields that are left out keep their values. It fails if the caller may not VERB it, or if it has changed since it was read.`

const idleSchema = `{"type":"object","additionalProperties":false,"required":["workspace","NOUN_id"],"properties":{
"workspace":{"type":"string","pattern":"^[a-z0-9-]{1,39}$","description":"The slug of the workspace that holds the NOUN."},
"NOUN_id":{"anyOf":[{"type":"string","format":"uuid"},{"type":"integer","minimum":1}],"description":"The ID or number of the NOUN to VERB."},
"title":{"type":"string","maxLength":256,"description":"A one-line summary, shown wherever the NOUN is listed."},
"state":{"type":"string","enum":["draft","open","in_review","blocked","closed"],"default":"open","description":"Where the NOUN stands afterwards."},
"due":{"type":["string","null"],"format":"date-time","description":"When it is due, in RFC 3339. Null clears it."},
"owner":{"$ref":"#/$defs/person"},
"watchers":{"type":"array","maxItems":50,"items":{"$ref":"#/$defs/person"},"description":"Who is told when you VERB it."},
"filters":{"type":"array","description":"Conditions that the NOUN must meet.","items":{"type":"object","required":["field","operator"],"properties":{
"field":{"type":"string"},"operator":{"type":"string","enum":["eq","ne","lt","gt","contains"]},"value":{"type":["string","number","boolean"]}}}},
"page":{"type":"object","properties":{"size":{"type":"integer","minimum":1,"maximum":100,"default":30},"cursor":{"type":"string","description":"From the previous reply."}}},
"dry_run":{"type":"boolean","default":false,"description":"Check the request and change nothing."}},
"$defs":{"person":{"type":"object","required":["email"],"properties":{"email":{"type":"string","format":"email"},"role":{"type":"string","enum":["viewer","editor","admin"]}}}}}`

// orderHistory is the order followed by lines of JSON, so many bytes in all.
func orderHistory(bytes int) string {
	var text strings.Builder
	text.WriteString(order)
	for i := 0; text.Len() < bytes; i++ {
		fmt.Fprintf(&text, "\n"+`{"scan":%d,"depot":"D-%03d","parcel":"%08x","note":"Sorted onto belt %d"}`, i, i%977, uint32(i)*2654435761, i%12)
	}
	return text.String()[:bytes]
}
