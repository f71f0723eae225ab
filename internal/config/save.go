package config

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/runnel-dev/runnel/internal/config/document"
)

// save replaces a file atomically. A new file is readable by all, as far as the umask allows, because a
// container runs as another user. An existing one keeps its mode. The exception to both is an edit that
// adds a secret, after which the file is not readable by all.
func save(path string, before, after []byte) error {
	options := []renameio.Option{renameio.WithPermissions(0o644), renameio.WithExistingPermissions()}
	known := writtenSecrets(before, path)
	addsSecret := slices.ContainsFunc(writtenSecrets(after, path), func(s string) bool {
		return !slices.Contains(known, s)
	})
	if addsSecret && !isRestricted(path) {
		options = []renameio.Option{renameio.WithPermissions(0o600)}
	}
	options = append(options, renameio.WithTempDir(filepath.Dir(path)))
	file, err := renameio.NewPendingFile(path, options...)
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // after a failure, the first error says more
	if _, err := file.Write(after); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// isRestricted reports whether a file exists and only its owner or its group may read it.
func isRestricted(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&0o004 == 0
}

// writtenSecrets returns the secrets that stand in the text itself, and not in variables.
func writtenSecrets(text []byte, path string) []string {
	doc, err := document.Parse(text, path)
	if err != nil {
		return nil
	}
	// Every variable counts as set and empty. A value with an unset one would not be read at all, though the rest
	// of it may be a secret.
	allEmpty := Options{LookupEnv: func(string) (string, bool) { return "", true }}
	return newLoader(doc, filepath.Dir(path), allEmpty).load().secrets
}
