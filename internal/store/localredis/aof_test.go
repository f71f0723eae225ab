package localredis

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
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

// The private Redis and the deployed one have a repair each, and both must follow the same rules.
func TestAWriteTornAnywhereIsDroppedWhole(t *testing.T) {
	t.Parallel()
	t.Run("DropTornWrite", func(t *testing.T) {
		t.Parallel()
		testRepair(t, DropTornWrite)
	})
	t.Run("start-redis.sh", func(t *testing.T) {
		t.Parallel()
		testkit.Need(t, "redis-check-aof")
		testkit.Need(t, "truncate")
		testRepair(t, func(dir string) error {
			script := exec.Command("sh", filepath.Join(testkit.Root(), "deploy/kubernetes/start-redis.sh"), "true")
			script.Dir = dir
			return script.Run()
		})
	})
}

func testRepair(t *testing.T, repair func(dir string) error) {
	const (
		multi    = "*1\r\n$5\r\nMULTI\r\n"
		exec     = "*1\r\n$4\r\nEXEC\r\n"
		set      = "*3\r\n$3\r\nSET\r\n$4\r\nEXEC\r\n$15\r\n " + exec + "\r\n" // data can look like a command
		binary   = "*3\r\n$3\r\nSET\r\n$0\r\n\r\n$6\r\n\x00\n\xff\u00e9~\r\n"
		quoting  = "*2\r\n$3\r\nDEL\r\n$16\r\n\r\n" + exec + "\r\n"
		manifest = "file base seq 2 type b\nfile older seq 2 type i\nfile last seq 3 type i startoffset 0\n"
	)
	dir := t.TempDir()
	files := filepath.Join(dir, "appendonlydir")
	require.NoError(t, repair(dir), "a new store")
	require.NoError(t, os.Mkdir(files, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(files, "appendonly.aof.manifest"), []byte(manifest), 0o600))
	leftOf := func(content string) string {
		require.NoError(t, os.WriteFile(filepath.Join(files, "last"), []byte(content), 0o600))
		require.NoError(t, repair(dir))
		left, err := os.ReadFile(filepath.Join(files, "last"))
		require.NoError(t, err)
		return string(left)
	}

	whole := ""
	zeros := strings.Repeat("\x00", 5000)
	for _, write := range []string{set, multi + set + binary + exec} {
		for cut := range len(write) {
			require.Equal(t, whole, leftOf(whole+write[:cut]), "%q", write[:cut])
			require.Equal(t, whole, leftOf(whole+write[:cut]+zeros), "%q and zeros", write[:cut])
		}
		whole += write
	}
	require.Equal(t, whole, leftOf(whole+multi+quoting+set))
	cut, err := os.ReadFile(filepath.Join(files, "last-torn-write"))
	require.NoError(t, err)
	require.Equal(t, multi+quoting+set, string(cut))

	for name, kept := range map[string]string{
		"no damage":                        whole,
		"a tear that looks like damage":    "*1\r\n$99\r\nquoted\r\n" + exec,
		"text in a transaction":            multi + "damage\r\n" + whole,
		"text at the end":                  whole + "damage",
		"zeros in the middle":              whole + zeros + whole,
		"a bad count":                      "*x\r\n" + whole,
		"a long length, then transactions": "*2\r\n$3\r\nDEL\r\n$900\r\nkey\r\n" + whole,
		"a long length, then one command":  "*2\r\n$3\r\nDEL\r\n$900\r\nkey\r\n" + binary,
		"a bad line end, then commands":    "*2\r\n$3\r\nDEL\r\n$3\r\nkeyX\n" + binary + binary,
		"a bad EXEC, then commands":        multi + binary + "*1\r\n$4\r\nEXEX\r\n" + binary,
		"an earlier half transaction":      multi + set + whole,
	} {
		require.Equal(t, kept, leftOf(kept), name)
	}
}
