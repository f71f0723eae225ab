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

// commandStart finds the head of a command in what should be the text of one argument.
var commandStart = regexp.MustCompile(`\r\n\*\d+\r\n\$\d+\r\n`)

var errMalformed = errors.New("not an append-only file")

// DropTornWrite removes what a crash has left of an unfinished write from the append-only file of
// a stopped Redis that works in dir. No client was told of that write. Other damage is left for
// Redis to report. deploy/kubernetes/start-redis.sh follows the same rules where Runnel is absent.
//
// Redis's own aof-load-truncated removes only the last, partial command. That leaves the first half
// of a script's transaction in the file, where the next EXEC completes it: so it is applied one
// restart later, and a session can be left waiting behind a run that does not exist.
func DropTornWrite(dir string) error {
	_, err := dropTornWrite(dir)
	return err
}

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
	// A damaged length can also make an argument seem to run past the end. Then commands follow it.
	if commandStart.MatchReader(bufio.NewReader(io.NewSectionReader(file, aof.next, written-aof.next))) {
		return 0, nil
	}
	// Damage to the very last write cannot be told from a tear, so what is cut is kept.
	cut, err := io.ReadAll(io.NewSectionReader(file, whole, info.Size()-whole))
	if err != nil {
		return 0, err
	}
	if err := os.WriteFile(filepath.Join(dir, aofDir, tornWriteName), cut, 0o600); err != nil {
		return 0, err
	}
	return int64(len(cut)), errors.Join(file.Truncate(whole), file.Sync())
}

// sizeWithoutZeros leaves out the zeros that end a file whose new size reached the disk before a
// power cut, and whose new content did not.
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

type aofReader struct {
	in     *bufio.Reader
	offset int64
	next   int64 // where the last whole header or argument ends
}

// wholeWrites reads to the end, and returns where the last finished command or transaction ends.
func (r *aofReader) wholeWrites() (end int64, err error) {
	for open := false; ; {
		name, err := r.command()
		if errors.Is(err, io.EOF) {
			return end, nil
		} else if err != nil {
			return 0, err
		}
		if open && name != "" && name != "MULTI" && name != "EXEC" {
			return 0, errMalformed // a damaged EXEC would make all that follows seem unfinished
		}
		open = name == "MULTI" || open && name != "EXEC"
		if !open {
			end = r.offset
		}
	}
}

// command skips one command. It returns the name of one that has no arguments, in upper case.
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
		r.next = r.offset
	}
	return name, nil
}

// header reads a line such as "*3" or "$5".
func (r *aofReader) header(kind byte) (int, error) {
	line, err := r.in.ReadSlice('\n')
	r.offset += int64(len(line))
	if len(line) > 0 && line[0] != kind || errors.Is(err, bufio.ErrBufferFull) {
		return 0, errMalformed
	} else if err != nil {
		return 0, err
	}
	n, err := strconv.ParseUint(string(bytes.TrimSuffix(line[1:], []byte("\r\n"))), 10, 31)
	if err != nil {
		return 0, errMalformed
	}
	r.next = r.offset
	return int(n), nil
}
