package localredis

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
)

// oldestFormat is that of Redis 7.0, which every program that Runnel accepts can read.
const oldestFormat = "REDIS0010"

var (
	// A snapshot starts with its format, and then a field with the version of the program that wrote it.
	snapshotHeader = regexp.MustCompile(`(?s)^(REDIS\d{4}|VALKEY\d{3})(?:..(redis|valkey)-ver.([\d.]+))?`)
	formatRefusal  = regexp.MustCompile(`Can't handle RDB format|Bad file format|Wrong signature`)
)

// snapshot describes the base file of the data, whose format differs between releases of Redis and Valkey.
// The files of later commands have the same format in all of them.
type snapshot struct {
	format string
	writer release
}

// readSnapshot describes the data in dir. It returns nil if there is none, or if its header is damaged.
func readSnapshot(dir string) (*snapshot, error) {
	path, err := lastListed(dir, baseFile)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(cmp.Or(path, filepath.Join(dir, aofName))) // a restored backup has no manifest yet
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, 64))
	if err != nil {
		return nil, err
	}
	header := snapshotHeader.FindStringSubmatch(string(start))
	if header == nil {
		return nil, nil
	}
	s := &snapshot{format: header[1], writer: release{product: productRedis, version: header[3]}}
	if s.format[0] == 'V' || header[2] == "valkey" {
		s.writer.product = productValkey
	}
	return s, nil
}

// canRead reports whether the program can read a snapshot format. It finds out by having the program load an empty
// snapshot in a temporary folder, because a table of versions would be out of date with the next release.
func (p program) canRead(ctx context.Context, format string) (bool, error) {
	if format == oldestFormat {
		return true, nil
	}
	dir, err := makeTempDir()
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(dir)
	const endWithoutChecksum = "\xff\x00\x00\x00\x00\x00\x00\x00\x00"
	if err := os.WriteFile(filepath.Join(dir, aofName), []byte(format+endWithoutChecksum), 0o600); err != nil {
		return false, nameDiskError(dir, err)
	}
	child, err := startRedis(ctx, p, &home{data: dir, private: dir}, 0)
	if exit, ok := errors.AsType[*exitError](err); ok && formatRefusal.MatchString(exit.output) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	// It has no data to save, and SIGTERM would take effect only at Redis's next timer tick.
	_ = syscall.Kill(child.Pid(), syscall.SIGKILL)
	child.Stop()
	return true, nil
}
