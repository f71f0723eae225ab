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

// build compiles runnel into a file that all test processes share, which takes no time if that file is current. It
// returns a hard link that only this process uses, so that a later build cannot swap the binary under a running
// test.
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
	cmd.Dir = testkit.Root()
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0") // Releases are built without cgo.
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	touchSources()

	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	// Each test process has a folder named after its ID. Remove the folders of those that have ended.
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err == nil && (pid == os.Getpid() || syscall.Kill(pid, 0) != nil) {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
	own := filepath.Join(dir, strconv.Itoa(os.Getpid()), "runnel")
	if err := os.Mkdir(filepath.Dir(own), 0o755); err != nil {
		return "", err
	}
	return own, os.Link(shared, own)
})

// touchSources calls Stat on the binary's sources. `go test` caches a result until a file that the test imported
// or looked at changes, and the test does not import these.
func touchSources() {
	for _, dir := range []string{"cmd", "internal"} {
		_ = filepath.WalkDir(filepath.Join(testkit.Root(), dir), func(path string, _ fs.DirEntry, _ error) error {
			_, _ = os.Stat(path)
			return nil
		})
	}
}
