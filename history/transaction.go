package history

import (
	"context"
	"database/sql"
	"time"
)

// transaction is the one transaction that writes. Its methods return a Problem or the caller's context's error.
type transaction struct {
	db  *DB
	sql *sql.Tx

	caller context.Context
	// ctx ends when the watchdog fires. Each step restarts the watchdog, so a transaction may take long, but not stall.
	ctx      context.Context
	watchdog *time.Timer
}

// write runs work in a transaction, and commits unless work returns an error, which is returned as it is.
func (db *DB) write(ctx context.Context, work func(*transaction) error) error {
	release, err := db.takeWriter(ctx)
	if err != nil {
		return err
	}
	defer release()
	return db.transact(ctx, work)
}

// transact is write for a caller that has taken the writer.
func (db *DB) transact(ctx context.Context, work func(*transaction) error) (err error) {
	watched, cancel := context.WithCancel(ctx)
	defer cancel()
	tx := &transaction{db: db, caller: ctx, ctx: watched, watchdog: time.AfterFunc(db.limits.write, cancel)}
	defer tx.watchdog.Stop()

	// Whatever Postgres's default is, each statement must see what the lock's last holder committed.
	tx.sql, err = db.writer.BeginTx(watched, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return tx.endStep(err)
	}
	defer func() { _ = tx.sql.Rollback() }()

	err = db.dialect.begin(tx)
	if err != nil {
		return err
	}
	err = work(tx)
	if err != nil {
		return err
	}
	return tx.endStep(tx.sql.Commit())
}

// takeWriter waits for this process's earlier writes.
func (db *DB) takeWriter(ctx context.Context) (release func(), _ error) {
	select {
	case db.writing <- struct{}{}:
		return func() { <-db.writing }, nil
	case <-time.After(db.limits.write):
		return nil, db.explain(ctx, errTimeout)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (tx *transaction) endStep(err error) error {
	tx.watchdog.Reset(tx.db.limits.write)
	return tx.db.explain(tx.caller, overdue(tx.ctx, err))
}

func (tx *transaction) exec(query string, args ...any) error {
	_, err := tx.sql.ExecContext(tx.ctx, query, tx.db.bind(args)...)
	return tx.endStep(err)
}

// query calls visit for each row. The transaction cannot be used meanwhile.
func (tx *transaction) query(query string, args []any, visit func(row) error) error {
	return tx.endStep(tx.db.visitRows(tx.ctx, tx.sql, query, args, visit))
}

// insertBytes is roughly the most that one statement inserts.
const insertBytes = 4 << 20

// insert adds rows in bulk, and may change them. Each value is a string, an int64, a float64 or a []byte.
func (tx *transaction) insert(table string, columns []string, rows [][]any) error {
	for len(rows) > 0 {
		count, size := 0, 0
		for count < len(rows) && size < insertBytes {
			size += escapeRow(rows[count])
			count++
		}
		err := tx.endStep(tx.db.dialect.insert(tx, table, columns, rows[:count]))
		if err != nil {
			return err
		}
		rows = rows[count:]
	}
	return nil
}

// escapeRow escapes a row's text in place, and returns the row's rough size.
func escapeRow(values []any) (size int) {
	for i, value := range values {
		switch value := value.(type) {
		case string:
			size += len(value)
			if !isPlain(value) {
				values[i] = escape(value)
			}
		case []byte:
			size += len(value)
		}
	}
	return size + 8*len(values)
}
