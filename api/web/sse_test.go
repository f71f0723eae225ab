package web_test

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestStreamResumesAtEveryEvent(t *testing.T) {
	t.Parallel()
	s := start(t, support, "")
	const request = `{"agent":"support-agent","input":"When?","request_id":"r"}`
	all := s.events(t, "POST /v1/runs:stream", request)
	require.Equal(t, "run_finished", last(all).name)
	watch := "GET /v1/runs/" + all[0].get("run_id") + ":watch"
	for i, event := range all[:len(all)-1] {
		require.Equal(t, strconv.Itoa(i+1), event.id)
		require.NotEmpty(t, event.get(event.name), "an event is named after its kind")
		require.Equal(t, all[i+1:], s.events(t, watch+"?after_sequence="+event.id, ""))
		// An EventSource reconnects to the address that it began with, so the header must win.
		require.Equal(t, all[i+1:], s.events(t, watch+"?after_sequence=1", "", "Last-Event-ID", event.id))
		require.Equal(t, all[i+1:], s.events(t, "POST /v1/runs:stream", request, "Last-Event-ID", event.id))
	}
	s.call(t, 204, watch, "", "Last-Event-ID", last(all).id)
	require.Equal(t, "PAST_END", s.call(t, 400, watch, "", "Last-Event-ID", "999").Get("error.reason").Str)
	s.call(t, 400, watch, "", "Last-Event-ID", "-1")
	s.call(t, 400, "POST /v1/runs:stream", `{"agent":"support-agent","input":"When?"}`, "Last-Event-ID", "1")
	require.Len(t, s.model.Requests(), 3, "no second run began")
}

func TestQuietStreamIsKeptAlive(t *testing.T) {
	t.Parallel()
	s := start(t, support, "")
	run, resolve := s.waiting(t)
	watch := "GET /v1/runs/" + run.Get("id").Str + ":watch"
	stream := bufio.NewReader(s.open(t, watch, "", "Last-Event-ID", run.Get("last_sequence").Str).Body)
	line, err := stream.ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, ": keepalive\n", line)
	s.call(t, 200, resolve, `{"deny":{}}`)
	require.Equal(t, "run_finished", last(readEvents(t, stream)).name)
}

func TestStoppingTellsAStreamToResume(t *testing.T) {
	t.Parallel()
	s := start(t, support, "")
	run, _ := s.waiting(t)
	response := s.open(t, "GET /v1/runs/"+run.Get("id").Str+":watch", "")
	require.NoError(t, s.Stop(t.Context()))
	end := last(readEvents(t, response.Body))
	require.Equal(t, "stream_error", end.name)
	require.Empty(t, end.id, "the client keeps the ID of its last event")
	require.Equal(t, "STOPPING", end.get("error.reason"))
}

func TestLeavingFreesTheStreamAndKeepsTheRun(t *testing.T) {
	t.Parallel()
	s := start(t, support, "tenants: {default: {agents: ['*'], max_streams: 1}}")
	run, resolve := s.waiting(t)
	watch := "GET /v1/runs/" + run.Get("id").Str + ":watch"
	first := s.open(t, watch, "")
	second := s.open(t, watch, "")
	require.Equal(t, http.StatusTooManyRequests, second.StatusCode)
	require.Equal(t, "1", second.Header.Get("Retry-After"))

	require.NoError(t, first.Body.Close())
	for second.StatusCode == http.StatusTooManyRequests { // nothing tells when the server has seen the close
		require.NoError(t, second.Body.Close())
		second = s.open(t, watch, "")
	}
	s.call(t, 200, resolve, `{"approve":{}}`)
	require.Equal(t, "Saved.", last(readEvents(t, second.Body)).get("run_finished.output"))
}

// BenchmarkRun compares one client's whole run through each listener.
func BenchmarkRun(b *testing.B) {
	b.Run("gRPC", func(b *testing.B) {
		s := start(b, support, "")
		for b.Loop() {
			stream, err := s.StreamRun(b.Context(), &runnelv1.CreateRunRequest{Agent: "support-agent", Input: "When?"})
			var event *runnelv1.Event
			var output string
			for ; err == nil; event, err = stream.Recv() {
				output = event.GetRunFinished().GetOutput()
			}
			require.True(b, errors.Is(err, io.EOF) && output != "", err)
		}
	})
	b.Run("SSE", func(b *testing.B) {
		s := start(b, support, "")
		for b.Loop() {
			response, err := s.client.Post(s.url+"/v1/runs:stream", "application/json",
				strings.NewReader(`{"agent":"support-agent","input":"When?"}`))
			require.NoError(b, err)
			require.NotEmpty(b, last(readEvents(b, response.Body)).get("run_finished.output"))
			require.NoError(b, response.Body.Close())
		}
	})
}
