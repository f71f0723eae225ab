package localredis

import (
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
)

// writtenBy returns a data folder that holds one key, and whose snapshot starts as another program's would.
func writtenBy(t *testing.T, format, field, version string) string {
	dir := t.TempDir()
	server, client := start(t, dir, Options{})
	require.NoError(t, client.Set(t.Context(), "k", "v", 0).Err())
	require.NoError(t, server.Close())
	path, err := lastListed(filepath.Join(dir, "redis"), baseFile)
	require.NoError(t, err)
	empty := fmt.Sprintf("%s\xfa%c%s%c%s\xff%s", format, len(field), field, len(version), version, make([]byte, 8))
	require.NoError(t, os.WriteFile(path, []byte(empty), 0o600))
	return dir
}

func contentsOf(t *testing.T, dir string) map[string]string {
	contents := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		require.NoError(t, err)
		content, _ := os.ReadFile(path) // a folder has none
		contents[path] = fmt.Sprint(info.ModTime(), string(content))
		return nil
	}))
	return contents
}

func TestDataThatNoProgramCanReadIsExplainedAndLeftAlone(t *testing.T) {
	t.Parallel()
	for writer, header := range map[string][3]string{
		"Valkey 99.1.0": {"VALKEY999", "valkey-ver", "99.1.0"},
		"Redis 99.2.0":  {"REDIS0079", "redis-ver", "99.2.0"},
	} {
		dir := writtenBy(t, header[0], header[1], header[2])
		commands, err := lastListed(filepath.Join(dir, "redis"), incrementalFile)
		require.NoError(t, err)
		require.NoError(t, os.Truncate(commands, 30)) // not even a torn write is to be touched
		before := contentsOf(t, dir)

		_, err = Start(t.Context(), dir, Options{})
		require.ErrorContains(t, err, dir+"/redis was written by "+writer)
		require.ErrorContains(t, err, "Put "+writer+" or a newer")
		require.NotContains(t, err.Error(), "check-aof")
		require.Equal(t, before, contentsOf(t, dir))
	}
}

func TestAnotherProgramOpensDataThatItCanRead(t *testing.T) {
	t.Parallel()
	_, client := start(t, writtenBy(t, "REDIS0009", "valkey-ver", "99.1.0"), Options{})
	require.Equal(t, "v", client.Get(t.Context(), "k").Val())
}

func TestTheProgramThatWroteTheDataIsPreferred(t *testing.T) {
	installed := testkit.Need(t, "redis-server")
	folders := map[string]string{
		"Valkey 8.1.0": writtenBy(t, "REDIS0009", "valkey-ver", "8.0.1"),
		"Redis 7.2.4":  writtenBy(t, "REDIS0009", "redis-ver", "7.2.4"),
		"Redis 8.0.0":  writtenBy(t, oldestFormat, "redis-ver", "7.0.1"),
	}
	var path []string
	for _, name := range []string{"Valkey server v=8.1.0", "Redis server v=8.0.0", "Redis server v=7.2.4"} {
		bin := t.TempDir()
		script := fmt.Sprintf("#!/bin/sh\n[ \"$1\" = --version ] || exec %q \"$@\"\necho %s sha=0", installed, name)
		require.NoError(t, os.WriteFile(filepath.Join(bin, "redis-server"), []byte(script), 0o700))
		path = append(path, bin)
	}
	t.Setenv("PATH", strings.Join(path, ":"))

	for want, dir := range folders {
		chosen, err := chooseProgram(t.Context(), filepath.Join(dir, "redis"), slog.Default())
		require.NoError(t, err)
		require.Equal(t, want, chosen.release.String())
	}
}
