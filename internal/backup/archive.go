package backup

import (
	"archive/zip"
	"compress/flate"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/runnel-dev/runnel/internal/store/localredis"
)

// A backup is a zip archive, which gives each file a checksum and cannot be opened if its end is missing. The files
// have the paths that they get in a data folder.
const (
	// format is the version of the archive's layout. The data in it has versions of its own.
	format = 1

	manifestName = "runnel-backup.json"
	// HistoryName is the SQLite history in a data folder.
	HistoryName = "history.db"
	signInsName = "sign-ins"

	maxManifestBytes = 16 << 20
)

// Manifest describes a backup.
type Manifest struct {
	Format  int       `json:"format"`
	Created time.Time `json:"created"`
	Version string    `json:"version"` // of the Runnel that made it
	// Files lists the other files in order, because the archive's checksums do not cover their names.
	Files []string `json:"files"`
}

// HasHistory reports whether the backup holds a history.
func (m Manifest) HasHistory() bool { return slices.Contains(m.Files, HistoryName) }

// HasSignIns reports whether the backup holds any sign-in.
func (m Manifest) HasSignIns() bool { return slices.ContainsFunc(m.Files, isSignIn) }

func isSignIn(name string) bool { return fs.ValidPath(name) && path.Dir(name) == signInsName }

// archiveWriter writes a backup.
type archiveWriter struct {
	zip      *zip.Writer
	manifest Manifest
}

func newArchiveWriter(w io.Writer, version string) *archiveWriter {
	a := &archiveWriter{zip: zip.NewWriter(w)}
	a.manifest = Manifest{Format: format, Created: time.Now().UTC().Truncate(time.Second), Version: version}
	// Redis holds on to the pages of its snapshot until that is read, so speed counts for more than size.
	a.zip.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) {
		return flate.NewWriter(w, flate.BestSpeed)
	})
	return a
}

// add has write supply the content of one more file.
func (a *archiveWriter) add(name string, write func(io.Writer) error) error {
	header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: a.manifest.Created}
	header.SetMode(0o600)
	w, err := a.zip.CreateHeader(header)
	if err != nil {
		return err
	}
	if err := write(w); err != nil {
		return err
	}
	a.manifest.Files = append(a.manifest.Files, name)
	return nil
}

// addFile adds nothing if the file at source cannot be opened.
func (a *archiveWriter) addFile(ctx context.Context, name, source string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	return a.add(name, func(w io.Writer) error { return copyUntilDone(ctx, w, file) })
}

func (a *archiveWriter) close() (Manifest, error) {
	manifest := a.manifest
	err := a.add(manifestName, func(w io.Writer) error { return json.NewEncoder(w).Encode(manifest) })
	return manifest, errors.Join(err, a.zip.Close())
}

// archive is a backup that has passed its checks.
type archive struct {
	*zip.ReadCloser
	manifest Manifest
}

// openArchive reads the whole backup once, to check it.
func openArchive(ctx context.Context, file string) (*archive, error) {
	reader, err := zip.OpenReader(file)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return nil, err
	}
	if reader == nil {
		return nil, fmt.Errorf("%s is not a Runnel backup, or has been cut short: %w", file, err)
	}
	a := &archive{ReadCloser: reader}
	if err := a.check(ctx); err != nil {
		_ = reader.Close() // it was only read
		return nil, fmt.Errorf("%s %w", file, err)
	}
	return a, nil
}

// check returns an error whose text goes on from the archive's name.
func (a *archive) check(ctx context.Context) error {
	err := a.readManifest()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("is not a Runnel backup: it has no %s", manifestName)
	case a.manifest.Format > format:
		return fmt.Errorf("has backup format %d, and this Runnel reads up to %d; upgrade Runnel",
			a.manifest.Format, format)
	case err != nil:
		return fmt.Errorf("is damaged: %s: %w", manifestName, err)
	}
	if err := a.checkNames(); err != nil {
		return err
	}
	for _, file := range a.File {
		if err := copyEntry(ctx, io.Discard, file); err != nil {
			return fmt.Errorf("is damaged: %s: %w", file.Name, err)
		}
	}
	return nil
}

func (a *archive) readManifest() error {
	file, err := a.Open(manifestName)
	if err != nil {
		return err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxManifestBytes))
	if err != nil {
		return err
	}
	return json.Unmarshal(content, &a.manifest)
}

// checkNames allows only the files that a backup has, so that none can be put anywhere else.
func (a *archive) checkNames() error {
	var names []string
	for _, file := range a.File {
		isKnown := slices.Contains([]string{manifestName, localredis.SnapshotPath, HistoryName}, file.Name)
		if !file.Mode().IsRegular() || !isKnown && !isSignIn(file.Name) {
			return fmt.Errorf("holds %q, which is no part of a backup", file.Name)
		}
		if file.Name != manifestName {
			names = append(names, file.Name)
		}
	}
	if !slices.Equal(names, a.manifest.Files) || !slices.Contains(names, localredis.SnapshotPath) {
		return errors.New("is damaged: it does not hold the files that it should")
	}
	return nil
}

// extract writes the files under dir, and makes them durable.
func (a *archive) extract(ctx context.Context, dir string) error {
	for _, file := range a.File {
		if file.Name == manifestName {
			continue
		}
		if err := extractEntry(ctx, filepath.Join(dir, file.Name), file); err != nil {
			return err
		}
	}
	return nil
}

func extractEntry(ctx context.Context, target string, entry *zip.File) error {
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	file, err := createPrivate(target)
	if err != nil {
		return err
	}
	err = copyEntry(ctx, file, entry)
	return errors.Join(err, file.Sync(), file.Close(), syncDir(filepath.Dir(target)))
}

// copyEntry fails if the content does not match its checksum.
func copyEntry(ctx context.Context, w io.Writer, entry *zip.File) error {
	content, err := entry.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	return copyUntilDone(ctx, w, content)
}
