package supportdesk_test

import (
	"encoding/json"
	"io"
	"net/http/httptest"
	"testing"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/cli/demo/supportdesk"
)

func connect(t *testing.T, wire transport.Interface) *client.Client {
	c := client.NewClient(wire)
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.Start(t.Context()))
	_, err := c.Initialize(t.Context(), mcp.InitializeRequest{})
	require.NoError(t, err)
	return c
}

func connectHTTP(t *testing.T, url string) *client.Client {
	wire, err := transport.NewStreamableHTTP(url)
	require.NoError(t, err)
	return connect(t, wire)
}

// checkTools holds for every implementation of the desk. It leaves one note saved.
func checkTools(t *testing.T, c *client.Client) {
	const note = `{"operation_id":"op-1","ticket_id":"T-100","note":"Told the customer."}`
	for _, step := range []struct {
		tool, arguments string
		fails           bool
		want            string
	}{
		{"get_ticket", `{"ticket_id":"T-100"}`, false, "O-100"},
		{"get_ticket", `{"ticket_id":"T-404"}`, true, "there is no ticket"},
		{"get_order", `{"order_id":"O-100"}`, false, "tomorrow"},
		{"get_order", `{"order_id":"O-404"}`, true, "there is no order"},
		{"save_note", note, false, "Told the customer."},
		{"save_note", note, false, "Told the customer."},
		{"save_note", `{"operation_id":"op-1","ticket_id":"T-100","note":"Changed."}`, true, "conflict"},
		{"save_note", `{"operation_id":"op-2","ticket_id":"T-404","note":"Lost."}`, true, "there is no ticket"},
		{"save_note", `{"ticket_id":"T-100","note":"Unnamed."}`, true, "operation_id"},
		{"save_note", note, false, "Told the customer."},
	} {
		result, err := c.CallTool(t.Context(), mcp.CallToolRequest{
			Params: mcp.CallToolParams{Name: step.tool, Arguments: json.RawMessage(step.arguments)},
		})
		require.NoError(t, err, step)
		require.Equal(t, step.fails, result.IsError, step)
		require.Contains(t, mcp.GetTextFromContent(result.Content[0]), step.want, step)
	}
}

func TestHTTP(t *testing.T) {
	t.Parallel()
	desk := supportdesk.New()
	server := httptest.NewServer(desk)
	t.Cleanup(server.Close)
	c := connectHTTP(t, server.URL+"/mcp")

	checkTools(t, c)
	require.Equal(t, []supportdesk.Note{{OperationID: "op-1", TicketID: "T-100", Note: "Told the customer."}},
		desk.Notes())

	list, err := c.ListTools(t.Context(), mcp.ListToolsRequest{})
	require.NoError(t, err)
	readOnly := map[string]bool{}
	for _, tool := range list.Tools {
		readOnly[tool.Name] = *tool.Annotations.ReadOnlyHint
	}
	require.Equal(t, map[string]bool{"get_ticket": true, "get_order": true, "save_note": false}, readOnly)
}

func TestStdio(t *testing.T) {
	t.Parallel()
	serverIn, clientOut := io.Pipe()
	clientIn, serverOut := io.Pipe()
	go func() { serverOut.CloseWithError(supportdesk.New().ServeStdio(t.Context(), serverIn, serverOut)) }()
	checkTools(t, connect(t, transport.NewIO(clientIn, clientOut, nil)))
}
