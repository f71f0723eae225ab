package localredis

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHalfAScriptIsNeverApplied(t *testing.T) {
	t.Parallel()
	const script = `redis.call('SET', KEYS[1], 1) return redis.call('SET', KEYS[2], 1)`
	dir := t.TempDir()
	server, client := start(t, dir, Options{})
	require.NoError(t, client.Eval(t.Context(), script, []string{"torn-1", "torn-2"}).Err())
	require.NoError(t, server.Close())
	path := filepath.Join(dir, "redis", "appendonlydir", "appendonly.aof.1.incr.aof")
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.NoError(t, os.Truncate(path, info.Size()-20)) // within the second SET

	server, client = start(t, dir, Options{})
	require.NoError(t, client.Eval(t.Context(), script, []string{"kept-1", "kept-2"}).Err())
	require.NoError(t, server.Close())

	_, client = start(t, dir, Options{})
	require.ElementsMatch(t, []string{"kept-1", "kept-2"}, client.Keys(t.Context(), "*").Val())
}

func TestAWriteTornAnywhereIsDroppedWhole(t *testing.T) {
	t.Parallel()
	const (
		multi, exec = "*1\r\n$5\r\nMULTI\r\n", "*1\r\n$4\r\nEXEC\r\n"
		set         = "*3\r\n$3\r\nSET\r\n$4\r\nEXEC\r\n$15\r\n " + exec + "\r\n" // data can look like a command
		manifest    = "file base seq 2 type b\nfile older seq 2 type i\nfile last seq 3 type i\n"
	)
	dir := t.TempDir()
	files := filepath.Join(dir, "appendonlydir")
	require.NoError(t, os.Mkdir(files, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(files, "appendonly.aof.manifest"), []byte(manifest), 0o600))
	leftOf := func(content string) string {
		require.NoError(t, os.WriteFile(filepath.Join(files, "last"), []byte(content), 0o600))
		require.NoError(t, DropTornWrite(dir))
		left, err := os.ReadFile(filepath.Join(files, "last"))
		require.NoError(t, err)
		return string(left)
	}

	whole := ""
	for _, write := range []string{set, multi + set + set + exec, set} {
		for cut := range len(write) {
			require.Equal(t, whole, leftOf(whole+write[:cut]))
		}
		whole += write
	}
	require.Equal(t, whole, leftOf(whole+multi+set))
	cut, err := os.ReadFile(filepath.Join(files, "last-torn-write"))
	require.NoError(t, err)
	require.Equal(t, multi+set, string(cut))

	// The second is torn, but its data cannot be told from a transaction after a damaged length.
	for _, kept := range []string{whole, "*1\r\n$99\r\nquoted\r\n" + exec, multi + "damage\r\n" + whole, "*x\r\n" + whole, "*2\r\n$3\r\nDEL\r\n$900\r\nkey\r\n" + whole} {
		require.Equal(t, kept, leftOf(kept))
	}
}
