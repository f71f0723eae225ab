package history_test

import (
	"archive/zip"
	"database/sql"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

func TestAStoreOfTheFirstReleaseMovesToHistoryAlsoWhenKilled(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "redis-server")
	w := newWorld(t)
	w.release()
	var project *e2etest.Project
	var r *recording
	// On a busy machine a kill can come too late. Then this starts over with a new copy.
	testkit.Eventually(t, "three kills in a row come in the middle of the move", func() bool {
		project, r = openRecording(t, w.config()+"store: {move_after: 0s, lease: 1s}")
		for range 3 {
			if !killWhileMoving(t, project, r) {
				return false
			}
		}
		return true
	})

	c := &caller{Clients: project.Serve().Dial(), t: t}
	requireAllMoves(t, c, w, r, dialPrivateRedis(t, project))
}

func TestAFleetOfTheFirstReleaseMovesToPostgres(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.release()
	project, r := openRecording(t, w.config()+"store: {move_after: 0s, lease: 1s}")
	fleet := redistest.Start(t, "--dir", filepath.Dir(redisLock(project)))
	server := project.Serve("--redis", fleet.URL(), "--history", historytest.PostgresURL(t))
	requireAllMoves(t, &caller{Clients: server.Dial(), t: t}, w, r, fleet.Client())
}

// requireAllMoves requires that what the release had ended moves unchanged, and that the rest does once it has ended.
func requireAllMoves(t *testing.T, c *caller, w *world, r *recording, client *redis.Client) {
	requireSameAnswers(t, r.Answers, r.ask(c))
	awaitNoKeys(t, client, r.Ended.ids()...)
	requireSameAnswers(t, r.Answers, r.ask(c))
	require.Zero(t, w.writes.Load())

	finishRecordedWork(t, c, w, r)

	everything := slices.Concat(c.runIDs(&filter{}), c.sessionIDs(), c.batchIDs())
	awaitNoKeys(t, client, everything...)
	kinds := []string{
		"run:*", "log:*", "data:*", "index:*", "requests", "session*", "activity:*", "pin*", "batch*", "items:*",
	}
	for _, kind := range kinds {
		keys, err := client.Keys(t.Context(), "*}:"+kind).Result()
		require.NoError(t, err)
		require.Empty(t, keys)
	}
	require.Equal(t, everything, slices.Concat(c.runIDs(&filter{}), c.sessionIDs(), c.batchIDs()))
	deleteRecordedWork(t, c, r)
}

func TestAStoreOfTheFirstReleaseOpensWholeBeforeAnythingMoves(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "redis-server")
	w := newWorld(t)
	w.release()
	project, r := openRecording(t, w.config()+"store: {move_after: 876000h, lease: 1s}")
	c := &caller{Clients: project.Serve().Dial(), t: t}
	requireSameAnswers(t, r.Answers, r.ask(c))
	finishRecordedWork(t, c, w, r)
	require.NotEmpty(t, keysOf(t, dialPrivateRedis(t, project), r.Keyed))
	deleteRecordedWork(t, c, r)
}

// finishRecordedWork goes on with everything that the release left open.
func finishRecordedWork(t *testing.T, c *caller, w *world, r *recording) {
	require.Equal(t, completed, c.awaitBatch(r.CutBatch).GetState())
	require.Equal(t, []string{"re: ONE", "re: HOLD TWO", "re: THREE", "re: HOLD FOUR"}, c.outputs(r.CutBatch))
	require.Subset(t, c.outputs(r.PausedBatch), []string{"re: ROW", ""}, "it was half done")
	require.NoError(t, errorOf(c.setBatchBudget(r.PausedBatch, 0)))
	require.Equal(t, completed, c.awaitBatch(r.PausedBatch).GetState())
	require.Equal(t, slices.Repeat([]string{"re: ROW"}, 30), c.outputs(r.PausedBatch))

	messages, err := c.listMessages("chat")
	require.NoError(t, err)
	require.EqualValues(t, len(picture), messages[0].GetAttachments()[0].GetSizeBytes())
	require.Len(t, c.await(succeeded, messages[0].GetRunId()).GetAttachments(), len(messages[0].GetAttachments()))
	attached, err := c.readAttachment(messages[0].GetRunId(), 0)
	require.NoError(t, err)
	require.Equal(t, picture, attached)
	require.Equal(t, []string{r.Waiting}, c.runIDs(&filter{AwaitingAnswer: true, SessionId: "busy"}))

	useRecordedSessions(t, c, w, r)
	require.NoError(t, errorOf(c.approve(r.Waiting)))
	c.await(succeeded, r.Queued)
	require.Equal(t, []string{"hello", "re: HELLO", "call pay {}", "", "written", "called pay", "bye"}, w.lastTexts())

	c.run(succeeded, turn("chat", "more"))
	require.Equal(t, slices.Concat(r.Conversation, []string{"re: THANKS", "more"}), withoutReadNotes(w.lastTexts()))
	require.Equal(t, picture, w.lastRequest().Messages[0].Media[0].Data, "the attachment")
	require.Equal(t, picture, w.lastRequest().Messages[8].Media[0].Data, "the tool's picture")

	w.isMended.Store(true)
	requireReason(t, "ALREADY_RETRIED", errorOf(c.retry(r.Replaced)))
	next, err := c.retry(r.Failed)
	require.NoError(t, err)
	c.await(succeeded, next.GetId())
	require.NoError(t, errorOf(c.retryBatch(r.EndedBatch)))
	require.EqualValues(t, 3, c.awaitBatch(r.EndedBatch).GetSucceededCount())
	require.EqualValues(t, 1, w.writes.Load(), "only the approved call is sent")
}

// withoutReadNotes removes the note on how to read the rest of a result, which the release did not send.
func withoutReadNotes(texts []string) []string {
	for i, text := range texts {
		texts[i], _, _ = strings.Cut(text, "\n[To read or search all of it")
	}
	return texts
}

// useRecordedSessions lists, shows and forks the release's sessions, and leaves them as they were.
func useRecordedSessions(t *testing.T, c *caller, w *world, r *recording) {
	require.Equal(t, []string{"busy", "chat"}, c.found(&sessionFilter{Order: byActivity}))
	require.Equal(t, "read this", c.session("chat").GetTitle())
	require.Equal(t, []string{"hello", "re: HELLO", "call pay {}", "", "bye"}, c.messageTexts("busy"))

	c.fork("chat", "", "branch")
	c.run(succeeded, turn("branch", "aside"))
	require.Equal(t, slices.Concat(r.Conversation, []string{"re: THANKS", "aside"}), withoutReadNotes(w.lastTexts()))
	require.NoError(t, c.deleteSession("branch"))
}

// deleteRecordedWork finds and deletes the release's work by means that the release did not have.
func deleteRecordedWork(t *testing.T, c *caller, r *recording) {
	gone := c.withItems(r.EndedBatch)
	require.Len(t, gone.Runs, 5, "three items and two retries")
	gone.Runs = append(gone.Runs, c.runIDs(&filter{SessionId: "chat"})...)
	require.Equal(t, []string{r.Keyed}, c.runIDs(&filter{Search: "CALLED WRITE"}))
	gone.Runs = append(gone.Runs, r.Keyed)
	gone.Sessions = []string{"chat"}
	before := c.runIDs(&filter{})

	require.NoError(t, c.deleteBatch(r.EndedBatch))
	require.NoError(t, c.deleteSession("chat"))
	require.NoError(t, c.erase("kim"))
	c.requireUnknown(gone)
	require.Len(t, c.runIDs(&filter{}), len(before)-len(gone.Runs))
}

// openRecording returns a project with a new copy of the recorded store.
func openRecording(t *testing.T, yaml string) (*e2etest.Project, *recording) {
	archive, err := zip.OpenReader(recordingPath)
	require.NoError(t, err)
	defer archive.Close()
	project := e2etest.New(t, yaml)
	require.NoError(t, os.CopyFS(project.Dir, archive))
	r := new(recording)
	require.NoError(t, json.Unmarshal([]byte(project.Read(recordingName)), r))
	return project, r
}

// killWhileMoving starts the service, and kills it as soon as history has more runs than before. It reports whether
// some of the recorded runs were still to be copied then.
func killWhileMoving(t *testing.T, project *e2etest.Project, r *recording) bool {
	file := config.HistoryFile(filepath.Join(project.Dir, config.DataDirName))
	db, err := sql.Open("sqlite", "file:"+file+"?mode=ro")
	require.NoError(t, err)
	defer db.Close()
	ids, err := json.Marshal(r.Ended.Runs)
	require.NoError(t, err)
	countCopied := func() (count int, err error) {
		const query = "SELECT count(*) FROM runnel_run_records WHERE id IN (SELECT value FROM json_each(?))"
		err = db.QueryRowContext(t.Context(), query, string(ids)).Scan(&count)
		return count, err
	}

	before, _ := countCopied() // at first there is no history to count in
	server := project.Start("serve", "--listen", project.FreeAddr(), "--http", project.FreeAddr())
	ticks := time.Tick(time.Millisecond) // testkit.Eventually looks too seldom to catch a move
	giveUp := time.After(testkit.Patience)
	for count := 0; count <= before; count, err = countCopied() {
		select {
		case <-ticks:
		case <-server.Exited():
			t.Fatal("the service has ended")
		case <-giveUp:
			t.Fatalf("nothing moves; the last error in counting was %v", err)
		}
	}
	server.Kill()
	copied, err := countCopied()
	require.NoError(t, err)
	t.Logf("killed with %d of %d runs in history", copied, len(r.Ended.Runs))
	return copied < len(r.Ended.Runs)
}

func dialPrivateRedis(t *testing.T, project *e2etest.Project) *redis.Client {
	folder, err := os.ReadFile(redisLock(project))
	require.NoError(t, err)
	client := redis.NewClient(&redis.Options{Network: "unix", Addr: filepath.Join(string(folder), "redis.sock")})
	t.Cleanup(func() { _ = client.Close() })
	return client
}
