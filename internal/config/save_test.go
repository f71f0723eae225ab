package config

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// The umask is the whole process's, so this test is not parallel.
func TestOthersMayReadAFileUntilASecretIsWrittenIntoIt(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	const token = "ghp_Zx81kQv7Lm20pTy5Rw93"
	t.Setenv("TOKEN", token)
	withToken := func(value string) ServerSpec {
		return ServerSpec{Command: "x", Env: map[string]string{"TOKEN": value}}
	}
	path := filepath.Join(t.TempDir(), "new", "runnel.yaml")

	require.NoError(t, Init(path))
	require.NoError(t,
		AddAPIKey(path, APIKey{Name: "k", Hash: "sha256:" + strings.Repeat("a1", 32), Scopes: []string{"run"}}))
	require.NoError(t, AddServer(path, "variable", withToken("${TOKEN}")))
	require.Equal(t, fs.FileMode(0o644), mode(t, path))
	require.Equal(t, fs.FileMode(0o755), mode(t, filepath.Dir(path)).Perm())

	require.NoError(t, AddServer(path, "literal", withToken(token)))
	require.Equal(t, fs.FileMode(0o600), mode(t, path))

	require.NoError(t, os.Chmod(path, 0o640))
	require.NoError(t, AddServer(path, "second", withToken(token+"2")))
	require.Equal(t, fs.FileMode(0o640), mode(t, path), "a group was chosen")
	require.NoError(t, os.Chmod(path, 0o644))
	require.NoError(t, RemoveServer(path, "second"))
	require.Equal(t, fs.FileMode(0o644), mode(t, path), "no secret is new")

	fresh := filepath.Join(t.TempDir(), "runnel.yaml")
	require.NoError(t,
		AddServer(fresh, "literal", ServerSpec{Command: "x", Args: []string{"--dir=${HOME}/x --token=" + token}}))
	require.Equal(t, fs.FileMode(0o600), mode(t, fresh))
}
