package history

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// querier is a pool or a transaction of database/sql.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// row is the current row of a query.
type row struct{ rows *sql.Rows }

// scan is [sql.Rows.Scan] that unescapes text.
func (r row) scan(targets ...any) error {
	err := r.rows.Scan(targets...)
	if err != nil {
		return fmt.Errorf("%w: %w", errMalformed, err)
	}
	for _, target := range targets {
		text, ok := target.(*string)
		if ok {
			*text = unescape(*text)
		}
	}
	return nil
}

// errEnough is what a visitor of rows returns to skip the rest.
var errEnough = errors.New("enough rows")

// query calls visit for each row. A connection is held meanwhile, so visit must not wait for anything.
func (db *DB) query(ctx context.Context, query string, args []any, visit func(row) error) error {
	bounded, cancel := context.WithTimeout(ctx, db.limits.read)
	defer cancel()
	return db.explain(ctx, overdue(bounded, db.visitRows(bounded, db.readers, query, args, visit)))
}

// queryRow scans the first row, or returns ErrNotFound.
func (db *DB) queryRow(ctx context.Context, query string, args []any, targets ...any) error {
	found := false
	err := db.query(ctx, query, args, func(r row) error {
		if found {
			return errEnough
		}
		found = true
		return r.scan(targets...)
	})
	if err == nil && !found {
		return ErrNotFound
	}
	return err
}

// appendTo returns a visitor that collects the rows of one text column.
func appendTo(texts *[]string) func(row) error {
	return func(r row) error {
		var text string
		err := r.scan(&text)
		*texts = append(*texts, text)
		return err
	}
}

func (db *DB) visitRows(ctx context.Context, from querier, query string, args []any, visit func(row) error) error {
	rows, err := from.QueryContext(ctx, query, db.bind(args)...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		err = visit(row{rows})
		if errors.Is(err, errEnough) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return rows.Err()
}

// overdue replaces an error that came of the context's end, which drivers report in many ways.
func overdue(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return errTimeout
	}
	return err
}

// bind returns arguments as the driver needs them.
func (db *DB) bind(args []any) []any {
	bound := make([]any, len(args))
	for i, arg := range args {
		switch arg := arg.(type) {
		case string:
			bound[i] = escape(arg)
		case []string:
			escaped := make([]string, len(arg))
			for j, text := range arg {
				escaped[j] = escape(text)
			}
			bound[i] = db.dialect.list(escaped)
		default:
			bound[i] = arg
		}
	}
	return bound
}

// parameters collects the arguments of a query that is put together from parts.
type parameters []any

// add returns the placeholder for a value.
func (p *parameters) add(value any) string {
	*p = append(*p, value)
	return "$" + strconv.Itoa(len(*p))
}

// allOf joins conditions, of which there may be none.
func allOf(conditions []string) string {
	if len(conditions) == 0 {
		return "TRUE"
	}
	return strings.Join(conditions, " AND ")
}
