package backup

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store/localredis"
	"github.com/runnel-dev/runnel/internal/testkit"
)

var quiet = slog.New(slog.DiscardHandler)

func write(t *testing.T, path, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

// contents returns the files under a folder, other than locks, by their paths in it.
func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() == holdName || entry.Name() == "lock" {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(content)
		return err
	}))
	return files
}

// archiveOf returns a backup that holds the named files, each with its name as its content.
func archiveOf(t *testing.T, change func(*Manifest), names ...string) []byte {
	var file bytes.Buffer
	archive := newArchiveWriter(&file, "test")
	for _, name := range names {
		require.NoError(t, archive.add(name, func(w io.Writer) error {
			_, err := io.WriteString(w, name)
			return err
		}))
	}
	if change != nil {
		change(&archive.manifest)
	}
	_, err := archive.close()
	require.NoError(t, err)
	return file.Bytes()
}

var (
	newFiles = map[string]string{
		localredis.SnapshotPath: localredis.SnapshotPath, HistoryName: HistoryName, "sign-ins/a": "sign-ins/a",
	}
	oldFiles = map[string]string{"redis/appendonlydir/base": "old", HistoryName: "old", HistoryName + "-wal": "old"}
)

func sound(t *testing.T) []byte {
	return archiveOf(t, nil, localredis.SnapshotPath, HistoryName, "sign-ins/a")
}

func folderWith(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		write(t, filepath.Join(dir, name), content)
	}
	return dir
}

func restore(t *testing.T, archive []byte, opts RestoreOptions) (Restored, error) {
	file := filepath.Join(t.TempDir(), "backup")
	write(t, file, string(archive))
	opts.Logger = quiet
	if opts.Prepare == nil {
		opts.Prepare = func(context.Context, string) error { return nil }
	}
	return Restore(t.Context(), file, opts)
}

func TestABadArchiveChangesNothing(t *testing.T) {
	t.Parallel()
	whole := sound(t)
	var foreign bytes.Buffer
	require.NoError(t, zip.NewWriter(&foreign).Close())
	entries, err := zip.NewReader(bytes.NewReader(whole), int64(len(whole)))
	require.NoError(t, err)
	offset, err := entries.File[1].DataOffset()
	require.NoError(t, err)
	damaged := bytes.Clone(whole)
	damaged[offset+8] ^= 1
	with := func(name string) []byte { return archiveOf(t, nil, localredis.SnapshotPath, name) }

	for name, bad := range map[string]struct {
		archive []byte
		message string
	}{
		"empty":       {nil, "cut short"},
		"truncated":   {whole[:len(whole)-30], "cut short"},
		"foreign":     {foreign.Bytes(), "is not a Runnel backup"},
		"damaged":     {damaged, "is damaged: history.db"},
		"newer":       {archiveOf(t, func(m *Manifest) { m.Format++ }, "other"), "upgrade Runnel"},
		"no snapshot": {archiveOf(t, nil, HistoryName), "does not hold the files"},
		"incomplete": {
			archiveOf(t, func(m *Manifest) { m.Files = append(m.Files, HistoryName) }, localredis.SnapshotPath),
			"does not hold the files",
		},
		"parent":   {with("../escaped"), "no part of a backup"},
		"absolute": {with(filepath.Join(t.TempDir(), "escaped")), "no part of a backup"},
		"inner":    {with("sign-ins/../../escaped"), "no part of a backup"},
	} {
		parent := t.TempDir()
		_, err := restore(t, bad.archive, RestoreOptions{DataDir: filepath.Join(parent, "data")})
		require.ErrorContains(t, err, bad.message, name)
		left, err := os.ReadDir(parent)
		require.NoError(t, err)
		require.Empty(t, left, name)
	}
}

func TestARestoreKeepsWhatItReplaces(t *testing.T) {
	t.Parallel()
	dir := folderWith(t, oldFiles)
	_, err := restore(t, sound(t), RestoreOptions{DataDir: dir})
	require.ErrorContains(t, err, "--replace")
	refuse := func(context.Context, string) error { return errors.New("newer") }
	_, err = restore(t, sound(t), RestoreOptions{DataDir: dir, Replace: true, Prepare: refuse})
	require.ErrorContains(t, err, "nothing was restored: newer")
	require.Equal(t, oldFiles, contents(t, dir))

	write(t, filepath.Join(dir, "sign-ins/b"), "refreshed")
	restored, err := restore(t, sound(t), RestoreOptions{DataDir: dir, Replace: true})
	require.NoError(t, err)
	require.True(t, restored.KeptSignIns)
	require.Equal(t, oldFiles, contents(t, restored.Replaced))
	require.NoError(t, os.RemoveAll(restored.Replaced))
	require.Equal(t, map[string]string{
		localredis.SnapshotPath: localredis.SnapshotPath, HistoryName: HistoryName, "sign-ins/b": "refreshed",
	}, contents(t, dir))
}

func TestARestoreKilledAfterAnyRenameLeavesTheOldOrTheNew(t *testing.T) {
	t.Parallel()
	const old = committedName + "/" + oldName
	renames := [][2]string{
		{stagedName, committedName},
		{"redis", old + "/redis"},
		{"history.db", old + "/history.db"},
		{"history.db-wal", old + "/history.db-wal"},
		{old, "replaced-earlier"},
		{committedName + "/redis", "redis"},
		{committedName + "/history.db", "history.db"},
		{committedName + "/sign-ins", "sign-ins"},
	}
	for done := range len(renames) + 1 {
		dir := folderWith(t, oldFiles)
		require.NoError(t, os.Rename(folderWith(t, newFiles), filepath.Join(dir, stagedName)))
		require.NoError(t, os.Mkdir(filepath.Join(dir, stagedName, oldName), 0o700))
		for _, rename := range renames[:done] {
			require.NoError(t, os.Rename(filepath.Join(dir, rename[0]), filepath.Join(dir, rename[1])))
		}

		release, err := Hold(t.Context(), dir, quiet)
		require.NoError(t, err)
		release()
		if done == 0 {
			require.Equal(t, oldFiles, contents(t, dir))
			continue
		}
		replaced, _ := filepath.Glob(filepath.Join(dir, "replaced-*"))
		require.Len(t, replaced, 1, done)
		require.Equal(t, oldFiles, contents(t, replaced[0]), done)
		require.NoError(t, os.RemoveAll(replaced[0]))
		require.Equal(t, newFiles, contents(t, dir), done)
		require.NoDirExists(t, filepath.Join(dir, committedName))
	}
}

func TestABackupIsWholeOrAbsentAndCopiesRedisFirst(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "redis-server")
	dir := folderWith(t, map[string]string{"sign-ins/a": "sealed", "sign-ins/.draft": "half"})
	out := folderWith(t, map[string]string{".runnel-backup-killed/" + draftName: "half"})
	file := filepath.Join(out, "backup")
	opts := CreateOptions{DataDir: dir, Logger: quiet}
	_, err := Create(t.Context(), file, opts)
	require.ErrorContains(t, err, "holds no store")

	server, err := localredis.Start(t.Context(), dir, localredis.Options{})
	require.NoError(t, err)
	defer server.Close()
	client := server.Client()
	defer client.Close()
	opts.CopyHistory = func(context.Context, *redis.Client, string) error { return errors.New("the disk is full") }
	_, err = Create(t.Context(), file, opts)
	require.ErrorContains(t, err, "the disk is full")
	require.Empty(t, contents(t, out))

	// A run that leaves Redis just after history has been copied is in no copy but Redis's.
	run := rand.Text()[:20]
	require.NoError(t, client.Set(t.Context(), run, "", 0).Err())
	opts.CopyHistory = func(ctx context.Context, _ *redis.Client, path string) error {
		write(t, path, "history")
		return client.Del(ctx, run).Err()
	}
	manifest, err := Create(t.Context(), file, opts)
	require.NoError(t, err)
	require.Equal(t, []string{localredis.SnapshotPath, HistoryName, "sign-ins/a"}, manifest.Files)
	info, err := os.Stat(file)
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o600), info.Mode())
	_, err = Create(t.Context(), file, opts)
	require.ErrorContains(t, err, "--replace")

	archive := []byte(contents(t, out)["backup"])
	_, err = restore(t, archive, RestoreOptions{DataDir: dir, Replace: true})
	require.ErrorContains(t, err, "stop it before you restore")
	elsewhere := t.TempDir()
	_, err = restore(t, archive, RestoreOptions{DataDir: elsewhere})
	require.NoError(t, err)
	require.Contains(t, contents(t, elsewhere)[localredis.SnapshotPath], run)
}
