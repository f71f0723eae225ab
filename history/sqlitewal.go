package history

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
)

const (
	walHeaderSize   = 32
	frameHeaderSize = 24
)

// walReader follows what any process writes to the write-ahead log. SQLite has no locks on that file, so closing it
// here releases none.
type walReader struct {
	path string

	salt   []byte // it changes whenever the WAL starts again
	offset int64  // the end of the last commit that has been read
}

// readNew calls visit for each page that is new in the WAL. That includes those of a transaction that has failed.
// No other transaction may be writing.
func (r *walReader) readNew(visit func(number int64, content page)) error {
	wal, err := os.Open(r.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer wal.Close()

	header := make([]byte, walHeaderSize)
	_, err = wal.ReadAt(header, 0)
	if err != nil {
		return ignoreEOF(err)
	}
	salt := header[16:24]
	if !bytes.Equal(salt, r.salt) {
		r.salt = salt
		r.offset = walHeaderSize
	}

	frame := make([]byte, frameHeaderSize+pageSize)
	for offset := r.offset; ; {
		_, err = wal.ReadAt(frame, offset)
		if err != nil || !bytes.Equal(frame[8:16], salt) { // what follows is left from before the WAL started again
			return ignoreEOF(err)
		}
		offset += int64(len(frame))
		visit(int64(binary.BigEndian.Uint32(frame)), frame[frameHeaderSize:])
		if endsCommit := !isZero(frame[4:8]); endsCommit {
			r.offset = offset
		}
	}
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
