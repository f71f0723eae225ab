package history_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// pdfFor returns a file of several chunks that differs for each name.
func pdfFor(name string) *runnelv1.Attachment {
	data := []byte("%PDF-" + name + numberedLines(6000))
	return &runnelv1.Attachment{Name: name + ".pdf", MediaType: "application/pdf", Data: data}
}

// batchWithFiles gives each item the file that is named after its input.
func batchWithFiles(inputs ...string) *runnelv1.CreateBatchRequest {
	upload := batchOf(inputs...)
	for _, item := range upload.GetItems() {
		item.Attachments = []*runnelv1.Attachment{pdfFor(item.GetInput())}
	}
	return upload
}

// requireFilesArrived checks that each request so far came with the file of its input.
func (w *world) requireFilesArrived(t *testing.T) {
	t.Helper()
	require.NotEmpty(t, w.model.Requests())
	for _, sent := range w.model.Requests() {
		media := sent.Messages[0].Media
		require.Len(t, media, 1)
		require.True(t, bytes.Equal(pdfFor(sent.Input()).GetData(), media[0].Data), sent.Input())
	}
}

func (s *scene) payloadsOf(batchID string) []string {
	return slices.DeleteFunc(s.runsInTables(), func(key string) bool { return !strings.Contains(key, batchID) })
}

func TestItemsBringFiles(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		keyed := func() *runnelv1.CreateBatchRequest {
			upload := batchWithFiles("one", "fail two", "one")
			upload.Spec.RequestId = "day-1"
			return upload
		}
		id := s.runBatch(keyed())
		if s.hasHistory {
			require.Len(t, s.payloadsOf(id), 2, "items with the same file share it")
			require.Empty(t, s.redis.Keys(t.Context(), "*:data:*").Val(), "no file is in Redis")
		}
		s.move(s.withItems(id).ids()...)
		require.Equal(t, id, s.submit(keyed()))
		changed := keyed()
		changed.Items[1].Attachments[0].Data[9]++
		requireReason(t, "REQUEST_ID_REUSED", errorOf(s.upload(changed)))

		s.isMended.Store(true)
		require.NoError(t, errorOf(s.retryBatch(id)))
		require.EqualValues(t, 3, s.awaitBatch(id).GetSucceededCount())
		s.requireFilesArrived(t)
		require.NoError(t, s.deleteBatch(id))
		require.Empty(t, s.payloadsOf(id))

		kim := s.as("acme", "kim")
		erased, kept := kim.runBatch(batchWithFiles("one")), s.runBatch(batchWithFiles("one"))
		s.move(erased, kept)
		require.NoError(t, s.erase("kim"))
		require.Empty(t, s.payloadsOf(erased))
		require.Equal(t, s.hasHistory, len(s.payloadsOf(kept)) == 1)
		require.NoError(t, s.deleteBatch(kept))

		refused := batchWithFiles("one", "two")
		refused.Items[1].Attachments[0].MediaType = "application/zip"
		require.ErrorContains(t, errorOf(s.upload(refused)), `items[1].attachments.media_type: the file "two.pdf"`)
		cutShort := batchWithFiles("one")
		cutShort.Spec.ItemCount = 2
		requireReason(t, "INVALID_FIELD", errorOf(s.upload(cutShort)))
		testkit.Eventually(t, "the abandoned file is deleted", func() bool { return len(s.runsInTables()) == 0 })
	})
}

func TestAnItemWaitsForTheHistoryThatHasItsFile(t *testing.T) {
	t.Parallel()
	postgres := historytest.StartPostgres(t)
	s := newScene(t, postgres.URL(), 1)
	upload := batchWithFiles("one")
	upload.Spec.RequestId = "day-1"
	upload.Spec.ItemCount = 2
	id := s.submit(upload)

	postgres.Kill()
	upload.FirstIndex = 1
	upload.Items = batchWithFiles("two").GetItems()
	requireReason(t, "HISTORY_UNAVAILABLE", errorOf(s.upload(upload)))
	upload.Items = []*runnelv1.BatchItem{{Error: "unreadable"}}
	require.Equal(t, id, s.submit(upload))
	testkit.Eventually(t, "the item is delayed", func() bool {
		batch, err := s.getBatch(id)
		require.NoError(t, err)
		return batch.GetDelay().GetCause() == runnelv1.DelayCause_DELAY_CAUSE_HISTORY_UNAVAILABLE
	})

	postgres.Restart()
	require.EqualValues(t, 1, s.awaitBatch(id).GetSucceededCount())
	s.requireFilesArrived(t)
}

func TestFilesThatAreDamagedOrDoNotFit(t *testing.T) {
	t.Parallel()
	s := newScene(t, historytest.StartPostgres(t).URL(), 1)
	db, err := sql.Open("pgx", s.historyURL)
	require.NoError(t, err)
	defer db.Close()

	upload := batchWithFiles("one")
	upload.Spec.RequestId = "day-1"
	upload.Spec.ItemCount = 2
	id := s.submit(upload)
	require.NoError(t, errorOf(db.ExecContext(t.Context(), `UPDATE runnel_run_chunks SET data = '\x63'`)))
	upload.FirstIndex = 1
	upload.Items = batchWithFiles("two").GetItems()
	s.submit(upload)
	require.EqualValues(t, 1, s.awaitBatch(id).GetSucceededCount())
	require.Contains(t, s.results(id)[0].GetError(), "damaged")

	require.NoError(t, errorOf(db.ExecContext(t.Context(), `
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
		CREATE TRIGGER refuse BEFORE INSERT ON runnel_run_chunks EXECUTE FUNCTION refuse()`)))
	tooLarge := batchWithFiles("three")
	tooLarge.Spec.RequestId = "day-2"
	requireReason(t, "STORE_FULL", errorOf(s.upload(tooLarge)))
	corrected := batchOf("three")
	corrected.Spec.RequestId = "day-2"
	corrected.Spec.ItemCount = 1
	require.NoError(t, errorOf(s.upload(corrected)), "the refused batch has gone, and its request ID is free")
}

func TestInvalidItemsAndResultsByState(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		// So many invalid items that the search for a state takes several pages.
		const count = 620
		upload := batchOf(make([]string, count)...)
		for i, item := range upload.GetItems() {
			item.Error = fmt.Sprint("row ", i, " is 100% wrong")
		}
		for i, input := range map[int]string{1: "one", 3: "fail", 610: "last"} {
			upload.Items[i] = &runnelv1.BatchItem{Input: input}
		}
		id := s.runBatch(upload)
		indexes := func(state runnelv1.RunState, first, limit int64) (found []int64) {
			results, err := drain(s.StreamBatchResults(t.Context(),
				&runnelv1.StreamBatchResultsRequest{BatchId: id, State: state, FirstIndex: first, Limit: limit}))
			require.NoError(t, err)
			for _, result := range results {
				found = append(found, result.GetIndex())
			}
			return found
		}
		require.Equal(t, []int64{1, 610}, indexes(succeeded, 0, 0))
		require.Equal(t, []int64{0, 2, 3}, indexes(failed, 0, 3))
		require.Equal(t, []int64{609, 611}, indexes(failed, 609, 2))
		require.Equal(t, []int64{1, 2}, indexes(runnelv1.RunState_RUN_STATE_UNSPECIFIED, 1, 2))
		require.Empty(t, indexes(waiting, 0, 0))
		requireReason(t, "INVALID_FIELD", errorOf(drain(s.StreamBatchResults(t.Context(),
			&runnelv1.StreamBatchResultsRequest{BatchId: id, State: failed, Wait: true}))))

		s.move(id)
		s.isMended.Store(true)
		require.NoError(t, errorOf(s.retryBatch(id)))
		batch := s.awaitBatch(id)
		require.EqualValues(t, count-3, batch.GetFailedCount())
		require.EqualValues(t, count-3, batch.GetInvalidCount())
		s.move(id)
		require.Equal(t, []int64{1, 3, 610}, indexes(succeeded, 0, 0))
		require.Len(t, indexes(failed, 0, 0), count-3)

		results := s.results(id)
		invalid, ran := results[2], results[3]
		require.Equal(t, "row 2 is 100% wrong", invalid.GetError())
		require.Equal(t, runnelv1.EndReason_END_REASON_INVALID_ITEM, invalid.GetEndReason())
		require.JSONEq(t, `{"kept":true}`, invalid.GetMetadataJson())
		require.Nil(t, invalid.GetDuration())
		require.Equal(t, "p/m", ran.GetModel())
		require.Positive(t, ran.GetDuration().AsDuration())
		requireReason(t, "INVALID_ITEM", errorOf(s.retryBatch(id)))
		requireReason(t, "INVALID_ITEM", errorOf(s.retry(invalid.GetRunId())))
	})
}

func TestAUsersBatchIsOnTheirFirstPage(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		invalid := batchOf("")
		invalid.Items[0].Error = "unreadable"
		kim := s.as("acme", "kim")
		own := kim.runBatch(invalid)
		others := []string{s.as("acme", "kimberly").runBatch(invalid), s.runBatch(invalid), s.runBatch(invalid)}
		check := func() {
			page, err := kim.ListBatches(t.Context(), &runnelv1.ListBatchesRequest{PageSize: 1})
			require.NoError(t, err)
			require.Equal(t, []string{own}, idsOf(page.GetBatches()))
			require.Empty(t, page.GetNextPageToken())
		}
		check()
		s.move(append(others, own)...)
		check()
	})
}

func TestABatchSaysThatItsNewBudgetIsSpent(t *testing.T) {
	t.Parallel()
	s := newScene(t, "", 1)
	upload := batchOf("call write {}")
	upload.Spec.Budget = &runnelv1.Budget{Tokens: 1}
	id := s.runBatch(upload)

	const spent = inputTokensPerCall + outputTokensPerCall
	same, err := s.setBatchBudget(id, spent)
	require.NoError(t, err)
	require.Equal(t, runnelv1.BatchState_BATCH_STATE_PAUSED, same.GetState())
	require.True(t, same.GetBudgetSpent())
	require.Zero(t, same.GetRunningCount())
	raised, err := s.setBatchBudget(id, 10*spent)
	require.NoError(t, err)
	require.False(t, raised.GetBudgetSpent())
	require.Equal(t, completed, s.awaitBatch(id).GetState())
}
