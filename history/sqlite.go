package history

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/pressly/goose/v3"
	sqlitedriver "modernc.org/sqlite"
	sqlitecodes "modernc.org/sqlite/lib"
)

// pageSize is a compromise: larger pages waste more disk for each row, and smaller ones cost time.
const pageSize = 4096

// sqlite is the dialect of a SQLite file.
type sqlite struct {
	path   string
	limits limits
	gaps   *gapCleaner // made by setUp
}

func newSQLite(path string, limits limits) (dialect, error) {
	if strings.HasPrefix(path, "///") { // as in sqlite:///var/lib/history.db
		path = path[2:]
	}
	if path == "" || path == ":memory:" || strings.HasPrefix(path, "//") {
		return nil, errors.New("the history's URL must name a file, as in sqlite:history.db or sqlite:/data/history.db")
	}
	path, err := filepath.Abs(path)
	return &sqlite{path: path, limits: limits}, err
}

func (s *sqlite) String() string { return s.path }

func (s *sqlite) pools() (readers, writer *sql.DB, _ error) {
	// A negative cache_size is in KiB. The system's own cache does most of the work.
	readers, err := sqlitePool(s.path, forReading, s.limits.lock, "cache_size(-1024)")
	if err != nil {
		return nil, nil, err
	}
	writer, err = sqlitePool(s.path, forWriting, s.limits.lock,
		"synchronous(FULL)", "secure_delete(1)", "cache_size(-8192)", "journal_size_limit(16777216)")
	return readers, writer, err
}

// access is how a connection opens the file. One that only reads leaves the WAL in place even if it is the last to
// close, so the next writer still finds there the pages that a killed process had no time to clear.
type access string

const (
	forReading access = "ro"
	forWriting access = "rw"
)

// sqlitePool returns a pool whose connections wait for a lock for as long as patience.
func sqlitePool(path string, mode access, patience time.Duration, pragmas ...string) (*sql.DB, error) {
	// The file is never created here, where it would get the wrong mode. Nothing goes to temporary files, from which
	// deleted content could not be cleared.
	settings := url.Values{
		"mode":    {string(mode)},
		"_txlock": {"immediate"},
		"_pragma": append(pragmas, fmt.Sprintf("busy_timeout(%d)", patience.Milliseconds()), "temp_store(MEMORY)"),
	}
	address := url.URL{Scheme: "file", Path: path, RawQuery: settings.Encode()}
	return sql.Open("sqlite", address.String())
}

func (s *sqlite) setUp(ctx context.Context, db *DB) error {
	// The migration library has no lock for SQLite.
	guard := flock.New(s.path+"-lock", flock.SetPermissions(0o600))
	defer guard.Close()
	waiting, cancel := context.WithTimeout(ctx, s.limits.lock)
	defer cancel()
	_, err := guard.TryLockContext(waiting, 10*time.Millisecond)
	if errors.Is(err, context.DeadlineExceeded) {
		return db.problem(locked, errors.New("another process is setting it up"))
	}
	if err != nil {
		return err
	}

	// SQLite gives its other files the mode of this one. An existing file must not be opened here: closing it
	// would release the locks that this process's connections have on it.
	err = createPrivate(s.path)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// If the path is a link, SQLite keeps the WAL beside its target.
	target, err := filepath.EvalSymlinks(s.path)
	if err != nil {
		return err
	}
	s.gaps = newGapCleaner(target)
	err = s.claim(ctx, db)
	if err != nil {
		return err
	}
	err = s.checkLayout(ctx, db)
	if err != nil {
		return err
	}
	return db.migrate(ctx, goose.DialectSQLite3, schemaWords{Key: "TEXT", Bytes: "BLOB", SmallRows: "WITHOUT ROWID"})
}

// claim makes the settings that stay with the file, unless that is another program's.
func (s *sqlite) claim(ctx context.Context, db *DB) error {
	var all, ours int
	err := db.writer.QueryRowContext(ctx,
		`SELECT count(*), count(*) FILTER (WHERE name = 'runnel_migrations') FROM sqlite_schema`).Scan(&all, &ours)
	if err != nil {
		return err
	}
	if all > 0 && ours == 0 {
		return db.problem(foreign, errors.New("it has tables, and none of Runnel's"))
	}
	settings := `PRAGMA journal_mode = WAL`
	if all == 0 {
		settings = fmt.Sprintf(`PRAGMA page_size = %d; PRAGMA auto_vacuum = INCREMENTAL; %s`, pageSize, settings)
	}
	_, err = db.writer.ExecContext(ctx, settings)
	return err
}

// checkLayout warns of a file that someone has rebuilt with other settings.
func (s *sqlite) checkLayout(ctx context.Context, db *DB) error {
	var first []byte
	err := db.queryRow(ctx, `SELECT data FROM sqlite_dbpage WHERE pgno = 1`, nil, &first)
	if err == nil && !page(first).hasKnownLayout() {
		db.logger.Warn("the history's file has been rebuilt, so it may not shrink and may keep traces of deleted runs",
			"remedy", fmt.Sprintf("stop Runnel, and run this in sqlite3: PRAGMA journal_mode = DELETE; "+
				"PRAGMA secure_delete = ON; PRAGMA page_size = %d; PRAGMA auto_vacuum = INCREMENTAL; VACUUM", pageSize))
	}
	return err
}

// createPrivate creates an empty file that only this user can read, unless the file exists.
func createPrivate(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// begin needs no lock, since the writer's transactions begin as IMMEDIATE.
func (s *sqlite) begin(tx *transaction) error { return s.gaps.clean(tx) }

// end clears the gaps that the last write left, because closing the last connection removes the WAL.
func (s *sqlite) end(db *DB) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	err := db.write(ctx, nothing)
	if err != nil {
		db.logger.Debug("could not tidy the history before closing it", "error", err)
	}
}

func nothing(*transaction) error { return nil }

func (s *sqlite) in(parameter string) string {
	return "IN (SELECT value FROM json_each(" + parameter + "))"
}

func (s *sqlite) list(values []string) any {
	encoded, _ := json.Marshal(values) // strings always encode
	return string(encoded)
}

func (s *sqlite) insert(tx *transaction, table string, columns []string, rows [][]any) error {
	statement, err := tx.sql.PrepareContext(tx.ctx, fmt.Sprintf("INSERT INTO %s (%s) VALUES (?%s)",
		table, strings.Join(columns, ", "), strings.Repeat(", ?", len(columns)-1)))
	if err != nil {
		return err
	}
	defer statement.Close()
	// The driver starts a goroutine for each statement that can be cancelled. The transaction can still be.
	ctx := context.WithoutCancel(tx.ctx)
	for _, values := range rows {
		_, err = statement.ExecContext(ctx, values...)
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *sqlite) diagnose(err error) diagnosis {
	failure, ok := errors.AsType[*sqlitedriver.Error](err)
	if !ok {
		return diagnoseFile(err)
	}
	const primaryCode = 0xff
	switch failure.Code() & primaryCode {
	case sqlitecodes.SQLITE_BUSY, sqlitecodes.SQLITE_LOCKED, sqlitecodes.SQLITE_PROTOCOL:
		return locked
	case sqlitecodes.SQLITE_FULL:
		return diskFull
	case sqlitecodes.SQLITE_IOERR:
		return diskFailed
	case sqlitecodes.SQLITE_CORRUPT:
		return damaged
	case sqlitecodes.SQLITE_NOTADB:
		return noDatabase
	case sqlitecodes.SQLITE_CANTOPEN, sqlitecodes.SQLITE_READONLY, sqlitecodes.SQLITE_PERM:
		return noAccess
	default:
		return unexplained
	}
}

func diagnoseFile(err error) diagnosis {
	_, ofFile := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return diskFull
	case ofFile:
		return noAccess
	default:
		return unexplained
	}
}
