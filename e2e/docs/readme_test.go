//go:build interop

package docs_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
)

func TestInteropReadme(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "redis-server")
	r := newReader(t)
	// npx finds the pinned servers here, and fetches nothing.
	require.NoError(t, os.Symlink(testkit.Interop(t, "node_modules"), filepath.Join(r.Dir, "node_modules")))
	r.Write(".npmrc", "offline=true\nupdate-notifier=false\n")
	const example = "examples/support-desk/runnel.yaml"
	r.Write(example, r.localize(read(t, example)))
	r.mustFollow("README.md")
}
