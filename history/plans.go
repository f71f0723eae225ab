package history

import "context"

// SavePlan stores a plan. It is kept while any stored run has it, and for an hour more.
func (db *DB) SavePlan(ctx context.Context, hash, content []byte) error {
	packed := pack(append([]byte{}, content...)) // never nil, which would mean that it was not saved
	return db.write(ctx, func(tx *transaction) error {
		return tx.exec(`INSERT INTO runnel_plans (hash, run_count, use_time, content) VALUES ($1, 0, $2, $3)
			ON CONFLICT (hash) DO UPDATE SET use_time = excluded.use_time, content = excluded.content`,
			hash, micros(db.now()), packed)
	})
}

// Plan returns a plan's content.
func (db *DB) Plan(ctx context.Context, hash []byte) ([]byte, error) {
	var packed []byte
	query := `SELECT content FROM runnel_plans WHERE hash = $1 AND content IS NOT NULL`
	err := db.queryRow(ctx, query, []any{hash}, &packed)
	if err != nil {
		return nil, err
	}
	content, err := unpack(packed)
	return content, db.explain(ctx, err)
}

// countPlanUses adds to the number of runs that have each plan, by its hash. Counting costs a step for each
// transaction, where an index of runs by plan would cost one for each run.
func (tx *transaction) countPlanUses(changes map[string]int64) error {
	for hash, change := range changes {
		if hash == "" {
			continue
		}
		err := tx.exec(`INSERT INTO runnel_plans (hash, run_count, use_time) VALUES ($1, $2, $3) ON CONFLICT (hash)
			DO UPDATE SET run_count = runnel_plans.run_count + excluded.run_count, use_time = excluded.use_time`,
			[]byte(hash), change, micros(tx.db.now()))
		if err != nil {
			return err
		}
	}
	return nil
}
