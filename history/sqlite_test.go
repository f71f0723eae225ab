package history_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
)

// fileBytes returns the bytes of the database and its WAL. Another process reads them, since closing a file here
// would release this process's locks on it.
func (f fixture) fileBytes() []byte {
	data, err := exec.Command(testkit.Need(f.t, "cat"), f.path(), f.path()+"-wal").Output()
	require.NoError(f.t, err)
	return data
}

func TestFilesArePrivate(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	db := openFixture(t, "sqlite:"+filepath.Join(folder, "odd ?#%20 name.db"))
	db.save(newRun(1))
	require.NoError(t, db.Backup(ctx, filepath.Join(folder, "copy")))
	files, err := os.ReadDir(folder)
	require.NoError(t, err)
	assert.Len(t, files, 5)
	for _, file := range files {
		info, err := file.Info()
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode(), file.Name())
	}
}

// Saves and deletions in random order make SQLite move rows between pages, which can leave copies behind.
func TestDeletedContentLeavesTheFiles(t *testing.T) {
	t.Parallel()
	// The history is opened through a link, as after a move to a larger disk. Its WAL is then beside the target.
	target := filepath.Join(t.TempDir(), "target.db")
	require.NoError(t, os.WriteFile(target, nil, 0o600))
	link := filepath.Join(t.TempDir(), "link.db")
	require.NoError(t, os.Symlink(target, link))
	db := fixture{DB: historytest.Open(t, "sqlite:"+link), t: t, url: "sqlite:" + target}
	r := rand.New(rand.NewPCG(1, 2))
	mark := func(n int) string { return fmt.Sprintf("<secret%d>", n) }
	const rounds, perRound = 5, 800
	var stored []int
	for round := range rounds {
		var runs []history.WholeRun
		for _, n := range r.Perm(perRound) {
			n = n*rounds + round
			run := newRun(n)
			run.User, run.Labels = mark(n), map[string]string{"k": mark(n)}
			run.Entries = logOf(strings.Repeat(mark(n), 1+r.IntN(pick(r, 5, 50, 1000))), mark(n), delta(mark(n)))
			run.Chunks = chunksOf(history.Chunk{Name: "c", Data: []byte(mark(n))})
			runs = append(runs, run)
			stored = append(stored, n)
		}
		db.save(runs...)

		r.Shuffle(len(stored), func(i, j int) { stored[i], stored[j] = stored[j], stored[i] })
		var deletions []history.Deletion
		for _, n := range stored[len(stored)/2:] {
			deletion := history.Deletion{Scope: history.ScopeUser, Tenant: "acme", Name: mark(n), Version: 10}
			deletions = append(deletions, deletion)
		}
		stored = stored[:len(stored)/2]
		require.NoError(t, db.Delete(ctx, deletions))
		require.NoError(t, db.Tidy(ctx))

		found := map[int]bool{}
		for _, match := range regexp.MustCompile(`<secret(\d+)>`).FindAllSubmatch(db.fileBytes(), -1) {
			n, _ := strconv.Atoi(string(match[1]))
			found[n] = true
		}
		for _, n := range stored {
			require.True(t, found[n], "the search misses what is stored")
			delete(found, n)
		}
		assert.Empty(t, found, "round %d", round)
	}
	var verdict string
	require.NoError(t, connect(t, db.url).QueryRow("PRAGMA integrity_check").Scan(&verdict))
	assert.Equal(t, "ok", verdict)
	assert.Len(t, db.summaries(db.allRuns()...), len(stored))
}

func TestTidyGivesSpaceBackOnceNoReaderIsInTheWay(t *testing.T) {
	t.Parallel()
	db := openWithLimits(t, historytest.SQLite(t), history.Limits{Lock: 100 * time.Millisecond})
	run := newRun(1)
	run.Exchange = noise(10 << 20)
	db.save(run)
	analyst := connect(t, db.url)
	execute(t, analyst, "BEGIN; SELECT count(*) FROM runnel_runs")
	require.NoError(t, db.ExpireRuns(ctx, noon))
	assertProblem(t, db.Tidy(ctx), "locked", "keeps deleted content")

	execute(t, analyst, "COMMIT")
	require.NoError(t, db.Tidy(ctx))
	assert.Less(t, len(db.fileBytes()), 512<<10)
}

func TestBackup(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		path := filepath.Join(t.TempDir(), "copy.db")
		if !db.isSQLite() {
			assert.ErrorContains(t, db.Backup(ctx, path), "pg_dump")
			return
		}
		db.save(newRun(1))
		finish := db.stall(newRun(2))
		require.NoError(t, db.Backup(ctx, path))
		require.NoError(t, finish())
		assert.ErrorContains(t, db.Backup(ctx, db.path()), "exists")

		restored := openFixture(t, "sqlite:"+path)
		assert.Equal(t, []string{runID(1)}, restored.allRuns())
		assert.Equal(t, 1, restored.count("pragma_journal_mode WHERE journal_mode = 'wal'"))
		assert.Equal(t, 1, restored.count("pragma_auto_vacuum WHERE auto_vacuum = 2"))
	})
}

// A spare copy of a row would outlive the row's deletion from the restored history.
func TestBackupHasNoSpareCopies(t *testing.T) {
	t.Parallel()
	db := openFixture(t, historytest.SQLite(t))
	r := rand.New(rand.NewPCG(1, 2))
	runs := make([]history.WholeRun, 1000)
	for n := range runs {
		runs[n] = newRun(n)
		runs[n].User = fmt.Sprintf("<user>%s%d", strings.Repeat("x", r.IntN(50)), n)
	}
	db.save(runs...)
	path := filepath.Join(t.TempDir(), "copy.db")
	require.NoError(t, db.Backup(ctx, path))
	const copiesInUse = 2 // the row and its index
	assert.Equal(t, copiesInUse*len(runs), bytes.Count(readFile(t, path), []byte("<user>")))
}

func TestADamagedHistoryIsNotBackedUp(t *testing.T) {
	t.Parallel()
	db := openFixture(t, historytest.SQLite(t))
	run := newRun(1)
	run.User = "alice"
	db.save(run)
	// The index is well formed, but one of its keys is not the table's.
	const indexPage = `pgno = (SELECT rootpage FROM sqlite_schema WHERE name = 'runnel_runs_by_user')`
	other := connect(t, db.url)
	var page []byte
	require.NoError(t, other.QueryRow(`SELECT data FROM sqlite_dbpage WHERE `+indexPage).Scan(&page))
	page = bytes.Replace(page, []byte("alice"), []byte("alicf"), 1)
	_, err := other.Exec(`UPDATE sqlite_dbpage SET data = ? WHERE `+indexPage, page)
	require.NoError(t, err)

	path := filepath.Join(t.TempDir(), "copy.db")
	assertProblem(t, db.Backup(ctx, path), "damaged", "runnel_runs_by_user")
	assert.NoFileExists(t, path)
}

func TestABackupOfAnotherReleasesHistoryLeavesItAsItIs(t *testing.T) {
	t.Parallel()
	db := openFixture(t, historytest.SQLite(t))
	execute(t, connect(t, db.url), `DELETE FROM runnel_migrations WHERE version_id > 1;
		DROP TABLE runnel_usage; DROP TABLE runnel_usage_revisions`)

	source, err := history.Open(ctx, history.Options{URL: db.url, AsItIs: true})
	require.NoError(t, err)
	require.NoError(t, source.Backup(ctx, filepath.Join(t.TempDir(), "copy.db")))
	require.NoError(t, source.Close())
	assert.Zero(t, db.count("sqlite_schema WHERE name = 'runnel_usage'"))
}

func TestABackupKeepsTheWALOfAKilledProcess(t *testing.T) {
	t.Parallel()
	db := openFixture(t, historytest.SQLite(t))
	db.save(newRun(1))
	folder := t.TempDir()
	require.NoError(t, exec.Command(testkit.Need(t, "cp"), db.path(), db.path()+"-wal", folder).Run())
	killed := filepath.Join(folder, filepath.Base(db.path()))
	wal := readFile(t, killed+"-wal")

	source, err := history.Open(ctx, history.Options{URL: "sqlite:" + killed, AsItIs: true})
	require.NoError(t, err)
	_, _, err = source.Identity(ctx)
	require.NoError(t, err)
	backup := filepath.Join(t.TempDir(), "copy.db")
	require.NoError(t, source.Backup(ctx, backup))
	require.NoError(t, source.Close())

	assert.True(t, bytes.Equal(wal, readFile(t, killed+"-wal")), "the WAL has changed")
	assert.Equal(t, []string{runID(1)}, openFixture(t, "sqlite:"+backup).allRuns())
}
