//go:build chaos

package chaos

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
)

// TestMutants shows that the chaos test can fail: with the same faults, each mutant must break its rule.
func TestMutants(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			f := newFleet(t, uint64(setting(t, "RUNNEL_CHAOS_SEED", "1")), m.build(t))
			f.injectFaults(500)
			verdict := f.Judge()
			t.Logf("\n%s", verdict)
			require.Positive(t, verdict.Count(m.breaks), "the judge never found that %s", m.breaks)
		})
	}
}

// build compiles the mutant. It leaves the tree as it is: an overlay gives the compiler the patched file.
func (m mutant) build(t *testing.T) (binary string) {
	dir := t.TempDir()
	patched := filepath.Join(dir, "patched")
	overlay := filepath.Join(dir, "overlay.json")
	binary = filepath.Join(dir, "runnel")
	require.NoError(t, os.WriteFile(patched, []byte(m.patchedSource(t)), 0o600))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {m.path(): patched}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, replacements, 0o600))

	build := exec.CommandContext(t.Context(),
		"go", "build", "-buildvcs=false", "-overlay", overlay, "-o", binary, "./cmd/runnel")
	build.Dir = testkit.Root()
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return binary
}
