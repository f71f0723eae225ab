package history

import (
	"context"
	"time"
)

// Limits are the limits that a test may change. A zero one stays as it is.
type Limits struct{ Read, Write, Lock, Idle, Search time.Duration }

// OpenWithLimits is Open for the tests of timeouts.
func OpenWithLimits(ctx context.Context, url string, changes Limits) (*DB, error) {
	limits := defaultLimits
	for limit, change := range map[*time.Duration]time.Duration{
		&limits.read: changes.Read, &limits.write: changes.Write, &limits.lock: changes.Lock,
		&limits.idle: changes.Idle, &limits.search: changes.Search,
	} {
		if change != 0 {
			*limit = change
		}
	}
	return open(ctx, Options{URL: url}, limits)
}

// SetClockAhead makes the history's clock run ahead of the real one.
func (db *DB) SetClockAhead(d time.Duration) {
	db.now = func() time.Time { return time.Now().Add(d) }
}

// SetReserve sets how many bytes of the disk an upload leaves free.
func (db *DB) SetReserve(bytes uint64) { db.limits.reserve = bytes }

// ExecOnWriter runs a statement on the connection that writes.
func (db *DB) ExecOnWriter(statement string) error {
	_, err := db.writer.Exec(statement)
	return err
}

// ListQuery returns the first query of ListRuns.
func (db *DB) ListQuery(tenant string, filter Filter) (string, []any) {
	query, args := listing{tenant: tenant, filter: filter}.query(51)
	return query, db.bind(args)
}

// ClearAllGaps clears the gap of every page of a SQLite history, and suspects even those that are no nodes.
func (db *DB) ClearAllGaps(ctx context.Context, pages int64) error {
	for number := range pages + 2 {
		db.dialect.(*sqlite).gaps.suspects[number] = true
	}
	return db.write(ctx, nothing)
}
