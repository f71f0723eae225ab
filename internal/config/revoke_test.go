package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/config"
)

func TestRevokeAPIKeyInEachFormOfFile(t *testing.T) {
	t.Parallel()
	hash := func(digit string) string { return "sha256:" + strings.Repeat(digit, 64) }
	flow := fmt.Sprintf(`{"auth": {"api_keys": [{"name": "a", "hash": %q, "scopes": ["run"]}, {"name": "b", "hash": %q, "scopes": ["run"]}]}}`, hash("a"), hash("b"))
	first := "    - name: a\n      hash: " + hash("a") + "\n      scopes: [run]\n"
	block := "auth:\n  api_keys:\n" + first + "\n    # about b\n    - {name: b, hash: '" + hash("b") + "', scopes: [run]}\n\n# about the worker\nworker: {max_runs: 3}\n"

	for name, text := range map[string]string{"runnel.json": flow, "flow.yaml": flow, "block.yaml": block} {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		for i, key := range []string{"a", "b"} {
			require.NoError(t, config.RevokeAPIKey(path, key), name)
			require.ErrorContains(t, config.RevokeAPIKey(path, key), "unknown API key", name)
			cfg, err := config.Load(path, config.Options{})
			require.NoError(t, err, name)
			require.Len(t, cfg.Auth.APIKeys, 1-i, name)
			require.True(t, cfg.Auth.Enabled(), name)
			if after, _ := os.ReadFile(path); text == block && key == "a" {
				require.Equal(t, strings.Replace(block, first, "", 1), string(after))
			}
		}
	}
}
