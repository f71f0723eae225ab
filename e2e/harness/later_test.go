//go:build interop && linux

package harness_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/model/harness"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
)

// checkAsLater runs the worker's check on a script that poses as a later release of the CLI. The script runs the
// shell command change, and then the pinned CLI.
func (f *fixture) checkAsLater(change string) error {
	pinned := testkit.Interop(f, "node_modules/.bin/"+f.kind)
	later := map[string]string{"claude": "2.999.0", "codex": "0.999.0"}[f.kind]
	script := fmt.Sprintf("#!/bin/sh\n[ \"$1\" = --version ] && exec echo %s\n%s\nexec %q \"$@\"\n",
		later, change, pinned)
	path := filepath.Join(f.TempDir(), f.kind)
	require.NoError(f, os.WriteFile(path, []byte(script), 0o700))
	cfg := apptest.Config(f, f.config(obey, "", "desk: tools: []"))
	cfg.Worker.HarnessCommands[f.kind] = path
	return harness.Check(f.Context(), app.HarnessOptions(cfg))
}

func TestALaterReleaseIsTriedFirst(t *testing.T) {
	// Giving a setting another name has the same effect as a release that no longer knows it.
	drop := map[string]string{
		"claude": `set -- --dropped_setting "$@"`,
		"codex":  `[ "$1" = app-server ] && sed -i s/^sleep_tool/dropped_setting/ "$CODEX_HOME/config.toml"`,
	}
	each(t, harnesses, func(f *fixture) {
		require.NoError(f, f.checkAsLater(""))
		require.Empty(f, f.model.Requests())
		require.ErrorContains(f, f.checkAsLater(drop[f.kind]), "dropped_setting")
	})
}
