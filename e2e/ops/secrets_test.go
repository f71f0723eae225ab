package ops

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/otlptest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// everWritten returns Redis's append-only file, which also has what was later changed or deleted.
func everWritten(t *testing.T, store *redistest.Server) string {
	settings, err := store.Client().ConfigGet(t.Context(), "dir").Result()
	require.NoError(t, err)
	files, err := filepath.Glob(filepath.Join(settings["dir"], "appendonlydir", "*"))
	require.NoError(t, err)
	var all strings.Builder
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		all.Write(data)
	}
	require.Contains(t, all.String(), "RPUSH")
	return all.String()
}

func TestCanariesAppearNowhere(t *testing.T) {
	t.Parallel()
	const (
		providerKey = "pk7Qz3Lm9Vx2Rb8Tn4Wc6Yd1"
		headerToken = "ht5Jf8Ks2Pq7Ga3Zu9Ev4Hi6"
		childSecret = "cs1Nw6Dy4Mo8Br2Xl7Ct3Fk9"
	)
	models := modeltest.Start(t, func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		key := strings.TrimPrefix(c.Header.Get("Authorization"), "Bearer ")
		switch c.Input() {
		case "reject":
			return modeltest.Fail(http.StatusUnauthorized, "Incorrect API key provided: "+key)
		case "spell":
			return modeltest.Say(strings.Split("it is "+key+".", "")...).Thinking("so " + key)
		case "halve":
			return modeltest.Say("it is "+key[:12], key[12:]+".")
		case "break off":
			return modeltest.Say("it is " + key[:20]).Ending(modeltest.Cut)
		case "pass on":
			return modeltest.Steps(modeltest.Call("remote__whoami", fmt.Sprintf(`{"key":%q}`, key)),
				modeltest.Say("done"))(ctx, c)
		}
		return obey(ctx, c)
	})
	tools := toolsHandler(nil)
	remote := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if r.URL.Path == "/locked" || bytes.Contains(body, []byte(`"name":"flood"`)) {
			http.Error(w, "no such token: "+r.Header.Get("X-Token"), http.StatusInternalServerError)
		} else {
			tools.ServeHTTP(w, r)
		}
	}))
	store := redistest.Start(t)
	receiver := otlptest.Start(t)
	project := e2etest.New(t, fmt.Sprintf(`
providers: {test: {type: openai-chat, base_url: %[1]q, api_key: "${PROVIDER_KEY}"}}
mcp_servers:
  remote: {url: %[2]q, headers: {X-Token: "${HEADER_TOKEN}"}}
  locked: {url: "%[2]s/locked", headers: {X-Token: "${HEADER_TOKEN}"}, optional: true}
  child: {command: %[3]q, args: [mcp], env: {CHILD_VALUE: "${CHILD_SECRET}"}}
  dying: {command: sh, args: [-c, 'echo "bad value $CHILD_VALUE" >&2; exit 1'],
          env: {CHILD_VALUE: "${CHILD_SECRET}"}, optional: true}
  other: {command: sh, args: [-c, 'env >other.env; exec "$0" mcp', %[3]q]}
agents:
  a: {model: test/m, tools: [remote, child, other], retry: {attempts: 1}}
  unlucky: {model: test/m, tools: [locked, dying]}
`, models.URL, remote, self(t))).With("PROVIDER_KEY="+providerKey, "HEADER_TOKEN="+headerToken,
		"CHILD_SECRET="+childSecret, "OTEL_EXPORTER_OTLP_ENDPOINT="+receiver.HTTP)
	server := project.Serve("--redis", store.URL(), "--log-level", "debug")
	c := server.Dial()

	places := map[string]string{}
	for _, input := range []string{
		"reject", "spell", "halve", "break off", "pass on", "call remote__whoami", "call remote__complain",
		"call remote__flood",
		"call child__whoami", "call child__complain", "my key is " + providerKey, "unlucky",
	} {
		r := &request{Agent: "a", Input: input, SessionId: fmt.Sprint(len(places))}
		if input == "unlucky" {
			r.Agent = input
		}
		run := c.Do(t, r)
		shown := protojson.Format(run)
		streamed := ""
		for _, event := range c.Events(t, run.GetId(), nil) {
			shown += protojson.Format(event)
			streamed += event.GetReasoningDelta().GetText() + event.GetTextDelta().GetText()
		}
		places["the run "+input] = shown + streamed
		if input != "break off" {
			require.Contains(t, shown, "[runnel:redacted]", "%s: the canary was not echoed, so this proves nothing",
				input)
		}
	}
	workers, err := c.ListWorkers(t.Context(), new(runnelv1.ListWorkersRequest))
	require.NoError(t, err)
	catalog, err := c.ListTools(t.Context(), new(runnelv1.ListToolsRequest))
	require.NoError(t, err)
	_, err = c.CreateRun(t.Context(), &request{Agent: providerKey, Input: "hello"})
	places["workers"] = protojson.Format(workers)
	places["tools"] = protojson.Format(catalog)
	places["an error"] = err.Error()
	metrics := awaitPage(t, server.HTTPAddr, "/metrics", "runnel_runs_finished_total")
	places["the log"] = server.Stop().Stderr
	places["Redis"] = everWritten(t, store)
	places["telemetry"] = receiver.Text()
	for _, place := range []string{"workers", "tools", "an error", "the log", "Redis", "telemetry"} {
		require.Contains(t, places[place], "[runnel:redacted]", place)
	}

	places["metrics"] = metrics
	places["another child's environment"] = project.Read("other.env")
	require.Contains(t, places["another child's environment"], "PATH=")
	for _, request := range models.Requests() {
		places["what the model read"] += string(request.Body)
	}
	for place, text := range places {
		for _, canary := range []string{providerKey, headerToken, childSecret} {
			require.False(t, strings.Contains(text, canary[:10]) || strings.Contains(text, canary[14:]),
				"a part of %s is in %s", canary, place)
		}
	}
}
