package history

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
)

// The keys of Runnel's advisory locks: "runnel" in ASCII, and a number.
const (
	migrationLock = 0x72756e6e656c_0001
	writeLock     = 0x72756e6e656c_0002
)

// postgres is the dialect of a Postgres database.
type postgres struct {
	config *pgx.ConnConfig
	limits limits
}

// errPostgresURL quotes nothing, since any part of a URL that cannot be parsed may be the password.
var errPostgresURL = errors.New("the history's URL is not valid: write postgres://USER:PASSWORD@HOST:PORT/DATABASE, " +
	"percent-encode any of @ / ? # % in the password, and check the options and the files that they name")

func newPostgres(url string, limits limits) (dialect, error) {
	// With a bare @ or / in the password, part of it would pass for the host or the database, which messages show.
	_, address, _ := strings.Cut(url, "://")
	address, _, _ = strings.Cut(address, "?")
	server, database, _ := strings.Cut(address, "/")
	if strings.Count(server, "@") > 1 || strings.Contains(database, "@") {
		return nil, errPostgresURL
	}
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, errPostgresURL
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = limits.read
	}
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "runnel"
	}
	// Each query is planned for its own values. A plan kept from when the tables were small would scan them when large.
	if config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	return &postgres{config: config, limits: limits}, nil
}

func (p *postgres) String() string {
	return "Postgres at " + net.JoinHostPort(p.config.Host, strconv.Itoa(int(p.config.Port)))
}

func (p *postgres) pools() (readers, writer *sql.DB, _ error) {
	return stdlib.OpenDB(*p.config), stdlib.OpenDB(*p.config), nil
}

func (p *postgres) setUp(ctx context.Context, db *DB) error {
	var encoding string
	err := db.queryRow(ctx, `SHOW server_encoding`, nil, &encoding)
	if err != nil {
		return err
	}
	if encoding != "UTF8" && encoding != "SQL_ASCII" { // which stores any bytes
		return db.problem(wrongEncoding, fmt.Errorf("its encoding is %s", encoding))
	}
	// Asking once a second, it waits for as long as the other process's migrations may take.
	locker, err := lock.NewPostgresSessionLocker(lock.WithLockID(migrationLock),
		lock.WithLockTimeout(1, uint64(migrationTimeout.Seconds())), lock.WithUnlockTimeout(1, 1))
	if err != nil {
		return err
	}
	words := schemaWords{Key: `TEXT COLLATE "C"`, Bytes: "BYTEA", Postgres: true}
	return db.migrate(ctx, goose.DialectPostgres, words, goose.WithSessionLocker(impatientLocker{locker, p.limits}))
}

// impatientLocker has Postgres end the session of a process that freezes while it holds the migrations' lock.
type impatientLocker struct {
	lock.SessionLocker

	limits limits
}

func (l impatientLocker) SessionLock(ctx context.Context, conn *sql.Conn) error {
	// Postgres has idle_session_timeout from version 14 on.
	_, err := conn.ExecContext(ctx, `SELECT set_config(name, $1, false) FROM pg_settings
		WHERE name IN ('idle_session_timeout', 'idle_in_transaction_session_timeout')`,
		strconv.FormatInt(l.limits.idle.Milliseconds(), 10))
	if err != nil {
		return err
	}
	return l.SessionLocker.SessionLock(ctx, conn)
}

func (l impatientLocker) SessionUnlock(ctx context.Context, conn *sql.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, l.limits.read)
	defer cancel()
	err := l.SessionLocker.SessionUnlock(ctx, conn)
	if err != nil {
		return err
	}
	_, err = conn.ExecContext(ctx, `RESET ALL`)
	return err
}

// begin takes the lock, sets the timeouts by which the server takes it from a frozen client, and makes commits durable.
// The settings end with the transaction, so they work through a connection pooler.
func (p *postgres) begin(tx *transaction) error {
	return tx.exec(fmt.Sprintf(`SET LOCAL idle_in_transaction_session_timeout = %d;
		SET LOCAL lock_timeout = %d;
		SET LOCAL statement_timeout = %d;
		SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
		SELECT pg_advisory_xact_lock(%d)`,
		p.limits.idle.Milliseconds(), p.limits.lock.Milliseconds(), p.limits.write.Milliseconds(), int64(writeLock)))
}

func (p *postgres) end(*DB) {}

func (p *postgres) in(parameter string) string { return "= ANY(" + parameter + ")" }

func (p *postgres) list(values []string) any { return values }

// insert sends an array for each column, in one statement. COPY would do too, but no timeout of the server ends a
// COPY whose client has frozen.
func (p *postgres) insert(tx *transaction, table string, columns []string, rows [][]any) error {
	var args parameters
	arrays := make([]string, len(columns))
	for i := range columns {
		switch value := rows[0][i].(type) {
		case string:
			arrays[i] = args.add(columnOf[string](rows, i)) + "::text[]"
		case int64:
			arrays[i] = args.add(columnOf[int64](rows, i)) + "::bigint[]"
		case float64:
			arrays[i] = args.add(columnOf[float64](rows, i)) + "::float8[]"
		case []byte:
			arrays[i] = args.add(columnOf[[]byte](rows, i)) + "::bytea[]"
		default:
			return fmt.Errorf("cannot insert a %T", value)
		}
	}
	_, err := tx.sql.ExecContext(tx.ctx, fmt.Sprintf("INSERT INTO %s (%s) SELECT * FROM unnest(%s)",
		table, strings.Join(columns, ", "), strings.Join(arrays, ", ")), args...)
	return err
}

func columnOf[T any](rows [][]any, index int) []T {
	column := make([]T, len(rows))
	for i, values := range rows {
		column[i] = values[index].(T)
	}
	return column
}

// reclaim leaves the work to autovacuum.
func (p *postgres) reclaim(context.Context, *DB) error { return nil }

func (p *postgres) freeBytes() (uint64, error) { return math.MaxUint64, nil }

// sqlStates has the diagnoses of Postgres's error codes, and of their classes, which are the first two characters.
var sqlStates = map[string]diagnosis{
	"08":    unreachable,   // connection exception
	"25006": readOnly,      // read_only_sql_transaction
	"25P03": silent,        // idle_in_transaction_session_timeout
	"28":    signInRefused, // invalid authorization specification
	"3D000": missing,       // invalid_catalog_name
	"3F000": forbidden,     // invalid_schema_name: there is none to create tables in
	"40":    locked,        // transaction rollback, as after a deadlock
	"42501": forbidden,     // insufficient_privilege
	"42P01": damaged,       // undefined_table
	"53":    overloaded,    // insufficient resources
	"53100": diskFull,      // disk_full
	"55P03": locked,        // lock_not_available
	"57":    unreachable,   // operator intervention: it is starting or stopping
	"57014": silent,        // query_canceled
	"58":    diskFailed,    // system error
	"XX001": damaged,       // data_corrupted
	"XX002": damaged,       // index_corrupted
}

func (p *postgres) diagnose(err error) diagnosis {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return unreachable
	}
	for _, code := range []string{failure.Code, fmt.Sprintf("%.2s", failure.Code)} {
		diagnosis, known := sqlStates[code]
		if known {
			return diagnosis
		}
	}
	return unexplained
}
