package localredis

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
)

// Redis appends to the last such file in its manifest.
var incrementalFile = regexp.MustCompile(`(?m)^file (\S+) seq \d+ type i\b`)

var transactionEnd = regexp.MustCompile(`\r\n\*1\r\n\$4\r\n(?i:EXEC)\r\n`)

var errMalformed = errors.New("not an append-only file")

// DropTornWrite removes what a crash has left of an unfinished write from the append-only file of
// a stopped Redis that works in dir. No client was told of that write. Other damage is left for
// Redis to report.
//
// Redis's own aof-load-truncated removes only the last, partial command. That leaves the first half
// of a script's transaction in the file, where the next EXEC completes it: so it is applied one
// restart later, and a session can be left waiting behind a run that does not exist.
func DropTornWrite(dir string) error {
	dir = filepath.Join(dir, "appendonlydir")
	manifest, err := os.ReadFile(filepath.Join(dir, "appendonly.aof.manifest"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	names := incrementalFile.FindAllSubmatch(manifest, -1)
	if names == nil {
		return nil
	}
	file, err := os.OpenFile(filepath.Join(dir, string(names[len(names)-1][1])), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()

	aof := aofReader{in: bufio.NewReaderSize(file, 64<<10)}
	whole, err := aof.wholeWrites()
	if errors.Is(err, errMalformed) || err == nil && whole == aof.offset {
		return nil
	} else if err != nil {
		return err
	}
	// A damaged length can also make a command seem to run past the end. Then finished transactions follow.
	if transactionEnd.MatchReader(bufio.NewReader(io.NewSectionReader(file, whole, aof.offset-whole))) {
		return nil
	}
	// That is no proof, since a lone command has no transaction. So what is cut is kept.
	cut, err := io.ReadAll(io.NewSectionReader(file, whole, aof.offset-whole))
	if err = cmp.Or(err, os.WriteFile(filepath.Join(dir, "last-torn-write"), cut, 0o600)); err != nil {
		return err
	}
	return errors.Join(file.Truncate(whole), file.Sync())
}

type aofReader struct {
	in     *bufio.Reader
	offset int64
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
		if open = name == "MULTI" || open && name != "EXEC"; !open {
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
		if r.offset += int64(skipped); err != nil {
			return "", err
		}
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
	return int(n), nil
}
