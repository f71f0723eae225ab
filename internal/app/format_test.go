package app_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/cli/demo/supportdesk"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Each testdata/format-N.json is a store as a release wrote it: every key, in Redis's DUMP form.
// Once released, such a file never changes, and every later version must pass this test on it.
var record = flag.Bool("record-store", false,
	"write testdata/format-N.json for the current store format; use Redis 7.0")

const note = `{"operation_id":"op-1","ticket_id":"T-100","note":"kept"}`

func deskConfig(t *testing.T) (string, *supportdesk.Desk) {
	desk := supportdesk.New()
	tools := httptest.NewServer(desk)
	t.Cleanup(tools.Close)
	model := modeltest.Start(t, func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
		switch {
		case len(c.Results()) > 0:
			return modeltest.Say(fmt.Sprintf("%d messages, the first of %d bytes",
				len(c.Messages), len(c.Messages[0].Text)))
		case c.Input() == "save":
			return modeltest.Call("desk__save_note", note)
		default:
			return modeltest.Call("desk__get_ticket", `{"ticket_id":"T-100"}`)
		}
	})
	return fmt.Sprintf("providers: {p: {type: openai-chat, base_url: %q}}\nmcp_servers: {desk: {url: %q}}\n"+
		"agents: {a: {model: p/m, tools: [desk], ask: [desk__save_note]}}", model.URL, tools.URL), desk
}

func firstRequest() *runnelv1.CreateRunRequest {
	return &runnelv1.CreateRunRequest{
		Agent: "a", Input: "look", SessionId: "s", RequestId: "r", User: "kim",
		Labels: map[string]string{"team": "desk"},
		Attachments: []*runnelv1.Attachment{{
			MediaType: "text/plain",
			Name:      "a",
			Data:      []byte(strings.Repeat("x", 9000)),
		}},
	}
}

// recordStore stores a finished turn, a waiting one, one queued behind that, and a paused batch.
func recordStore(t *testing.T) {
	yaml, _ := deskConfig(t)
	server := redistest.Start(t)
	s := apptest.Start(t, yaml, app.Options{Redis: server.URL()})
	s.Do(t, firstRequest())
	s.Do(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "save", SessionId: "s", User: "kim"})
	s.Begin(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "again", SessionId: "s", User: "kim"})
	upload, err := s.CreateBatch(t.Context())
	require.NoError(t, err)
	require.NoError(t, upload.Send(&runnelv1.CreateBatchRequest{
		Spec:  &runnelv1.BatchSpec{Run: &runnelv1.CreateRunRequest{Agent: "a"}, Budget: &runnelv1.Budget{Tokens: 1}},
		Items: []*runnelv1.BatchItem{{CustomId: "007", Input: "look"}, {CustomId: "008", Input: "look"}},
	}))
	batch, err := upload.CloseAndRecv()
	require.NoError(t, err)
	progress, err := s.WatchBatch(t.Context(), &runnelv1.WatchBatchRequest{BatchId: batch.GetId()})
	for err == nil {
		_, err = progress.Recv()
	}
	require.ErrorIs(t, err, io.EOF)
	require.NoError(t, s.Stop(t.Context()))

	keys := map[string][]byte{}
	for _, key := range server.Client().Keys(t.Context(), "*").Val() {
		keys[key] = []byte(server.Client().Dump(t.Context(), key).Val())
	}
	data, err := json.MarshalIndent(keys, "", " ")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(fmt.Sprintf("testdata/format-%d.json", store.Format), append(data, '\n'), 0o644))
}

func TestEveryStoreFormatOpensWhole(t *testing.T) {
	t.Parallel()
	if *record {
		recordStore(t)
	}
	files, err := filepath.Glob("testdata/format-*.json")
	require.NoError(t, err)
	require.Len(t, files, store.Format)
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		var keys map[string][]byte
		require.NoError(t, json.Unmarshal(data, &keys))
		server := redistest.Start(t)
		for key, dump := range keys {
			require.NoError(t, server.Client().Restore(t.Context(), key, 0, string(dump)).Err())
		}
		yaml, desk := deskConfig(t)
		s := apptest.Start(t, yaml, app.Options{Redis: server.URL()})

		turns, err := s.ListRuns(t.Context(), &runnelv1.ListRunsRequest{SessionId: "s", User: "kim"})
		require.NoError(t, err)
		require.Len(t, turns.GetRuns(), 3)
		queued, waiting, finished := turns.GetRuns()[0], turns.GetRuns()[1], turns.GetRuns()[2]
		require.Equal(t, finished.GetId(), s.Begin(t, firstRequest()))
		require.Equal(t, "3 messages, the first of 9025 bytes", finished.GetOutput())
		require.Len(t, s.Events(t, finished.GetId(), nil), int(finished.GetLastSequence()))
		require.Contains(t, s.Wait(t, finished.GetId()).GetToolCalls()[0].GetResult().GetText(), "O-100")

		_, err = s.ResolveToolCall(t.Context(), &runnelv1.ResolveToolCallRequest{
			RunId: waiting.GetId(), CallId: "call_1",
			Answer: &runnelv1.ResolveToolCallRequest_Approve_{Approve: &runnelv1.ResolveToolCallRequest_Approve{}},
		})
		require.NoError(t, err)
		require.Equal(t, "11 messages, the first of 9025 bytes", s.Wait(t, queued.GetId()).GetOutput())
		require.Equal(t, []supportdesk.Note{{OperationID: "op-1", TicketID: "T-100", Note: "kept"}}, desk.Notes())

		batches, err := s.ListBatches(t.Context(), &runnelv1.ListBatchesRequest{})
		require.NoError(t, err)
		batch := batches.GetBatches()[0]
		require.Equal(t, runnelv1.BatchState_BATCH_STATE_PAUSED, batch.GetState())
		_, err = s.UpdateBatch(t.Context(), &runnelv1.UpdateBatchRequest{
			BatchId: batch.GetId(),
			Budget:  &runnelv1.Budget{},
		})
		require.NoError(t, err)
		results, err := s.StreamBatchResults(t.Context(),
			&runnelv1.StreamBatchResultsRequest{BatchId: batch.GetId(), Wait: true})
		require.NoError(t, err)
		for _, id := range []string{"007", "008"} {
			result, err := results.Recv()
			require.NoError(t, err)
			require.Equal(t, id, result.GetCustomId())
			require.Equal(t, "3 messages, the first of 4 bytes", result.GetOutput())
		}
	}
}
