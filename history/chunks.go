package history

import "context"

// chunksPerInsert bounds both the chunks in memory and the time for which a transaction is silent.
const chunksPerInsert = 8

var chunkColumns = []string{"run_id", "name", "data"}

func (tx *transaction) insertChunks(runs []packedRun) error {
	var rows [][]any
	flush := func() error {
		full := rows
		rows = nil
		return tx.insert("runnel_run_chunks", chunkColumns, full)
	}
	for _, run := range runs {
		if run.Chunks == nil {
			continue
		}
		for chunk, err := range run.Chunks {
			if err != nil {
				return err
			}
			rows = append(rows, []any{run.ID, chunk.Name, pack(chunk.Data)})
			if len(rows) < chunksPerInsert {
				continue
			}
			err = flush()
			if err != nil {
				return err
			}
		}
	}
	return flush()
}

// ReadChunks returns a run's chunks in the order of their names, or ErrNotFound if any is missing.
func (db *DB) ReadChunks(ctx context.Context, id string, names []string) ([][]byte, error) {
	query := `SELECT name, data FROM runnel_run_chunks WHERE run_id = $1 AND name ` + db.dialect.in("$2")
	found, err := db.queryPacked(ctx, query, id, names)
	if err != nil {
		return nil, err
	}
	chunks := make([][]byte, len(names))
	for i, name := range names {
		data, ok := found[name]
		if !ok {
			return nil, ErrNotFound
		}
		chunks[i] = data
	}
	return chunks, nil
}

// ChunkNames returns the names of a run's chunks, in byte order. An unknown run has none.
func (db *DB) ChunkNames(ctx context.Context, id string) ([]string, error) {
	var names []string
	query := `SELECT name FROM runnel_run_chunks WHERE run_id = $1 ORDER BY name`
	err := db.query(ctx, query, []any{id}, appendTo(&names))
	return names, err
}
