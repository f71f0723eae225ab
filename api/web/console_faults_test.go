//go:build interop

package web_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/cli/demo/supportdesk"
	"github.com/runnel-dev/runnel/internal/service/auth"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

// questions is the model of testdata/console/inbox.mjs and faults.mjs, which picks its calls by the run's input.
func questions(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
	const letter = `{"operation_id": "n-9",  "ticket_id":"T-100","note":"Dear Ann,\n\nyour \"parcel\" is late.\nSorry"}`
	const odd = `{"n": 9007199254740993, "n": "7", "to": "a\u202eb", ` +
		`"rows": [{"deep": [null, {}, {"mail": "a\r\nb"}]}], "x y": ""}`
	var calls modeltest.Reply
	switch input, _, _ := strings.Cut(c.Input(), " "); input {
	case "Twice":
		calls = modeltest.Call("support__save_note", noteArguments).Call("support__save_note", letter)
	case "Letter":
		calls = modeltest.Call("support__save_note", letter)
	case "Odd":
		calls = modeltest.Call("lookup", odd)
	case "Sibling":
		calls = modeltest.Call("slow__get_ticket", `{"ticket_id":"T-100"}`).Call("support__save_note", noteArguments)
	default:
		return support(ctx, c)
	}
	return modeltest.Steps(calls, modeltest.Say("Done."))(ctx, c)
}

// addServer adds an MCP server to the service's configuration.
func (s *service) addServer(t *testing.T, name string, handler http.Handler) {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	t.Cleanup(server.CloseClientConnections)
	const section = "mcp_servers:\n"
	s.yaml = strings.Replace(s.yaml, section, fmt.Sprintf("%s  %s: {url: %q}\n", section, name, server.URL), 1)
	require.NoError(t, s.Reload(apptest.Config(t, s.yaml)))
}

// neverReturning is an MCP server whose calls last until they are given up.
func neverReturning() http.HandlerFunc {
	desk := supportdesk.New()
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the desk refuses a body that was cut short
		if bytes.Contains(body, []byte(`"tools/call"`)) {
			<-r.Context().Done()
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		desk.ServeHTTP(w, r)
	}
}

func TestInteropConsoleInbox(t *testing.T) {
	t.Parallel()
	key, yaml := withKey("admin")
	const hasty = "  hasty: {model: local/scripted, tools: [support], ask: [support__save_note], ask_timeout: 1h}\n"
	const frugal = "  frugal: {model: local/scripted, tools: [support], budget: {tokens: 10}}\n"
	// The second question of "Again" comes only once the page has shown the end of the first.
	goOn := make(chan struct{})
	var hasAsked atomic.Bool
	note := modeltest.Call("support__save_note", noteArguments)
	script := func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		if !strings.HasPrefix(c.Input(), "Again") {
			return questions(ctx, c)
		}
		if hasAsked.Swap(true) {
			select {
			case <-goOn:
			case <-ctx.Done():
			}
		}
		return note
	}
	s := start(t, script, frugal+hasty+yaml)
	s.yaml = strings.Replace(s.yaml, hasty, strings.Replace(hasty, "[support]", "[support, slow]", 1), 1)
	s.addServer(t, "slow", neverReturning())
	s.browse(t, "inbox", key, controls{"go-on": func() { close(goOn) }})
}

func TestInteropConsoleFaults(t *testing.T) {
	t.Parallel()
	key, keys := withKey("admin")
	reader, readerHash := auth.NewKey()
	stranger, strangerHash := auth.NewKey()
	strangers := fmt.Sprintf("{name: stranger, hash: %q, scopes: [admin], tenant: other}", strangerHash)
	others := fmt.Sprintf("api_keys: [%s, {name: reader, hash: %q, scopes: [read]}, ", strangers, readerHash)
	const agents = "  choosy: {model: local/scripted, models: [local/other]}\n"
	store := redistest.Start(t).URL()
	s := startWith(t, questions, agents+strings.Replace(keys, "api_keys: [", others, 1),
		app.Options{Role: app.API, Redis: store})
	var isMended atomic.Bool
	warehouse := supportdesk.New()
	s.addServer(t, "warehouse-inventory", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isMended.Load() {
			http.NotFound(w, r)
			return
		}
		warehouse.ServeHTTP(w, r)
	}))

	var worker *apptest.Service
	startWorker := func() { worker = apptest.Start(t, s.yaml, app.Options{Role: app.Worker, Redis: store}) }
	startWorker()
	_, unusedHash := auth.NewKey()
	revoked := apptest.Config(t, strings.Replace(s.yaml, readerHash, unusedHash, 1))
	s.browse(t, "faults", key, controls{
		"start-worker": startWorker,
		"stop-worker":  func() { assert.NoError(t, worker.Stop(t.Context())) },
		"mend-server":  func() { isMended.Store(true) },
		"revoke":       func() { assert.NoError(t, s.Reload(revoked)) },
	}, "READER="+reader, "STRANGER="+stranger)
	require.Len(t, s.desk.Notes(), 1, "only the call that was approved while no worker ran was made")
}
