//go:build interop

package supportdesk_test

import (
	"bufio"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/testkit"
)

func TestInteropPythonDeskBehavesTheSame(t *testing.T) {
	t.Parallel()
	python, err := proc.Start(proc.Spec{
		Command: testkit.Interop(t, "venv/bin/python"),
		Args: []string{
			filepath.Join(testkit.Root(), "e2e/interop/support_server.py"), "0", filepath.Join(t.TempDir(), "notes.db"),
		},
		Env:   proc.Environ(nil),
		Pipes: true,
	})
	require.NoError(t, err)
	t.Cleanup(python.Stop)
	url, err := bufio.NewReader(python.Stdout).ReadString('\n')
	require.NoError(t, err, python.Stderr())
	checkTools(t, connectHTTP(t, strings.TrimSpace(url)))
}
