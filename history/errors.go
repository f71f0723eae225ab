package history

import (
	"context"
	"errors"
	"fmt"
)

var (
	// ErrNotFound means that the history answered, and does not hold the thing.
	ErrNotFound = errors.New("not found in the history")
	// ErrUnavailable matches every [Problem].
	ErrUnavailable = errors.New("the history is unavailable")
)

// Problem is a failure of the database. It is returned as a pointer. Its Error is for logs and operators: it has the
// cause, the remedy and all detail, but never a password.
type Problem struct { //nolint:errname // it reads better, beside the errors that are no problem of the database
	// Cause is a short sentence with no host, path or secret, which is safe to show to callers.
	Cause string
	Err   error

	remedy  string
	passing bool
}

func (p *Problem) Error() string {
	text := p.Cause
	if p.remedy != "" {
		text += "; " + p.remedy
	}
	if p.Err != nil {
		text += " (" + p.Err.Error() + ")"
	}
	return text
}

// Is matches [ErrUnavailable].
func (p *Problem) Is(target error) bool { return target == ErrUnavailable }

func (p *Problem) Unwrap() error { return p.Err }

// NotReady reports whether waiting may cure an error, as when Postgres is not up yet.
func NotReady(err error) bool {
	problem, ok := errors.AsType[*Problem](err)
	return ok && problem.passing
}

// IsDamaged reports whether an error says that the value asked for is damaged, in a database that works otherwise.
func IsDamaged(err error) bool { return errors.Is(err, errMalformed) }

// IsFull reports whether an error says that the database's disk has no room for what was to be written.
func IsFull(err error) bool {
	problem, ok := errors.AsType[*Problem](err)
	return ok && problem.Cause == diskFull.cause
}

// diagnosis is one kind of Problem.
type diagnosis struct {
	cause, remedy string
	passing       bool // it may go away by itself
}

var (
	unreachable = diagnosis{
		cause:   "the history database cannot be reached",
		remedy:  "check that Postgres is running, and the host, port and sslmode in the URL",
		passing: true,
	}
	silent = diagnosis{
		cause:   "the history database does not answer in time",
		remedy:  "check whether it is frozen, overloaded or cut off",
		passing: true,
	}
	locked = diagnosis{
		cause:   "the history database is locked",
		remedy:  "end the other program's open transaction",
		passing: true,
	}
	overloaded = diagnosis{
		cause:   "the history database is short of connections or memory",
		remedy:  "raise its limits, such as max_connections",
		passing: true,
	}
	diskFull = diagnosis{
		cause:  "the history database's disk is full",
		remedy: "free some space or enlarge the disk",
	}
	diskFailed = diagnosis{
		cause:  "the history database's disk cannot be read or written",
		remedy: "check the disk, its free space and any limit on file size",
	}
	damaged = diagnosis{
		cause:  "the history database is damaged",
		remedy: "restore it from a backup",
	}
	noDatabase = diagnosis{
		cause:  "the history's file is not a SQLite database",
		remedy: "name another file, or restore this one from a backup",
	}
	foreign = diagnosis{
		cause:  "the history's file is another program's SQLite database",
		remedy: "name a file that does not exist yet",
	}
	noAccess = diagnosis{
		cause:  "the history's file cannot be opened for writing",
		remedy: "check that its folder exists, and that this user may write to both",
	}
	tooNew = diagnosis{
		cause:  "the history database was upgraded by a newer Runnel",
		remedy: "run that release or a later one",
	}
	signInRefused = diagnosis{
		cause:  "the history database refused the user name or password",
		remedy: "correct them in the URL, or let this client in through pg_hba.conf",
	}
	missing = diagnosis{
		cause:  "the history database does not exist",
		remedy: "create it with CREATE DATABASE, or correct its name in the URL",
	}
	forbidden = diagnosis{
		cause:  "the history database's user lacks a privilege",
		remedy: "make it the database's owner, or grant it CREATE on a schema in its search_path",
	}
	readOnly = diagnosis{
		cause:   "the history database is read-only",
		remedy:  "point the URL at the primary server",
		passing: true,
	}
	wrongEncoding = diagnosis{
		cause:  "the history database cannot hold all of Unicode",
		remedy: "create it with ENCODING 'UTF8'",
	}
	unexplained = diagnosis{
		cause: "the history database failed",
	}
)

// errTimeout stands in for the error of a context that this package ended. Callers must not take that for their own.
var errTimeout = errors.New("timed out")

// explain turns an error of the driver into a Problem, unless the caller has given up.
func (db *DB) explain(caller context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case caller.Err() != nil:
		return caller.Err()
	case errors.Is(err, ErrUnavailable):
		return err
	case errors.Is(err, errTimeout), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return db.problem(silent, errTimeout)
	case errors.Is(err, errMalformed):
		return db.problem(damaged, err)
	default:
		return db.problem(db.dialect.diagnose(err), err)
	}
}

func (db *DB) problem(d diagnosis, err error) error {
	return &Problem{Cause: d.cause, Err: fmt.Errorf("%s: %w", db.dialect, err), remedy: d.remedy, passing: d.passing}
}
