//go:build interop && linux

package harness_test

import (
	"context"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// stalling is obey, but never answers the first request that has so many results.
func stalling(results int) (script modeltest.Script, stalled func() bool) {
	var began atomic.Bool
	return func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
		if len(c.Results()) == results && !began.Swap(true) {
			<-ctx.Done()
		}
		return obey(ctx, c)
	}, began.Load
}

func TestInteropTakeoverRepeatsNoCall(t *testing.T) {
	t.Parallel()
	each(t, harnesses, func(f *fixture) {
		f.startDesk()
		script, stalled := stalling(2)
		project := e2etest.New(f, f.config(script, "", "desk: tools: [support]")).With("TMPDIR=" + f.TempDir())
		store := redistest.Start(f).URL()
		first := project.Serve("--redis", store)
		id := first.Dial().Begin(f, runOf("desk", getTicket, saveNote, getOrder))
		testkit.Eventually(f, "the model stalls", stalled)
		home := f.environment()["HOME"]

		first.Kill()
		f.awaitNoProcess()
		require.DirExists(f, home)
		second := project.Serve("--redis", store).Dial()
		require.NoDirExists(f, home)

		run := f.succeeded(second.Wait(f, id))
		require.Equal(f, []string{"SUCCEEDED " + getTicket, "SUCCEEDED " + saveNote, "SUCCEEDED " + getOrder},
			calls(run))
		require.Contains(f, run.GetOutput(), "My parcel has not arrived", "the new process got the old one's results")
		require.EqualValues(f, 40, run.GetUsage().GetInputTokens())
	})
}

func TestInteropApprovalKeepsItsProcessForABoundedTime(t *testing.T) {
	t.Parallel()
	each(t, harnesses, func(f *fixture) {
		f.startDesk()
		s := f.serve(obey, "harness_hold: 200ms, max_harnesses: 1",
			"careful: tools: [support], ask: [support__save_note]")
		waiting := s.Do(f, runOf("careful", getTicket, saveNote))
		f.awaitNoProcess()

		limited := runOf("careful", slices.Repeat([]string{getTicket}, 9)...)
		limited.MaxSteps = 2
		require.Equal(f, runnelv1.EndReason_END_REASON_STEP_LIMIT, s.Do(f, limited).GetEndReason(),
			"the waiting run has given up its place")
		require.LessOrEqual(f, len(f.model.Requests()), 2+2)

		require.Equal(f, []string{"SUCCEEDED " + getTicket, "SUCCEEDED " + saveNote},
			calls(f.approve(s.Clients, waiting)))
		require.Equal(f, "[('note-100', 'Told the customer.')]", f.notes())
	})
}

func TestInteropCancelEndsTheProcessAndTheSessionGoesOn(t *testing.T) {
	t.Parallel()
	each(t, harnesses, func(f *fixture) {
		script, stalled := stalling(0)
		s := f.serve(script, "", "plain:")
		request := &runnelv1.CreateRunRequest{Agent: "plain", Input: "Hello", SessionId: "impatient"}
		id := s.Begin(f, request)
		testkit.Eventually(f, "the model stalls", stalled)
		home := f.environment()["HOME"]

		_, err := s.CancelRun(f.Context(), &runnelv1.CancelRunRequest{RunId: id})
		require.NoError(f, err)
		require.Equal(f, runnelv1.RunState_RUN_STATE_CANCELLED, s.Wait(f, id).GetState())
		f.awaitNoProcess()
		testkit.Eventually(f, "the home is removed", func() bool { _, err := os.Stat(home); return os.IsNotExist(err) })
		f.succeeded(s.Do(f, request))
	})
}

func TestInteropBatchStaysWithinTheCap(t *testing.T) {
	t.Parallel()
	each(t, harnesses, func(f *fixture) {
		var mu sync.Mutex
		var together []int
		s := f.serve(func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
			mu.Lock()
			defer mu.Unlock()
			homes := map[string]bool{}
			for _, process := range f.processes() {
				if home := environmentOf(process)["HOME"]; home != "" {
					homes[home] = true
				}
			}
			together = append(together, len(homes))
			return modeltest.Say("Item ", c.Input())
		}, "max_harnesses: 1", "plain:")

		const items = 3
		upload, err := s.CreateBatch(f.Context())
		require.NoError(f, err)
		request := &runnelv1.CreateBatchRequest{Spec: &runnelv1.BatchSpec{Run: runOf("plain"), ItemCount: items}}
		for i := range items {
			request.Items = append(request.Items, &runnelv1.BatchItem{
				CustomId: strconv.Itoa(i),
				Input:    strconv.Itoa(i),
			})
		}
		require.NoError(f, upload.Send(request))
		batch, err := upload.CloseAndRecv()
		require.NoError(f, err)
		results, err := s.StreamBatchResults(f.Context(),
			&runnelv1.StreamBatchResultsRequest{BatchId: batch.GetId(), Wait: true})
		require.NoError(f, err)
		for range items {
			result, err := results.Recv()
			require.NoError(f, err)
			require.Equal(f, "Item "+result.GetCustomId(), result.GetOutput(), result.GetError())
		}
		_, err = results.Recv()
		require.ErrorIs(f, err, io.EOF)
		mu.Lock()
		defer mu.Unlock()
		require.Equal(f, []int{1, 1, 1}, together)
	})
}
