package history

import (
	"context"
	"errors"
	"math"
	"strings"
)

// This file keeps what the items of a batch bring with them, from their upload until the batch is deleted. A payload
// is named by its digest, so it never changes, and all items and retries that have it share one copy.

// Reserve is how many bytes of a SQLite history's disk an upload leaves free. By default Redis needs that disk too.
const Reserve = 512 << 20

const (
	// Every payloadKey starts with payloadPrefix, which no run's ID does.
	payloadPrefix = "batch/"
	// afterPayloads sorts after every payloadKey, since "0" follows "/".
	afterPayloads = "batch0"
	// chunkRemovalsPerTransaction is lower than removalsPerTransaction, because SQLite overwrites what it deletes.
	chunkRemovalsPerTransaction = 64
)

// payloadKey returns what the chunks of a batch's payload have in place of a run's ID.
func payloadKey(batchID, digest string) string { return payloadPrefix + batchID + "/" + digest }

// afterPayloadsOf returns a text that sorts after the keys of a batch's payloads, and before those of the next batch.
func afterPayloadsOf(batchID string) string { return payloadPrefix + batchID + "0" }

// SaveBatchPayloads stores the chunks of some payloads, by their digests, in one transaction. It skips those that are
// stored already, and all of them if the batch has been deleted. An upload is of any size, so it is refused before it
// has filled the disk: see [IsFull].
func (db *DB) SaveBatchPayloads(ctx context.Context, tenant, batchID string, payloads map[string][]Chunk) error {
	// Compression comes first, so that other writers do not wait for it.
	var keys []string
	rowsByKey := make(map[string][][]any, len(payloads))
	for digest, chunks := range payloads {
		key := payloadKey(batchID, digest)
		keys = append(keys, key)
		for _, chunk := range chunks {
			rowsByKey[key] = append(rowsByKey[key], []any{key, chunk.Name, pack(chunk.Data)})
		}
	}

	return db.write(ctx, func(tx *transaction) error {
		alive, err := withoutDeleted(tx, []Batch{{ID: batchID, Tenant: tenant, Version: math.MaxInt64}})
		if err != nil || len(alive) == 0 {
			return err
		}
		var stored []string
		query := `SELECT DISTINCT run_id FROM runnel_run_chunks WHERE run_id ` + db.dialect.in("$1")
		err = tx.query(query, []any{keys}, appendTo(&stored))
		if err != nil {
			return err
		}
		for _, key := range stored {
			delete(rowsByKey, key)
		}
		var rows [][]any
		for _, key := range keys {
			rows = append(rows, rowsByKey[key]...)
		}
		if len(rows) == 0 {
			return nil
		}
		if err := db.checkReserve(); err != nil {
			return err
		}
		return tx.insert("runnel_run_chunks", chunkColumns, rows)
	})
}

func (db *DB) checkReserve() error {
	free, err := db.dialect.freeBytes()
	if err != nil {
		return db.problem(diskFailed, err)
	}
	if free < db.limits.reserve {
		return db.problem(diskFull, errors.New("the rest is kept free of uploads"))
	}
	return nil
}

// ReadBatchPayload is [DB.ReadChunks] for a payload of a batch.
func (db *DB) ReadBatchPayload(ctx context.Context, batchID, digest string, names []string) ([][]byte, error) {
	return db.ReadChunks(ctx, payloadKey(batchID, digest), names)
}

// NextBatchWithPayloads returns the first ID after the given one of a batch that has payloads, or "" if there is none.
func (db *DB) NextBatchWithPayloads(ctx context.Context, after string) (string, error) {
	var key string
	query := `SELECT run_id FROM runnel_run_chunks WHERE run_id > $1 AND run_id < $2 ORDER BY run_id LIMIT 1`
	err := db.queryRow(ctx, query, []any{afterPayloadsOf(after), afterPayloads}, &key)
	if errors.Is(err, ErrNotFound) {
		return "", nil
	}
	batchID, _, _ := strings.Cut(strings.TrimPrefix(key, payloadPrefix), "/")
	return batchID, err
}

// DeleteUnusedPayloads removes a batch's payloads, unless a run of that batch is stored.
func (db *DB) DeleteUnusedPayloads(ctx context.Context, batchID string) error {
	var runs []string
	query := `SELECT id FROM runnel_run_records WHERE batch_id = $1 AND batch_id <> '' LIMIT 1`
	err := db.query(ctx, query, []any{batchID}, appendTo(&runs))
	for more := len(runs) == 0; more && err == nil; {
		err = db.write(ctx, func(tx *transaction) (err error) {
			more, err = tx.removeSomePayloads([]string{batchID})
			return err
		})
	}
	return err
}

// removeCoveredPayloads is removeSomePayloads for the batches that some deletions cover.
func (tx *transaction) removeCoveredPayloads(deletions []Deletion) (more bool, _ error) {
	var batchIDs []string
	for _, deletion := range deletions {
		switch deletion.Scope {
		case ScopeBatch:
			batchIDs = append(batchIDs, deletion.Name)
		case ScopeUser:
			query := `SELECT id FROM runnel_batches WHERE ` + covered("end_user")
			if err := tx.query(query, deletion.args(), appendTo(&batchIDs)); err != nil {
				return false, err
			}
		}
	}
	return tx.removeSomePayloads(batchIDs)
}

// removeSomePayloads does one transaction's share of removing the payloads of batches.
func (tx *transaction) removeSomePayloads(batchIDs []string) (more bool, _ error) {
	var keys []string // one for each chunk
	for i := 0; i < len(batchIDs) && !more; i++ {
		args := []any{payloadKey(batchIDs[i], ""), afterPayloadsOf(batchIDs[i]), chunkRemovalsPerTransaction}
		query := `SELECT run_id FROM runnel_run_chunks WHERE run_id > $1 AND run_id < $2 ORDER BY run_id LIMIT $3`
		if err := tx.query(query, args, appendTo(&keys)); err != nil {
			return false, err
		}
		more = len(keys) >= chunkRemovalsPerTransaction
	}
	if len(keys) == 0 {
		return false, nil
	}
	return more, tx.exec(`DELETE FROM runnel_run_chunks WHERE run_id `+tx.db.dialect.in("$1"), keys)
}
