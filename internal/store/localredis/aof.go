package localredis

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
)

// An append-only file is a series of commands, each written as "*COUNT\r\n" and then, for each of its words,
// "$LENGTH\r\nBYTES\r\n". The commands of one script stand between a MULTI and an EXEC.

// commandStart matches the start of a command, with the line end before it.
var commandStart = regexp.MustCompile(`\r\n\*\d+\r\n\$\d+\r\n`)

var errMalformed = errors.New("not an append-only file")

// DropTornWrite removes what a crash has left of an unfinished write from the append-only file of a stopped Redis
// that works in dir. No client was told that this write succeeded. Other damage is left for Redis to report.
//
// Neither of Redis's own repairs will do:
//
//   - aof-load-truncated removes only the last, partial command. That leaves the first half of a script's
//     transaction in the file, where the next EXEC completes it. It is then applied one restart later, and a
//     session can be left waiting behind a run that does not exist.
//   - redis-check-aof --fix removes a torn write whole, but cannot tell it from damage further up. It cuts the file
//     at the first flaw of any kind, and with it every acknowledged write that follows.
//
// deploy/kubernetes/start-redis.sh applies the same rules in a Redis container, which has no runnel program. One
// test holds both to them.
func DropTornWrite(dir string) error {
	_, err := dropTornWrite(dir)
	return err
}

// dropTornWrite is [DropTornWrite], and returns the number of bytes that it has removed.
func dropTornWrite(dir string) (dropped int64, err error) {
	path, err := lastListed(dir, incrementalFile)
	if err != nil || path == "" {
		return 0, err
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	written, err := sizeWithoutZeros(file, info.Size())
	if err != nil {
		return 0, err
	}

	aof := aofReader{in: bufio.NewReaderSize(io.NewSectionReader(file, 0, written), 64<<10)}
	whole, err := aof.wholeWrites()
	if errors.Is(err, errMalformed) {
		return 0, nil
	}
	if err != nil || whole == info.Size() {
		return 0, err
	}
	// A damaged length can also make an argument seem to run past the end of the file. That is no tear, and shows
	// in the commands that follow within the supposed argument.
	unread := io.NewSectionReader(file, aof.parsed, written-aof.parsed)
	if commandStart.MatchReader(bufio.NewReader(unread)) {
		return 0, nil
	}
	// Damage to the very last write cannot be told from a tear, so the bytes that are cut are saved.
	cut, err := io.ReadAll(io.NewSectionReader(file, whole, info.Size()-whole))
	if err != nil {
		return 0, err
	}
	if err := os.WriteFile(filepath.Join(dir, aofDir, tornWriteName), cut, 0o600); err != nil {
		return 0, err
	}
	return int64(len(cut)), errors.Join(file.Truncate(whole), file.Sync())
}

// sizeWithoutZeros returns a file's size without the zero bytes at its end. A power cut leaves those if the file's
// new size had reached the disk, and its new content had not.
func sizeWithoutZeros(file io.ReaderAt, size int64) (int64, error) {
	buffer := make([]byte, 4<<10)
	for size > 0 {
		block := buffer[:min(size, int64(len(buffer)))]
		size -= int64(len(block))
		if _, err := file.ReadAt(block, size); err != nil {
			return 0, err
		}
		if content := bytes.TrimRight(block, "\x00"); len(content) > 0 {
			return size + int64(len(content)), nil
		}
	}
	return 0, nil
}

// aofReader follows the structure of an append-only file, and skips the data in it.
type aofReader struct {
	in     *bufio.Reader
	offset int64 // how much has been read
	parsed int64 // where the last whole header or argument ends
}

// wholeWrites reads to the end, and returns where the last finished command or transaction ends.
func (r *aofReader) wholeWrites() (end int64, err error) {
	inTransaction := false
	for {
		name, err := r.command()
		if errors.Is(err, io.EOF) {
			return end, nil
		}
		if err != nil {
			return 0, err
		}
		switch {
		case name == "MULTI":
			inTransaction = true
		case name == "EXEC":
			inTransaction = false
		case name != "" && inTransaction:
			// This is most likely a damaged EXEC, which would make all that follows seem unfinished.
			return 0, errMalformed
		}
		if !inTransaction {
			end = r.offset
		}
	}
}

// command skips one command. If the command has no arguments, it returns its name in upper case, and otherwise "".
func (r *aofReader) command() (name string, err error) {
	count, err := r.header('*')
	if err != nil {
		return "", err
	}
	for range count {
		size, err := r.header('$')
		if err != nil {
			return "", err
		}
		if count == 1 {
			text, _ := r.in.Peek(size) // if it is cut short, Discard says so
			name = string(bytes.ToUpper(text))
		}
		skipped, err := r.in.Discard(size + len("\r\n"))
		r.offset += int64(skipped)
		if err != nil {
			return "", err
		}
		r.parsed = r.offset
	}
	return name, nil
}

// header reads a line such as "*3" or "$5".
func (r *aofReader) header(kind byte) (int, error) {
	line, err := r.in.ReadSlice('\n')
	r.offset += int64(len(line))
	if len(line) > 0 && line[0] != kind || errors.Is(err, bufio.ErrBufferFull) {
		return 0, errMalformed
	}
	if err != nil {
		return 0, err
	}
	digits := bytes.TrimSuffix(line[1:], []byte("\r\n"))
	n, err := strconv.ParseUint(string(digits), 10, 31)
	if err != nil {
		return 0, errMalformed
	}
	r.parsed = r.offset
	return int(n), nil
}
