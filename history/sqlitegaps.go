package history

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
)

// SQLite's secure_delete overwrites a row where it is when it is deleted. But when SQLite moves rows to a neighbouring
// page, it sometimes leaves copies of them in the unused gap in the middle of the old page, and those outlive the
// deletion. This file overwrites such gaps. The layouts are those of https://sqlite.org/fileformat2.html.

const (
	walHeaderSize   = 32
	frameHeaderSize = 24
)

// gapCleaner looks at each page that is written to the WAL, and clears its gap at the start of the next transaction.
// Every process does so for all writes, its own or not, so that a crash leaves nothing out. Only the transaction that
// writes may use it.
type gapCleaner struct {
	walPath string // empty if the file's layout is not the one that this code knows

	salt   []byte // it changes whenever the WAL starts again
	offset int64  // the end of the last commit that has been looked at
	// suspects are page numbers. One stays until it is seen clean, since the transaction that cleared it may fail.
	suspects map[int64]bool
}

// setUp checks the file's layout, which is another if someone has rebuilt it from a dump.
func (c *gapCleaner) setUp(ctx context.Context, db *DB) error {
	var path string
	var known bool
	err := db.writer.QueryRowContext(ctx, `SELECT file, page_size = $1 AND auto_vacuum <> 0
		FROM pragma_database_list, pragma_page_size, pragma_auto_vacuum
		WHERE name = 'main'`, pageSize).Scan(&path, &known)
	if err != nil {
		return err
	}
	if !known {
		db.logger.Warn("the history's file has been rebuilt, so it may not shrink and may keep traces of deleted runs",
			"remedy", fmt.Sprintf("stop Runnel, and run this in sqlite3: PRAGMA journal_mode = DELETE; "+
				"PRAGMA page_size = %d; PRAGMA auto_vacuum = INCREMENTAL; VACUUM", pageSize))
		return nil
	}
	c.walPath, c.suspects = path+"-wal", map[int64]bool{}
	return nil
}

func (c *gapCleaner) clean(tx *transaction) error {
	if c.walPath == "" {
		return nil
	}
	err := c.readWAL()
	if err != nil {
		return tx.endStep(err)
	}
	if len(c.suspects) == 0 {
		return nil
	}
	return tx.endStep(c.clearSuspects(tx))
}

func (c *gapCleaner) clearSuspects(tx *transaction) error {
	read, err := tx.sql.PrepareContext(tx.ctx, `SELECT data FROM sqlite_dbpage WHERE pgno = ?`)
	if err != nil {
		return err
	}
	defer read.Close()
	write, err := tx.sql.PrepareContext(tx.ctx, `UPDATE sqlite_dbpage SET data = ? WHERE pgno = ?`)
	if err != nil {
		return err
	}
	defer write.Close()

	for number := range c.suspects {
		page, err := readNode(read, number)
		if err != nil {
			return err
		}
		gap := gapOf(page)
		if isZero(gap) {
			delete(c.suspects, number)
			continue
		}
		clear(gap)
		_, err = write.Exec(page, number)
		if err != nil {
			return err
		}
	}
	return nil
}

// readWAL finds the suspects among the pages that are new in the WAL. SQLite has no locks on that file, so closing
// it here releases none.
func (c *gapCleaner) readWAL() error {
	wal, err := os.Open(c.walPath)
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
	if !bytes.Equal(salt, c.salt) {
		c.salt, c.offset = salt, walHeaderSize
	}

	frame := make([]byte, frameHeaderSize+pageSize)
	uncommitted := map[int64]bool{} // whether each page is a suspect
	for offset := c.offset; ; {
		_, err = wal.ReadAt(frame, offset)
		if err != nil || !bytes.Equal(frame[8:16], salt) { // what follows is left from before the WAL started again
			return ignoreEOF(err)
		}
		offset += int64(len(frame))
		uncommitted[int64(binary.BigEndian.Uint32(frame))] = !isZero(gapOf(frame[frameHeaderSize:]))
		endsCommit := !isZero(frame[4:8])
		if endsCommit {
			maps.Copy(c.suspects, uncommitted)
			maps.DeleteFunc(c.suspects, func(_ int64, suspect bool) bool { return !suspect })
			clear(uncommitted)
			c.offset = offset
		}
	}
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// readNode returns a page if it is a node of a table or an index, and otherwise nil. Other pages can look like
// nodes and must not be changed, so it asks the file's pointer map, which has the type of each page.
func readNode(read *sql.Stmt, number int64) ([]byte, error) {
	const (
		entrySize          = 5
		firstMap           = 2
		mapInterval        = pageSize/entrySize + 1
		rootType, nodeType = 1, 5
	)
	index := (number - firstMap) % mapInterval // a map is followed by the pages that it describes
	if index <= 0 {
		return nil, nil
	}
	var page, pointerMap []byte
	err := read.QueryRow(number).Scan(&page)
	if errors.Is(err, sql.ErrNoRows) { // the file has shrunk
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	err = read.QueryRow(number - index).Scan(&pointerMap)
	if err != nil || len(pointerMap) != pageSize {
		return nil, err
	}
	pageType := pointerMap[(index-1)*entrySize]
	if pageType != rootType && pageType != nodeType {
		return nil, nil
	}
	return page, nil
}

// gapOf returns the part of a node between its list of cells and the cells, or nil if the page is not like a node.
func gapOf(page []byte) []byte {
	const indexBranch, tableBranch, indexLeaf, tableLeaf = 2, 5, 10, 13
	if len(page) != pageSize {
		return nil
	}
	var headerSize int
	switch page[0] {
	case indexBranch, tableBranch:
		headerSize = 12
	case indexLeaf, tableLeaf:
		headerSize = 8
	default:
		return nil
	}
	start := headerSize + 2*int(binary.BigEndian.Uint16(page[3:]))
	end := int(binary.BigEndian.Uint16(page[5:]))
	if start > end || end > pageSize {
		return nil
	}
	return page[start:end]
}

func isZero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }
