package web_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/queue"
)

func TestARunContinuesItsCallersTrace(t *testing.T) {
	t.Parallel()
	const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	const yaml = "providers: {p: {type: openai-chat, base_url: 'http://127.0.0.1:1'}}\nagents: {a: {model: p/m}}"
	url := redistest.Start(t).URL()
	frontend := apptest.Start(t, yaml, app.Options{Role: app.API, Redis: url, HTTP: "127.0.0.1:0"})
	s := &service{url: "http://" + frontend.HTTPAddr, client: http.DefaultClient}
	runs := queue.New(redistest.OpenURL(t, url), queue.Options{})

	for sent, stored := range map[string]string{traceparent: traceparent, "malformed": ""} {
		id := s.call(t, 200, "POST /v1/runs", `{"agent":"a","input":"hi"}`, "traceparent", sent).Get("id").Str
		log, err := runs.Read(t.Context(), "", id, 0)
		require.NoError(t, err)
		require.Equal(t, stored, log.Entries[0].GetOrigin().GetTraceparent())
	}
}
