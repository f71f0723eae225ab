package e2etest

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
)

// Binary returns the path of runnel, built from this tree once for each test process.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	require.NoError(t, err)
	return path
}

// build links into one shared file, which costs nothing if that is current, and gives this
// process a name of its own for it, so that a later build cannot change a test in progress.
var build = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(testkit.Root(), ".tools", "e2e")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()

	shared := filepath.Join(dir, "runnel")
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", shared, "./cmd/runnel")
	cmd.Dir, cmd.Env = testkit.Root(), append(os.Environ(), "CGO_ENABLED=0") // as released
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	touchSources()

	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && (pid == os.Getpid() || syscall.Kill(pid, 0) != nil) {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name())) // left by a test process that has ended
		}
	}
	own := filepath.Join(dir, strconv.Itoa(os.Getpid()), "runnel")
	if err := os.Mkdir(filepath.Dir(own), 0o755); err != nil {
		return "", err
	}
	return own, os.Link(shared, own)
})

// touchSources looks at the sources that only the binary imports, so that `go test` does not
// reuse a result after they change.
func touchSources() {
	for _, dir := range []string{"cmd", "internal"} {
		_ = filepath.WalkDir(filepath.Join(testkit.Root(), dir), func(path string, _ fs.DirEntry, _ error) error {
			_, _ = os.Stat(path)
			return nil
		})
	}
}
