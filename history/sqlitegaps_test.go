package history_test

import (
	"bytes"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/historytest"
)

// accountedPage is a page with what SQLite's dbstat says of it.
type accountedPage struct {
	content []byte
	isNode  bool
	unused  int
}

// readPages returns a database's pages by number.
func readPages(t *testing.T, pool *sql.DB) map[int64]accountedPage {
	rows, err := pool.Query(`WITH stat AS MATERIALIZED (SELECT pageno, pagetype, unused FROM dbstat)
		SELECT pgno, data, coalesce(pagetype IN ('internal', 'leaf'), FALSE), coalesce(unused, 0)
		FROM sqlite_dbpage LEFT JOIN stat ON pageno = pgno`)
	require.NoError(t, err)
	defer rows.Close()
	pages := map[int64]accountedPage{}
	for rows.Next() {
		var number int64
		var page accountedPage
		require.NoError(t, rows.Scan(&number, &page.content, &page.isNode, &page.unused))
		pages[number] = page
	}
	require.NoError(t, rows.Err())
	return pages
}

func queryText(t *testing.T, pool *sql.DB, query string) (text string) {
	require.NoError(t, pool.QueryRow(query).Scan(&text))
	return text
}

// litter has a program without secure_delete fill a table and delete most of it. That leaves old bytes in gaps, and
// free pages that were nodes and still look it. The file grows past several pointer maps.
func litter(t *testing.T, pool *sql.DB) {
	execute(t, pool, `PRAGMA secure_delete = 0;
		CREATE TABLE notes (id INTEGER PRIMARY KEY, title TEXT, body BLOB);
		CREATE INDEX notes_by_title ON notes (title);
		WITH RECURSIVE n (i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 6000)
		INSERT INTO notes
		SELECT i * 7919 % 6007, printf('%.*c%d', i % 200, 't', i), randomblob(iif(i % 10 = 0, 9000, i % 900)) FROM n;
		DELETE FROM notes WHERE id % 3 <> 0`)
}

const allNotes = `SELECT group_concat(id || title || hex(body)) FROM notes`

func TestClearingGapsChangesOnlyUnusedBytesOfNodes(t *testing.T) {
	t.Parallel()
	db := openFixture(t, historytest.SQLite(t))
	other := connect(t, db.url)
	litter(t, other)
	before := readPages(t, other)
	notes := queryText(t, other, allNotes)
	require.Greater(t, len(before), 2000)

	require.NoError(t, db.ClearAllGaps(ctx, int64(len(before))))

	after := readPages(t, other)
	require.Len(t, after, len(before))
	changedPages := 0
	for number, old := range before {
		now := after[number].content
		if number == 1 || bytes.Equal(old.content, now) { // the first page counts the commits
			continue
		}
		changedPages++
		require.True(t, old.isNode, "page %d", number)
		var changed []int
		for i := range now {
			if now[i] != old.content[i] {
				changed = append(changed, i)
			}
		}
		span := now[changed[0] : changed[len(changed)-1]+1]
		require.Equal(t, make([]byte, len(span)), span, "page %d", number)
		require.LessOrEqual(t, len(span), old.unused, "page %d", number)
	}
	assert.Greater(t, changedPages, 100)
	assert.Equal(t, "ok", queryText(t, other, "PRAGMA integrity_check"))
	assert.True(t, notes == queryText(t, other, allNotes), "the rows have changed")
}

func TestNoGapIsClearedOnceTheFileHasAnotherLayout(t *testing.T) {
	t.Parallel()
	db := openFixture(t, historytest.SQLite(t))
	other := connect(t, db.url)
	execute(t, other, "PRAGMA auto_vacuum = NONE; VACUUM")
	litter(t, other)
	// Where a pointer map would be, this page says that all the following ones are nodes.
	_, err := other.Exec("UPDATE sqlite_dbpage SET data = ? WHERE pgno = 822", bytes.Repeat([]byte{5}, 4096))
	require.NoError(t, err)
	const allPages = "SELECT group_concat(hex(data)) FROM sqlite_dbpage"
	before := queryText(t, other, allPages)

	require.NoError(t, db.ClearAllGaps(ctx, 2000))
	assert.True(t, before == queryText(t, other, allPages), "the pages have changed")
}
