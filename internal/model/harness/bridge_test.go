package harness

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
)

func testBridge(t *testing.T) *bridge {
	t.Helper()
	b, err := openBridge([]listedTool{placeholder}, "callId")
	require.NoError(t, err)
	t.Cleanup(b.close)
	return b
}

func send(t *testing.T, url, token, body string) (status int, reply string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	require.NoError(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(data)
}

func TestBridgeTakesOnlyItsOwnToken(t *testing.T) {
	t.Parallel()
	b, other := testBridge(t), testBridge(t)
	const list = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`
	for _, path := range []string{"/mcp", "/v1/messages", "/v1/responses"} {
		for _, token := range []string{"", other.token} {
			status, _ := send(t, b.url+path, token, list)
			require.Equal(t, http.StatusUnauthorized, status)
		}
	}
	_, reply := send(t, b.url+"/mcp", b.token, list)
	require.Contains(t, reply, placeholder.Name)
	status, _ := send(t, b.url+"/v1/files", b.token, "{}")
	require.Equal(t, http.StatusNotFound, status, "no other part of the provider's API is reachable")
}

func TestBridgeAnswersOnlyRecordedCallsAndEachOnce(t *testing.T) {
	t.Parallel()
	b := testBridge(t)
	call := func(id string) string {
		params := `{"name":"unavailable","_meta":{"callId":"` + id + `"}}`
		_, reply := send(t, b.url+"/mcp", b.token, `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":`+params+`}`)
		return reply
	}
	b.expect([]model.Call{{ID: "one"}, {ID: "two"}})
	require.Contains(t, call("three"), "no such call")
	b.deliver([]model.Message{
		{Text: "first"},
		{Text: "second", IsError: true, Media: []model.Media{{Type: "image/png", Data: []byte("png")}}},
	})
	require.JSONEq(t, `{"jsonrpc":"2.0","id":1,"result":{"isError":true,"content":[
		{"type":"text","text":"second"},{"type":"image","mimeType":"image/png","data":"cG5n"}]}}`, call("two"))
	require.Contains(t, call("one"), "first")
	require.Contains(t, call("one"), "no such call")
}
