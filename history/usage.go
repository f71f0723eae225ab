package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/ledger"
)

var (
	usageKeyColumns  = []string{"day", "tenant", "source", "end_user", "agent", "model"}
	totalsKeyColumns = []string{"day", "tenant", "source", "agent", "model"}
	// usageCountColumns are in the order of [ledger.Counts].
	usageCountColumns = []string{
		"runs", "model_calls", "input_tokens", "output_tokens", "cost_nano_usd",
		"cache_read_tokens", "cache_write_tokens", "reasoning_tokens",
		"estimated_calls", "estimated_input_tokens", "estimated_output_tokens", "estimated_cost_nano_usd",
		"failed_runs",
	}
)

// eachCountColumn formats each count's column, and joins the results with commas.
func eachCountColumn(format string) string {
	parts := make([]string, len(usageCountColumns))
	for i, column := range usageCountColumns {
		parts[i] = fmt.Sprintf(format, column)
	}
	return strings.Join(parts, ", ")
}

const usageRevisionQuery = `SELECT coalesce(max(revision), 0) FROM runnel_usage_revisions WHERE tenant = $1`

// UsageRevision returns a number that changes whenever a tenant's usage is written.
func (db *DB) UsageRevision(ctx context.Context, tenant string) (revision int64, _ error) {
	err := db.queryRow(ctx, usageRevisionQuery, []any{tenant}, &revision)
	return revision, err
}

func (tx *transaction) raiseUsageRevision(tenant string) error {
	return tx.exec(`INSERT INTO runnel_usage_revisions (tenant, revision) VALUES ($1, 1)
		ON CONFLICT (tenant) DO UPDATE SET revision = runnel_usage_revisions.revision + 1`, tenant)
}

// SaveSheet stores a sheet in place of any earlier copy. revision is what [DB.UsageRevision] said before the sheet
// was read. If that has changed, nothing is saved, since the sheet may be older than the stored copy, or may name a
// user who has been erased.
func (db *DB) SaveSheet(ctx context.Context, sheet ledger.Sheet, revision int64) (saved bool, _ error) {
	rows := make([][]any, len(sheet.Rows))
	for i, r := range sheet.Rows {
		rows[i] = withCounts(r.Counts, sheet.Day, sheet.Tenant, sheet.Source, r.User, r.Agent, r.Model)
	}
	var current int64
	err := db.write(ctx, func(tx *transaction) error {
		err := tx.query(usageRevisionQuery, []any{sheet.Tenant}, func(r row) error { return r.scan(&current) })
		if err != nil || current != revision {
			return err
		}
		err = tx.exec(`DELETE FROM runnel_usage WHERE day = $1 AND tenant = $2 AND source = $3`,
			sheet.Day, sheet.Tenant, sheet.Source)
		if err != nil {
			return err
		}
		err = tx.insert("runnel_usage", slices.Concat(usageKeyColumns, usageCountColumns), rows)
		if err != nil {
			return err
		}
		err = tx.saveTotals(sheet)
		if err != nil {
			return err
		}
		return tx.raiseUsageRevision(sheet.Tenant)
	})
	return err == nil && current == revision, err
}

// saveTotals stores a sheet's sums over its end users. Anonymizing a user leaves those as they are.
func (tx *transaction) saveTotals(sheet ledger.Sheet) error {
	totals := map[ledger.Key]ledger.Counts{}
	for _, r := range sheet.Rows {
		key := ledger.Key{Agent: r.Agent, Model: r.Model}
		sum := totals[key]
		sum.Add(r.Counts)
		totals[key] = sum
	}
	var rows [][]any
	for key, sum := range totals {
		rows = append(rows, withCounts(sum, sheet.Day, sheet.Tenant, sheet.Source, key.Agent, key.Model))
	}
	err := tx.exec(`DELETE FROM runnel_usage_totals WHERE day = $1 AND tenant = $2 AND source = $3`,
		sheet.Day, sheet.Tenant, sheet.Source)
	if err != nil {
		return err
	}
	return tx.insert("runnel_usage_totals", slices.Concat(totalsKeyColumns, usageCountColumns), rows)
}

func withCounts(counts ledger.Counts, values ...any) []any {
	for _, count := range counts {
		values = append(values, count)
	}
	return values
}

// AnonymizeUsage adds an end user's usage to the tenant's usage without a user, and deletes it. No sheet that was
// read before this can be saved after it.
func (db *DB) AnonymizeUsage(ctx context.Context, tenant, user string) error {
	if user == "" {
		return errors.New("anonymizing usage needs a user")
	}
	fold := fmt.Sprintf(`INSERT INTO runnel_usage (%[1]s, %[2]s)
		SELECT day, tenant, source, '', agent, model, %[2]s FROM runnel_usage WHERE tenant = $1 AND end_user = $2
		ON CONFLICT (%[1]s) DO UPDATE SET %[3]s`,
		strings.Join(usageKeyColumns, ", "), eachCountColumn("%s"),
		eachCountColumn("%[1]s = runnel_usage.%[1]s + excluded.%[1]s"))
	return db.write(ctx, func(tx *transaction) error {
		err := tx.exec(fold, tenant, user)
		if err != nil {
			return err
		}
		err = tx.exec(`DELETE FROM runnel_usage WHERE tenant = $1 AND end_user = $2`, tenant, user)
		if err != nil {
			return err
		}
		return tx.raiseUsageRevision(tenant)
	})
}

// AddUsage adds the stored usage to a query's page, apart from that of some sheets. It adds up one day at a time,
// so that no statement takes longer for a longer range.
func (db *DB) AddUsage(ctx context.Context, query ledger.Query, except []ledger.SheetID, page *ledger.Page) error {
	skipped := map[string][]string{} // by day
	for _, sheet := range except {
		skipped[sheet.Day] = append(skipped[sheet.Day], sheet.Tenant+" "+sheet.Source)
	}
	from := query.FirstDay
	if query.GroupBy.Day && query.After != nil {
		from = max(from, query.After.Day)
	}
	for found := 0; !query.GroupBy.Day || found < query.Count; { // later days' groups would not fit on the page
		var day string
		err := db.queryRow(ctx, `SELECT day FROM runnel_usage WHERE day >= $1 AND day <= $2 ORDER BY day LIMIT 1`,
			[]any{from, query.LastDay}, &day)
		if errors.Is(err, ErrNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		statement, args := db.usageOfDay(query, day, skipped[day])
		err = db.query(ctx, statement, args, func(r row) error {
			var group ledger.Row
			targets := []any{&group.Day, &group.Tenant, &group.User, &group.Agent, &group.Model}
			for i := range group.Counts {
				targets = append(targets, &group.Counts[i])
			}
			err := r.scan(targets...)
			page.AddGroup(group)
			found++
			return err
		})
		if err != nil {
			return err
		}
		from = day + "+" // this sorts between the day and the next
	}
	return nil
}

// usageOfDay returns the statement for those of a day's groups that can be on a query's page.
func (db *DB) usageOfDay(query ledger.Query, day string, skipped []string) (string, []any) {
	var args parameters
	conditions := []string{"day = " + args.add(day)}
	if len(skipped) > 0 {
		conditions = append(conditions, "NOT (tenant || ' ' || source) "+db.dialect.in(args.add(skipped)))
	}
	var after ledger.Key
	if query.After != nil {
		after = *query.After
	}
	var selected, grouped, cursor []string
	for _, field := range []struct {
		column, filter, after string
		isGrouped             bool
	}{
		{"day", "", after.Day, query.GroupBy.Day},
		{"tenant", query.Tenant, after.Tenant, query.GroupBy.Tenant},
		{"end_user", query.User, after.User, query.GroupBy.User},
		{"agent", query.Agent, after.Agent, query.GroupBy.Agent},
		{"model", query.Model, after.Model, query.GroupBy.Model},
	} {
		if field.filter != "" {
			conditions = append(conditions, field.column+" = "+args.add(field.filter))
		}
		if !field.isGrouped {
			selected = append(selected, "''")
			continue
		}
		selected = append(selected, field.column)
		grouped = append(grouped, field.column)
		if query.After != nil {
			cursor = append(cursor, args.add(field.after))
		}
	}
	if len(cursor) > 0 {
		isLater := fmt.Sprintf("(%s) > (%s)", strings.Join(grouped, ", "), strings.Join(cursor, ", "))
		conditions = append(conditions, isLater)
	}
	table := "runnel_usage_totals"
	if query.User != "" || query.GroupBy.User {
		table = "runnel_usage"
	}
	// With the one day among the groups, a sum of nothing has no row.
	groups := strings.Join(append(grouped, "day"), ", ")
	return fmt.Sprintf(`SELECT %s, %s FROM %s WHERE %s GROUP BY %[5]s ORDER BY %[5]s LIMIT %d`,
		strings.Join(selected, ", "), eachCountColumn("CAST(sum(%s) AS BIGINT)"), table, allOf(conditions), groups,
		query.Count), args
}
