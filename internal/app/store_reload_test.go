package app_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestMaxMemoryFollowsAReload(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "redis-server")
	for name, opts := range map[string]app.Options{
		"private": {DataDir: t.TempDir()},
		"outside": {Redis: redistest.Start(t).URL()},
	} {
		t.Run(name, func(t *testing.T) {
			model := modeltest.Start(t, modeltest.Sequence(modeltest.Say("done")))
			yaml := "providers: {p: {type: openai-chat, base_url: " + model.URL + "}}\nagents: {a: {model: p/m}}\n"
			s := apptest.Start(t, yaml+"store: {max_memory: 1MiB}", opts)
			create := func() error {
				_, err := s.CreateRun(t.Context(), &runnelv1.CreateRunRequest{Agent: "a", Input: "hello"})
				return err
			}
			require.ErrorContains(t, create(), "raise store.max_memory")

			require.NoError(t, s.Reload(apptest.Config(t, yaml+"store: {max_memory: 64MiB}")))
			testkit.Eventually(t, "a run to be accepted", func() bool { return create() == nil })
			require.NoError(t, s.Reload(apptest.Config(t, yaml+"store: {max_memory: 1MiB}")))
			testkit.Eventually(t, "a run to be refused", func() bool { return create() != nil })
		})
	}
}

func TestAReloadNamesOnlyTheSettingsThatNeedARestart(t *testing.T) {
	t.Parallel()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = log.Close() })
	s := apptest.Start(t, "", app.Options{Redis: app.Memory, Logs: slog.NewTextHandler(log, nil)})
	for _, settings := range []string{"max_memory: 1GiB, retention: 1h", "max_memory: 3GiB, lease: 9s, prefix: p", ""} {
		require.NoError(t, s.Reload(apptest.Config(t, "store: {"+settings+"}")))
	}
	logged, err := os.ReadFile(log.Name())
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(logged), "at the next start"), "the last reload undoes the change")
	require.Contains(t, string(logged), `settings="store.lease, store.prefix"`)
}
