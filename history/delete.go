package history

import (
	"context"
	"fmt"
)

// removalsPerTransaction keeps transactions short, so that other writers get their turns.
const removalsPerTransaction = 1000

// scopeDescendants is the part of a run's deletion that covers its descendants.
const scopeDescendants Scope = "descendants"

// scopeColumns has the column of a run's row that names each scope.
var scopeColumns = map[Scope]string{
	ScopeRun:     "id",
	ScopeSession: "session_id",
	ScopeBatch:   "batch_id",
	ScopeUser:    "end_user",

	scopeDescendants: "root_id",
}

// Delete removes what the deletions cover, and keeps out the copies that arrive later.
//
// One transaction does all of that for up to 1,000 runs. More runs, or a batch's payloads, take further transactions,
// so that a large batch holds up no other writer.
// When Delete returns nil they are all gone. After an error some may be left: call it again.
func (db *DB) Delete(ctx context.Context, deletions []Deletion) error {
	for _, deletion := range deletions {
		if scopeColumns[deletion.Scope] == "" {
			return fmt.Errorf("a deletion has the unknown scope %q", deletion.Scope)
		}
	}
	left := withDescendants(deletions)
	for hasStarted := false; len(left) > 0; {
		err := db.write(ctx, func(tx *transaction) (err error) {
			if !hasStarted {
				hasStarted, err = tx.startDeletions(deletions)
			}
			if err != nil || !hasStarted {
				return err
			}
			left, err = tx.removeCoveredRuns(left)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// withDescendants puts a deletion of its descendants before that of each run, so that none is left without its root.
func withDescendants(deletions []Deletion) (all []Deletion) {
	for _, deletion := range deletions {
		if deletion.Scope == ScopeRun {
			all = append(all, Deletion{scopeDescendants, deletion.Tenant, deletion.Name, deletion.Version})
		}
		all = append(all, deletion)
	}
	return all
}

// startDeletions records deletions, and removes the sessions and batches that they cover. It does that only once the
// payloads of those batches are gone, because nothing but a batch's row leads from its user to them.
func (tx *transaction) startDeletions(deletions []Deletion) (hasStarted bool, _ error) {
	more, err := tx.removeCoveredPayloads(deletions)
	if err != nil || more {
		return false, err
	}
	for _, deletion := range deletions {
		err = tx.startDeletion(deletion)
		if err != nil {
			return false, err
		}
	}
	return true, nil
}

func (tx *transaction) startDeletion(deletion Deletion) error {
	err := tx.recordDeletion(deletion)
	if err != nil {
		return err
	}
	where := covered("id")
	if deletion.Scope == ScopeUser {
		where = covered("end_user")
	}
	if deletion.Scope == ScopeSession || deletion.Scope == ScopeUser {
		err = tx.removeSessions(where, deletion.args()...)
	}
	if err != nil {
		return err
	}
	if deletion.Scope == ScopeBatch || deletion.Scope == ScopeUser {
		err = tx.removeBatches(where, deletion.args()...)
	}
	return err
}

// covered returns the condition that a deletion covers a row, given the column that names its scope.
func covered(column string) string {
	return fmt.Sprintf(`%[1]s IN ($1, $1) AND %[1]s <> '' AND tenant = $2 AND version <= $3`, column)
}

// args returns the arguments of covered.
func (d Deletion) args() []any { return []any{d.Name, d.Tenant, int64(d.Version)} }

// removeCoveredRuns does one transaction's share of deletions, and returns those that may cover more runs.
func (tx *transaction) removeCoveredRuns(deletions []Deletion) (left []Deletion, _ error) {
	var ids []string
	for len(deletions) > 0 {
		column := scopeColumns[deletions[0].Scope]
		// Only the column's own index gives this order: see listing.query.
		query := fmt.Sprintf(`SELECT id FROM runnel_run_records WHERE %s ORDER BY %s, id LIMIT $4`,
			covered(column), column)
		err := tx.query(query, append(deletions[0].args(), removalsPerTransaction-len(ids)), appendTo(&ids))
		if err != nil {
			return nil, err
		}
		if len(ids) == removalsPerTransaction {
			break
		}
		deletions = deletions[1:]
	}
	return deletions, tx.removeRuns(ids)
}

// removeRuns removes runs with all that is stored of them.
func (tx *transaction) removeRuns(ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	in := tx.db.dialect.in("$1")
	plans := map[string]int64{}
	err := tx.query(`DELETE FROM runnel_run_records WHERE id `+in+` RETURNING plan`, []any{ids}, func(r row) error {
		var hash []byte
		err := r.scan(&hash)
		plans[string(hash)]--
		return err
	})
	if err != nil {
		return err
	}
	for _, table := range []string{"runnel_run_labels", "runnel_run_segments", "runnel_run_chunks"} {
		err = tx.exec(`DELETE FROM `+table+` WHERE run_id `+in, ids)
		if err != nil {
			return err
		}
	}
	return tx.countPlanUses(plans)
}
