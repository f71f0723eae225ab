package history

import (
	"context"
	"crypto/rand"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
	"strings"
	"text/template"
	"time"

	"github.com/pressly/goose/v3"
)

//go:embed migrations/*.sql
var migrationFiles embed.FS

// migrationTimeout bounds the migrations, which may have to go through every stored run.
const migrationTimeout = 30 * time.Minute

// schemaWords are what a migration's template may use for the differences between the databases.
type schemaWords struct {
	// Key is the type of text that is compared or sorted. It compares byte by byte.
	Key string
	// Bytes is the type of binary data.
	Bytes string
	// SmallRows may follow the definition of a table whose rows are little more than their primary key.
	SmallRows string
	// Postgres is for anything else.
	Postgres bool
}

// migrate applies the migrations that the database lacks.
func (db *DB) migrate(
	ctx context.Context, dialect goose.Dialect, words schemaWords, options ...goose.ProviderOption,
) error {
	migrations, err := migrationsFor(words)
	if err != nil {
		return err
	}
	options = append(options, goose.WithTableName("runnel_migrations"), goose.WithDisableGlobalRegistry(true),
		goose.WithGoMigrations(migrations...))
	provider, err := goose.NewProvider(dialect, db.writer, nil, options...)
	if err != nil {
		return err
	}

	brief, cancel := context.WithTimeout(ctx, db.limits.write)
	defer cancel()
	current, target, err := provider.GetVersions(brief)
	if err != nil || current == target {
		return overdue(brief, err)
	}
	if current > target {
		return db.problem(tooNew, fmt.Errorf("its schema is version %d, and this release knows %d", current, target))
	}
	if current > 0 {
		db.logger.Info("upgrading the history's tables", "from", current, "to", target)
	}
	long, cancel := context.WithTimeout(ctx, migrationTimeout)
	defer cancel()
	_, err = provider.Up(long)
	return overdue(long, err)
}

func migrationsFor(words schemaWords) ([]*goose.Migration, error) {
	paths, err := fs.Glob(migrationFiles, "migrations/*.sql")
	if err != nil {
		return nil, err
	}
	var migrations []*goose.Migration
	for _, path := range paths {
		version, err := goose.NumericComponent(path)
		if err != nil {
			return nil, err
		}
		apply := func(ctx context.Context, tx *sql.Tx) error {
			err := runScript(ctx, tx, path, words)
			if err == nil && version == 1 {
				_, err = tx.ExecContext(ctx, `INSERT INTO runnel_identity (id, paired) VALUES ($1, 0)`, rand.Text())
			}
			return err
		}
		migrations = append(migrations, goose.NewGoMigration(version, &goose.GoFunc{RunTx: apply}, nil))
	}
	return migrations, nil
}

func runScript(ctx context.Context, tx *sql.Tx, path string, words schemaWords) error {
	source, err := template.ParseFS(migrationFiles, path)
	if err != nil {
		return err
	}
	var script strings.Builder
	err = source.Execute(&script, words)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, script.String())
	return err
}
