package ops

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// TestFileRoutesGuardThemselves is the permission table of the HTTP routes that are no methods of the API.
func TestFileRoutesGuardThemselves(t *testing.T) {
	t.Parallel()
	table := map[string]struct{ start, preview, download int }{
		"a-wrong-key":             {401, 401, 401},
		"default/run":             {200, 200, 200},
		"default/read":            {403, 403, 200},
		"default/approve":         {403, 403, 403},
		"default/admin":           {200, 200, 200},
		"default/run/owner":       {200, 200, 200},
		"default/admin/neighbour": {403, 200, 404},
		"rival/admin":             {200, 200, 404},
	}
	var known []string
	for key := range table {
		if strings.Contains(key, "/") {
			known = append(known, key)
		}
	}
	service := apptest.Start(t, provider(t, obey)+keys(known...)+"agents: {a: {model: test/m}}\n",
		app.Options{HTTP: "127.0.0.1:0"})
	spec := &runnelv1.BatchSpec{Run: &request{Agent: "a", User: "owner"}}
	batch := submit(t, as(t, service.Addr, "default/admin"), spec, "hello").GetId()

	status := func(key, method, path, body string) int {
		request, err := http.NewRequestWithContext(t.Context(), method, "http://"+service.HTTPAddr+path,
			strings.NewReader(body))
		require.NoError(t, err)
		request.Header.Set("Authorization", "Bearer "+key)
		request.Header.Set("Content-Type", "multipart/form-data; boundary=b")
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
		require.NoError(t, err)
		return response.StatusCode
	}
	form := func(name, value string) string {
		const part = "--b\r\nContent-Disposition: form-data; name="
		return part + "file; filename=a.csv\r\n\r\ninput\nhello\r\n" +
			part + name + "\r\n\r\n" + value + "\r\n--b--\r\n"
	}
	for key, want := range table {
		require.Equal(t, want.start, status(key, "POST", "/agents/a/batches", form("user_id", "owner")), key)
		require.Equal(t, want.preview, status(key, "POST", "/agents/a/batches", form("dry_run", "true")), key)
		require.Equal(t, want.download, status(key, "GET", "/v1/batches/"+batch+":download?format=csv", ""), key)
	}
}
