package localredis

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

const (
	// roomToStart is the free space, in bytes, that is enough for the files of a new store.
	roomToStart = 16 << 10
	// roomToResume must be free before a Redis that has run out of space is started again. With less, it would run
	// out again at once.
	roomToResume = 256 << 10
)

// diskFaults are the ways in which a folder takes no more writes. Each text is a format for the folder's path.
var diskFaults = map[syscall.Errno]string{
	syscall.ENOSPC: "the disk that holds %s is full; free some space there",
	syscall.EDQUOT: "the disk quota for %s is used up; free some space there, or raise the quota",
	syscall.EFBIG:  "a file in %s has reached the file size limit; raise that limit, as with ulimit -f",
	syscall.EROFS:  "%s is on a read-only file system; make it writable",
}

// diskError is one of diskFaults.
type diskError struct {
	dir   string
	errno syscall.Errno
}

func (e *diskError) Error() string {
	return fmt.Sprintf(diskFaults[e.errno], e.dir) + " (" + e.errno.Error() + ")"
}

// nameDiskError replaces an error from writing in dir with a diskError, if it is one of diskFaults.
func nameDiskError(dir string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok && diskFaults[errno] != "" {
		return &diskError{dir: dir, errno: errno}
	}
	return err
}

// checkRoom fails unless a Redis that works in dir could write size more bytes. It finds out by writing, because
// the free space that a file system reports takes no account of quotas.
func checkRoom(dir string, size int64) error {
	if err := checkFileSizeLimit(dir, size); err != nil {
		return nameDiskError(dir, err)
	}
	file, err := os.Create(filepath.Join(dir, "room-check"))
	if err != nil {
		return nameDiskError(dir, err)
	}
	_, err = io.CopyN(file, rand.Reader, size) // random bytes, which no file system can compress
	return nameDiskError(dir, errors.Join(err, file.Sync(), file.Close(), os.Remove(file.Name())))
}

// checkFileSizeLimit applies this process's limit, which Redis inherits, to the file that Redis appends to.
func checkFileSizeLimit(dir string, size int64) error {
	path, err := lastListed(dir, incrementalFile)
	if err != nil || path == "" {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
		return os.NewSyscallError("getrlimit", err)
	}
	if uint64(info.Size()+size) > limit.Cur {
		return syscall.EFBIG
	}
	return nil
}

// removeUnfinishedRewrites frees the space of the copies that a stopped Redis was making of its data.
// Such a copy may be what filled the disk, and no later Redis would remove it.
func removeUnfinishedRewrites(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if unfinished, _ := filepath.Match("temp-rewriteaof-*.aof", entry.Name()); !unfinished {
			continue
		}
		if err := os.Remove(filepath.Join(dir, entry.Name())); err != nil {
			return nameDiskError(dir, err)
		}
	}
	return nil
}
