package localredis

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
)

const (
	aofDir        = "appendonlydir"
	aofName       = "appendonly.aof"
	tornWriteName = "last-torn-write"
)

// The manifest lists a snapshot, and then the files of later commands. Redis appends to the last.
var (
	baseFile        = regexp.MustCompile(`(?m)^file (\S+) seq \d+ type b\b`)
	incrementalFile = regexp.MustCompile(`(?m)^file (\S+) seq \d+ type i\b`)
)

// lastListed returns the path of the last baseFile or incrementalFile in the manifest of a Redis that works in dir.
// It returns "" if there is none.
func lastListed(dir string, kind *regexp.Regexp) (string, error) {
	manifest, err := os.ReadFile(filepath.Join(dir, aofDir, aofName+".manifest"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	names := kind.FindAllStringSubmatch(string(manifest), -1)
	if names == nil {
		return "", nil
	}
	return filepath.Join(dir, aofDir, names[len(names)-1][1]), nil
}
