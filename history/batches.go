package history

import (
	"context"
	"math"
	"slices"
)

const itemsPerPage = 1000

const batchColumns = `id, version, tenant, end_user, request, fingerprint, end_time, expire_time, record, spec`

// SaveBatch stores a batch and the IDs of its items, by the same rules as [DB.SaveRuns].
func (db *DB) SaveBatch(ctx context.Context, batch Batch, items []string) error {
	record := []any{
		batch.ID, int64(batch.Version), batch.Tenant, batch.User, batch.Request, batch.Fingerprint,
		micros(batch.Ended), micros(batch.Expires), pack(batch.Record), pack(batch.Spec),
	}
	var pages [][]any
	for page := range slices.Chunk(items, itemsPerPage) {
		pages = append(pages, []any{batch.ID, int64(len(pages)), packList(page)})
	}

	return db.write(ctx, func(tx *transaction) error {
		alive, err := withoutDeleted(tx, []Batch{batch})
		if err != nil || len(alive) == 0 {
			return err
		}
		var current []string
		err = tx.query(`SELECT id FROM runnel_batches WHERE id = $1 AND version >= $2`,
			[]any{batch.ID, int64(batch.Version)}, appendTo(&current))
		if err != nil || len(current) > 0 {
			return err
		}
		err = tx.removeBatches(`id = $1`, batch.ID)
		if err != nil {
			return err
		}
		err = tx.insert("runnel_batches", columnNames(batchColumns), [][]any{record})
		if err != nil {
			return err
		}
		return tx.insert("runnel_batch_items", []string{"batch_id", "page", "run_ids"}, pages)
	})
}

// removeBatches removes the batches that meet a condition, but not their runs.
func (tx *transaction) removeBatches(where string, args ...any) error {
	var ids []string
	err := tx.query(`DELETE FROM runnel_batches WHERE `+where+` RETURNING id`, args, appendTo(&ids))
	if err != nil || len(ids) == 0 {
		return err
	}
	return tx.exec(`DELETE FROM runnel_batch_items WHERE batch_id `+tx.db.dialect.in("$1"), ids)
}

// Batch returns a batch, and the IDs of up to count of its items from the index first on.
func (db *DB) Batch(ctx context.Context, tenant, id string, first int64, count int) (*Batch, []string, error) {
	var items []string
	// If the batch is replaced or deleted between the two reads, both are made again.
	batch, err := db.readBatch(ctx, tenant, id)
	for err == nil && count > 0 {
		var current bool
		items, current, err = db.readItems(ctx, batch, max(first, 0), int64(count))
		if err != nil || current {
			break
		}
		batch, err = db.readBatch(ctx, tenant, id)
	}
	if err != nil {
		return nil, nil, err
	}
	return batch, items, nil
}

func (db *DB) readBatch(ctx context.Context, tenant, id string) (*Batch, error) {
	var b Batch
	var record, spec []byte
	err := db.queryRow(ctx, `SELECT `+batchColumns+` FROM runnel_batches WHERE id = $1 AND (tenant = $2 OR $2 = '')`,
		[]any{id, tenant}, &b.ID, &b.Version, &b.Tenant, &b.User, &b.Request, &b.Fingerprint,
		(*storedTime)(&b.Ended), (*storedTime)(&b.Expires), &record, &spec)
	if err != nil {
		return nil, err
	}
	b.Record, err = unpack(record)
	if err != nil {
		return nil, db.explain(ctx, err)
	}
	b.Spec, err = unpack(spec)
	return &b, db.explain(ctx, err)
}

// readItems returns some items of a copy of a batch, and whether that copy is still the stored one.
func (db *DB) readItems(ctx context.Context, batch *Batch, first, count int64) (items []string, current bool, _ error) {
	last := first + min(count-1, math.MaxInt64-first)
	query := `SELECT run_ids FROM runnel_batches
		LEFT JOIN runnel_batch_items ON batch_id = id AND page BETWEEN $3 AND $4
		WHERE id = $1 AND version = $2 ORDER BY page`
	args := []any{batch.ID, int64(batch.Version), first / itemsPerPage, last / itemsPerPage}
	err := db.query(ctx, query, args, func(r row) error {
		current = true
		var packed []byte
		err := r.scan(&packed)
		if err != nil {
			return err
		}
		page, err := unpackList[string](packed)
		items = append(items, page...)
		return err
	})
	items = items[min(first%itemsPerPage, int64(len(items))):]
	return items[:min(count, int64(len(items)))], current, err
}

// BatchIDs returns up to count IDs that sort before the given one, in descending order. With an empty before, they
// start at the newest. Unless user is empty, they are of that end user's batches.
func (db *DB) BatchIDs(ctx context.Context, tenant, user, before string, count int) ([]string, error) {
	args := parameters{max(count, 0)}
	var where []string
	if tenant != "" {
		where = append(where, "tenant = "+args.add(tenant))
	}
	if user != "" {
		where = append(where, "end_user <> ''", "end_user = "+args.add(user))
	}
	if before != "" {
		where = append(where, "id < "+args.add(before))
	}
	var ids []string
	query := `SELECT id FROM runnel_batches WHERE ` + allOf(where) + ` ORDER BY id DESC LIMIT $1`
	err := db.query(ctx, query, args, appendTo(&ids))
	return ids, err
}
