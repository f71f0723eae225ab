package history

import (
	"context"
	"database/sql"
	"errors"
)

// SQLite's secure_delete overwrites a row where it is when it is deleted. But when SQLite moves rows to a neighbouring
// page, it sometimes leaves copies of them in the unused gap in the middle of the old page, and about one deleted run
// in a thousand outlives its deletion there. SQLite's only remedy is VACUUM, which rewrites the whole database while
// nothing else can write. So this file overwrites the gaps.
//
// That cannot harm the database, for these reasons. sqlitegaps_test.go checks them against SQLite's own accounts.
//
//   - Pages are read and written through SQLite's table sqlite_dbpage, in an ordinary transaction. So its locks, its
//     cache and its recovery from a crash all apply. Nothing here writes to a file.
//   - The WAL is only a hint about which pages to look at. Whether a page is changed depends on the file's header,
//     the pointer map and the page itself, all as that transaction sees them.
//   - Only a node's unallocated space is changed, which the file format gives no meaning. SQLite itself fills it with
//     zeros whenever it defragments a node.

// gapCleaner looks at each page that is written to the WAL, and clears its gap at the start of the next transaction.
// Every process does so for all writes, its own or not, so that a crash leaves nothing out. Only the transaction that
// writes may use it.
type gapCleaner struct {
	wal walReader
	// suspects are page numbers. One stays until it is seen clean, since the transaction that cleared it may fail.
	suspects map[int64]bool
}

func newGapCleaner(databasePath string) *gapCleaner {
	return &gapCleaner{wal: walReader{path: databasePath + "-wal"}, suspects: map[int64]bool{}}
}

func (c *gapCleaner) inspect(number int64, content page) {
	if !isZero(content.gap()) {
		c.suspects[number] = true
	}
}

func (c *gapCleaner) clean(tx *transaction) error {
	err := c.wal.readNew(c.inspect)
	if err == nil && len(c.suspects) > 0 {
		err = c.clearSuspects(tx)
	}
	return tx.endStep(err)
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

	// The driver starts a goroutine for each statement that can be cancelled. The transaction can still be.
	ctx := context.WithoutCancel(tx.ctx)
	first, err := readPage(ctx, read, 1)
	if err != nil {
		return err
	}
	if !first.hasKnownLayout() {
		clear(c.suspects)
	}
	for number := range c.suspects {
		node, err := readNode(ctx, read, number)
		if err != nil {
			return err
		}
		gap := node.gap()
		if isZero(gap) {
			delete(c.suspects, number)
			continue
		}
		clear(gap)
		_, err = write.ExecContext(ctx, []byte(node), number)
		err = tx.endStep(err)
		if err != nil {
			return err
		}
	}
	return nil
}

// readNode returns a page if it is a node of a table or an index, and otherwise nil.
func readNode(ctx context.Context, read *sql.Stmt, number int64) (page, error) {
	mapNumber, ok := pointerMapOf(number)
	if !ok {
		return nil, nil
	}
	pointerMap, err := readPage(ctx, read, mapNumber)
	if err != nil || !pointerMap.listsNode(number-mapNumber) {
		return nil, err
	}
	return readPage(ctx, read, number)
}

// readPage returns nil for a page beyond the end of the file, which may have shrunk.
func readPage(ctx context.Context, read *sql.Stmt, number int64) (page, error) {
	var content []byte
	err := read.QueryRowContext(ctx, number).Scan(&content)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return content, err
}
