package history_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
)

// assertProblem checks that an error names its cause and remedy, and shows nothing that it must not.
func assertProblem(t *testing.T, err error, cause, remedy string) {
	t.Helper()
	t.Log(err)
	require.ErrorIs(t, err, history.ErrUnavailable)
	problem, _ := errors.AsType[*history.Problem](err)
	assert.Contains(t, problem.Cause, cause)
	assert.NotRegexp(t, `/|127\.0`, problem.Cause)
	assert.ErrorContains(t, err, remedy)
	assert.NotContains(t, err.Error(), historytest.Password)
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, context.Canceled)
}

func openError(url string) error {
	db, err := history.Open(ctx, history.Options{URL: url})
	if err == nil {
		_ = db.Close()
	}
	return err
}

func TestManyOpenAtOnce(t *testing.T) {
	t.Parallel()
	for name, newURL := range kinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := newURL(t)
			var group sync.WaitGroup
			for range 6 {
				group.Go(func() { assert.NoError(t, openError(url)) })
			}
			group.Wait()
			assert.Equal(t, 1, openFixture(t, url).count("runnel_identity"))
		})
	}
}

func TestIdentity(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		id, paired, err := db.Identity(ctx)
		require.NoError(t, err)
		assert.False(t, paired)
		require.NoError(t, db.MarkPaired(ctx))

		again, paired, err := historytest.Open(t, db.url).Identity(ctx)
		require.NoError(t, err)
		assert.Equal(t, id, again)
		assert.True(t, paired)
		other, _, err := historytest.Open(t, historytest.SQLite(t)).Identity(ctx)
		require.NoError(t, err)
		assert.NotEqual(t, id, other)
	})
}

func TestBadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{
		"", "history.db", "sqlite:", "sqlite::memory:", "sqlite://history.db", "mysql://u:secret@127.0.0.1/db",
		"postgres://u:secret@127.0.0.1:port/db", "postgres://u:1/secret@127.0.0.1/db",
		"postgres://u:a@secret@127.0.0.1/db",
		"postgres://u:secret%zz@127.0.0.1/db", "postgres://u:secret@127.0.0.1/db?sslmode=perhaps",
	} {
		err := openError(url)
		require.ErrorContains(t, err, "the history's URL", url)
		assert.NotContains(t, err.Error(), "secret")
		assert.False(t, history.NotReady(err))
	}
}

func TestCancelledCallGetsItsContextsError(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		ended, cancel := context.WithCancel(ctx)
		run := newRun(1)
		run.Chunks = func(func(history.Chunk, error) bool) { cancel() }
		assert.Equal(t, context.Canceled, db.SaveRuns(ended, []history.WholeRun{run}))
		_, err := db.ReadLog(ended, "", run.ID, 0)
		assert.Equal(t, context.Canceled, err)

		db.save(newRun(2))
		assert.Equal(t, []string{runID(2)}, db.allRuns())
	})
}

func TestNewerSchemaIsRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		execute(t, connect(t, db.url), "INSERT INTO runnel_migrations (version_id, is_applied) VALUES (999, TRUE)")
		err := openError(db.url)
		assertProblem(t, err, "newer Runnel", "run that release")
		assert.False(t, history.NotReady(err))
	})
}

func TestLockedDatabase(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		hurried := openWithLimits(t, db.url, history.Limits{Lock: 500 * time.Millisecond})
		finish := db.stall(newRun(1))
		err := hurried.SaveRuns(ctx, []history.WholeRun{newRun(2)})
		assertProblem(t, err, "locked", "open transaction")
		assert.True(t, history.NotReady(err))

		require.NoError(t, finish())
		hurried.save(newRun(2))
		assert.Len(t, db.allRuns(), 2)
	})
}

func TestDamagedValue(t *testing.T) {
	onBoth(t, func(t *testing.T, db fixture) {
		run := newRun(1)
		run.Entries = logOf("in", "out", make([]byte, 10<<10))
		db.save(run)
		execute(t, connect(t, db.url), "UPDATE runnel_run_records SET first_segment = substr(first_segment, 1, 12)")
		_, err := db.ReadLog(ctx, "", run.ID, 0)
		assertProblem(t, err, "damaged", "backup")
		assert.Len(t, db.summaries(run.ID), 1)
	})
}

func TestWrongFileIsLeftAlone(t *testing.T) {
	t.Parallel()
	for cause, write := range map[string]func(url, path string){
		"not a SQLite database": func(_, path string) {
			require.NoError(t, os.WriteFile(path, bytes.Repeat([]byte("notes\n"), 1000), 0o600))
		},
		"another program's": func(url, _ string) { execute(t, connect(t, url), "CREATE TABLE recipes (name TEXT)") },
		"damaged": func(url, path string) {
			require.NoError(t, openError(url))
			require.NoError(t, os.Truncate(path, 3*4096))
		},
	} {
		url := historytest.SQLite(t)
		path := strings.TrimPrefix(url, "sqlite:")
		write(url, path)
		before := readFile(t, path)
		err := openError(url)
		assertProblem(t, err, cause, path)
		assert.False(t, history.NotReady(err))
		assert.True(t, bytes.Equal(before, readFile(t, path)), "the file has changed")
	}
	assertProblem(t, openError("sqlite:"+t.TempDir()+"/no/folder.db"), "cannot be opened", "folder exists")
	assertProblem(t, openError("sqlite:"+t.TempDir()), "cannot be opened", "folder exists")
}

func readFile(t testing.TB, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// assertSurvivesFullDisk saves runs until there is no room, and checks that nothing is lost and that it recovers.
func assertSurvivesFullDisk(t *testing.T, db fixture, makeRoom func()) {
	var err error
	saved := -1
	for err == nil {
		saved++
		require.Less(t, saved, 1000, "the disk never filled")
		run := newRun(saved)
		run.Exchange = noise(200 << 10)
		err = db.SaveRuns(ctx, []history.WholeRun{run})
	}
	assertProblem(t, err, "disk is full", "free some space")
	assert.Len(t, db.summaries(db.allRuns()...), saved)
	makeRoom()
	db.save(newRun(saved))
	require.NoError(t, db.Tidy(ctx))
	assert.Len(t, db.allRuns(), saved+1)
}

func TestSQLiteAtItsSizeLimit(t *testing.T) {
	t.Parallel()
	db := openFixture(t, historytest.SQLite(t))
	require.NoError(t, db.ExecOnWriter("PRAGMA max_page_count = 300"))
	assertSurvivesFullDisk(t, db, func() { require.NoError(t, db.ExecOnWriter("PRAGMA max_page_count = 3000")) })
}

// RUNNEL_SMALL_DISK names a file system of about 32 MB that anyone may write to, such as a tmpfs.
func TestFullDisk(t *testing.T) {
	disk := os.Getenv("RUNNEL_SMALL_DISK")
	if disk == "" {
		t.Skip("RUNNEL_SMALL_DISK is not set")
	}
	t.Setenv("TMPDIR", disk)
	for name, newURL := range map[string]func(*testing.T) string{
		"sqlite":   func(t *testing.T) string { return historytest.SQLite(t) },
		"postgres": func(t *testing.T) string { return onTablespace(t, disk) },
	} {
		t.Run(name, func(t *testing.T) {
			db := openFixture(t, newURL(t))
			ballast := filepath.Join(disk, "ballast")
			require.NoError(t, os.WriteFile(ballast, make([]byte, 12<<20), 0o600))
			assertSurvivesFullDisk(t, db, func() { require.NoError(t, os.Remove(ballast)) })
			if db.isSQLite() {
				assert.ErrorContains(t, db.Backup(ctx, filepath.Join(disk, "copy.db")), "the backup's disk has no room")
			}
		})
	}
}

// onTablespace returns the URL of a Postgres database whose tables are in a folder. The server's WAL is elsewhere.
func onTablespace(t *testing.T, folder string) string {
	t.Setenv("TMPDIR", "")
	folder = filepath.Join(folder, "tables")
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	url := historytest.StartPostgres(t).URL()
	pool := connect(t, url)
	execute(t, pool, fmt.Sprintf("COPY (SELECT WHERE FALSE) TO PROGRAM 'mkdir %s'", folder)) // as the server's user
	execute(t, pool, fmt.Sprintf("CREATE TABLESPACE small LOCATION '%s'", folder))
	return url + "&default_tablespace=small"
}

func TestPostgresThatIsSetUpWrongly(t *testing.T) {
	t.Parallel()
	url := historytest.PostgresURL(t)
	user := fmt.Sprint("guest", time.Now().UnixNano())
	execute(t, connect(t, url), fmt.Sprintf("CREATE USER %s PASSWORD '%s'", user, historytest.Password))
	for _, wrong := range []struct{ url, cause, remedy string }{
		{strings.Replace(url, "@", "x@", 1), "user name or password", "correct them"},
		{strings.Replace(url, "?", "x?", 1), "does not exist", "CREATE DATABASE"},
		{strings.Replace(url, "runnel:", user+":", 1), "lacks a privilege", "grant it CREATE"},
		{newDatabase(t, "latin", "ENCODING 'LATIN1'"), "Unicode", "ENCODING 'UTF8'"},
	} {
		err := openError(wrong.url)
		assertProblem(t, err, wrong.cause, wrong.remedy)
		assert.False(t, history.NotReady(err))
	}
}

func TestPostgresGoesAwayAndComesBack(t *testing.T) {
	t.Parallel()
	server := historytest.StartPostgres(t)
	db := openFixture(t, server.URL())
	db.save(newRun(1))
	recovered := func() bool {
		_, err := db.ReadLog(ctx, "", runID(1), 0)
		return err == nil && db.SaveRuns(ctx, []history.WholeRun{newRun(2)}) == nil
	}

	finish := db.stall(newRun(3))
	server.Kill()
	assertProblem(t, finish(), "cannot be reached", "Postgres is running")
	_, err := db.ReadLog(ctx, "", runID(1), 0)
	assertProblem(t, err, "cannot be reached", "Postgres is running")
	assert.True(t, history.NotReady(openError(server.URL())))
	server.Restart()
	testkit.Eventually(t, "the history works again", recovered)
	assert.Equal(t, []string{runID(2), runID(1)}, db.allRuns())

	limits := history.Limits{Read: 2 * time.Second, Write: 2 * time.Second}
	db = openWithLimits(t, server.URL(), limits)
	finish = db.stall(newRun(3))
	server.Pause()
	var group sync.WaitGroup
	errs := make([]error, 3)
	group.Go(func() { errs[0] = finish() })
	group.Go(func() { _, errs[1] = db.ReadLog(ctx, "", runID(1), 0) })
	group.Go(func() { _, errs[2] = history.OpenWithLimits(ctx, server.URL(), limits) })
	group.Wait()
	for _, err := range errs {
		assertProblem(t, err, "does not answer", "frozen")
		assert.True(t, history.NotReady(err))
	}
	server.Resume()
	testkit.Eventually(t, "the history works again", recovered)
}
