package history

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"strings"
	"time"
)

// Options say which database to open.
type Options struct {
	// URL is postgres://…, postgresql://… or sqlite:PATH.
	URL string
	// Logger may be nil.
	Logger *slog.Logger
	// AsItIs is for [DB.Identity] and [DB.Backup] alone. Nothing is created or upgraded, so the history may be in
	// use by another release.
	AsItIs bool
}

// DB is a history. It is safe for concurrent use, and any number of processes may open the same one.
//
// In a read, an empty tenant stands for any, and another tenant's thing is [ErrNotFound]. A write is durable when it
// returns, and is safe to repeat. Times are kept to the microsecond.
type DB struct {
	dialect dialect
	limits  limits
	logger  *slog.Logger
	asItIs  bool
	now     func() time.Time

	readers *sql.DB
	writer  *sql.DB
	// writing is full while the writer is in use. Unlike the pool, a channel serves those who wait in order.
	writing chan struct{}
}

// dialect is what differs between SQLite and Postgres.
type dialect interface {
	// pools returns two pools that have not connected yet.
	pools() (readers, writer *sql.DB, _ error)
	// setUp checks that the database can serve as a history, and brings its schema up to date.
	setUp(ctx context.Context, db *DB) error
	// begin readies a new transaction, and makes it the only one that writes.
	begin(tx *transaction) error
	// end is called before the connections are closed.
	end(db *DB)
	// in returns the condition that a value is in the list given by a parameter.
	in(parameter string) string
	// list returns the argument for such a parameter.
	list(values []string) any
	// insert adds rows, whose text is escaped already.
	insert(tx *transaction, table string, columns []string, rows [][]any) error
	// reclaim clears away what deletions have left in the database's files.
	reclaim(ctx context.Context, db *DB) error
	// freeBytes returns the room on the database's disk, or the largest number if that is out of sight.
	freeBytes() (uint64, error)
	// diagnose explains an error of the driver.
	diagnose(err error) diagnosis
	// String names the database for a log, without any secret.
	String() string
}

// limits bound what every call may take.
type limits struct {
	read  time.Duration // for a query outside a transaction, and for connecting
	write time.Duration // for each step of a transaction
	lock  time.Duration // for another process to let go of the database
	// idle is how long Postgres lets a silent client keep the lock. It is below lock, so those who wait outlast it.
	idle time.Duration
	// search is how long a listing looks for matches before it returns what it has.
	search time.Duration

	reserve uint64 // see Reserve
}

var defaultLimits = limits{
	read:   4 * time.Second,
	write:  30 * time.Second,
	lock:   15 * time.Second,
	idle:   10 * time.Second,
	search: time.Second,

	reserve: Reserve,
}

const maxReaders = 8

// Open connects to a history, and creates or upgrades its tables. It tries once: see [NotReady].
func Open(ctx context.Context, options Options) (*DB, error) {
	return open(ctx, options, defaultLimits)
}

func open(ctx context.Context, options Options, limits limits) (*DB, error) {
	dialect, err := dialectFor(options.URL, limits)
	if err != nil {
		return nil, err
	}
	db := &DB{
		dialect: dialect,
		limits:  limits,
		logger:  cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		asItIs:  options.AsItIs,
		now:     time.Now,
		writing: make(chan struct{}, 1),
	}
	db.readers, db.writer, err = dialect.pools()
	if err != nil {
		return nil, db.explain(ctx, err)
	}
	db.readers.SetMaxOpenConns(maxReaders)
	db.readers.SetMaxIdleConns(maxReaders)
	db.readers.SetConnMaxIdleTime(time.Minute)
	db.writer.SetMaxOpenConns(1)
	if db.asItIs {
		return db, nil
	}

	err = dialect.setUp(ctx, db)
	if err != nil {
		_ = db.closePools()
		return nil, db.explain(ctx, err)
	}
	return db, nil
}

func dialectFor(url string, limits limits) (dialect, error) {
	scheme, rest, _ := strings.Cut(url, ":")
	switch {
	case scheme == "sqlite":
		return newSQLite(rest, limits)
	case (scheme == "postgres" || scheme == "postgresql") && strings.HasPrefix(rest, "//"):
		return newPostgres(url, limits)
	default:
		return nil, errors.New("the history's URL must start with postgres://, postgresql:// or sqlite: and a path")
	}
}

// Close closes the connections.
func (db *DB) Close() error {
	if !db.asItIs {
		db.dialect.end(db)
	}
	return db.closePools()
}

func (db *DB) closePools() error {
	return errors.Join(db.readers.Close(), db.writer.Close())
}

// Identity returns the random ID that this history was created with, and whether [DB.MarkPaired] was ever called.
func (db *DB) Identity(ctx context.Context) (id string, paired bool, _ error) {
	err := db.queryRow(ctx, `SELECT id, paired <> 0 FROM runnel_identity`, nil, &id, &paired)
	if errors.Is(err, ErrNotFound) {
		return "", false, db.problem(damaged, errors.New("the table runnel_identity is empty"))
	}
	return id, paired, err
}

// MarkPaired records that a live store uses this history.
func (db *DB) MarkPaired(ctx context.Context) error {
	return db.write(ctx, func(tx *transaction) error {
		return tx.exec(`UPDATE runnel_identity SET paired = 1`)
	})
}

// micros returns a time as it is stored.
func micros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

// storedTime scans what micros returned.
type storedTime time.Time

func (t *storedTime) Scan(value any) error {
	count, ok := value.(int64)
	if !ok {
		return errors.New("a time is not a number")
	}
	*t = storedTime{}
	if count != 0 {
		*t = storedTime(time.UnixMicro(count))
	}
	return nil
}
