package history

import "context"

// SmallExchanges is [DB.Exchanges] for many runs. It leaves out those whose exchange takes over 8 KiB when it is
// compressed, which only release 0.1.0 stored.
func (db *DB) SmallExchanges(ctx context.Context, ids []string) (map[string][]byte, error) {
	return db.queryPacked(ctx, `SELECT id, exchange FROM runnel_run_records
		WHERE coalesce(length(exchange), 0) <= 8192 AND id `+db.dialect.in("$1"), ids)
}
