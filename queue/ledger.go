package queue

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/ledger"
	"github.com/runnel-dev/runnel/internal/store"
)

// Each partition has its own part of the ledger: see lua/lib/ledger.lua. A script call appends the charges of all
// its commits to a journal, with one command. Now and then, and before any read, the journal is added to the sheets,
// which answer queries, and to the totals of each month, which budgets are compared with. Nothing that happens to
// a run afterwards touches any of these.

// SheetRef is where a sheet can be read.
type SheetRef struct {
	Tenant, Day string
	p           *partition
}

func (r SheetRef) name() string { return r.Tenant + ":" + r.Day }

// StoredSheet is a sheet as it was read from Redis.
type StoredSheet struct {
	ledger.Sheet
	ref            SheetRef
	began, version string
}

// AddUsage adds the usage that Redis has to a query's page, and returns the sheets that it has counted. Any other
// sheet was either dropped before this returned, or begun after it was called.
func (q *Queue) AddUsage(
	ctx context.Context, query ledger.Query, page *ledger.Page,
) (counted []ledger.SheetID, err error) {
	var mu sync.Mutex
	err = q.eachSheet(ctx, query.Tenant, func(ctx context.Context, ref SheetRef) error {
		if !query.Covers(ref.Tenant, ref.Day) {
			return nil
		}
		sheet, err := ref.read(ctx, query.User)
		if sheet == nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		counted = append(counted, sheet.SheetID)
		for _, row := range sheet.Rows {
			page.Add(row)
		}
		return nil
	})
	return counted, err
}

// SheetsBefore returns the sheets of all days before one.
func (q *Queue) SheetsBefore(ctx context.Context, day string) (refs []SheetRef, err error) {
	var mu sync.Mutex
	err = q.eachSheet(ctx, "", func(_ context.Context, ref SheetRef) error {
		mu.Lock()
		defer mu.Unlock()
		if ref.Day < day {
			refs = append(refs, ref)
		}
		return nil
	})
	return refs, err
}

// ReadSheet returns a whole sheet, or nil if it has been dropped.
func (q *Queue) ReadSheet(ctx context.Context, ref SheetRef) (*StoredSheet, error) {
	return ref.read(ctx, "")
}

// DropSheet deletes a sheet, unless it has changed since it was read.
func (q *Queue) DropSheet(ctx context.Context, sheet *StoredSheet) error {
	_, err := sheet.ref.p.runner.Call(ctx, "drop_sheet", sheet.ref.name(), sheet.began, sheet.version)
	return err
}

// eachSheet visits the sheets of a tenant, or with "" those of all, in several partitions at once.
func (q *Queue) eachSheet(ctx context.Context, tenant string, visit func(context.Context, SheetRef) error) error {
	const slice = 1000
	return eachPartition(ctx, q.partitions, func(ctx context.Context, p *partition) error {
		after, before := "", "~" // no tenant's name has so high a character
		if tenant != "" {
			after, before = tenant+":", tenant+":~"
		}
		for {
			names, err := p.callForList(ctx, "list_sheets", after, before, slice)
			if err != nil {
				return err
			}
			for _, name := range names {
				ref := SheetRef{p: p}
				ref.Tenant, ref.Day, _ = strings.Cut(name, ":")
				if err := visit(ctx, ref); err != nil {
					return err
				}
			}
			if len(names) < slice {
				return nil
			}
			after = names[slice-1]
		}
	})
}

// read returns a sheet with the rows of one user, or with "" all rows. It returns nil if there is no such sheet.
// A large sheet takes several calls. Its version is that at the first, so that a change meanwhile keeps it from
// being dropped.
func (r SheetRef) read(ctx context.Context, user string) (*StoredSheet, error) {
	prefix := user
	if user != "" {
		prefix += "\n"
	}
	var sheet *StoredSheet
	var firstFolds string
	rows := map[string]string{} // a scan may return a field twice
	for cursor := "0"; sheet == nil || cursor != "0"; {
		reply, err := r.p.runner.Call(ctx, "read_sheet", r.name(), cursor, prefix)
		if errors.Is(err, ErrNotFound) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		var began, version, folds string
		var found []string
		reply.Scan(&began, &version, &folds, &cursor, &found)
		if sheet == nil {
			sheet = &StoredSheet{ref: r, began: began, version: version}
			firstFolds = folds
		}
		if began != sheet.began || folds != firstFolds {
			return r.read(ctx, user) // counts have moved between rows, so some could be seen twice or not at all
		}
		for pair := range slices.Chunk(found, 2) {
			rows[pair[0]] = pair[1]
		}
	}

	sheet.SheetID = ledger.SheetID{Tenant: r.Tenant, Day: r.Day, Source: strconv.Itoa(r.p.index) + "-" + sheet.began}
	for field, counts := range rows {
		row := ledger.Row{Key: ledger.Key{Day: r.Day, Tenant: r.Tenant}}
		row.User, field, _ = strings.Cut(field, "\n")
		row.Agent, row.Model, _ = strings.Cut(field, "\n")
		parseCounts(counts, row.Counts[:])
		sheet.Rows = append(sheet.Rows, row)
	}
	return sheet, nil
}

// parseCounts reads stored counts into a list. Those that the text leaves out stay as they are.
func parseCounts(text string, counts []int64) {
	fields := strings.Fields(text)
	for i, field := range fields[:min(len(fields), len(counts))] {
		counts[i], _ = strconv.ParseInt(field, 10, 64) // a count that is too large becomes the largest integer
	}
}

// Spent returns what an account has spent in a month, in all partitions. It knows only of months that are not
// long over.
func (q *Queue) Spent(ctx context.Context, account ledger.Account, month string) (total ledger.Spent, err error) {
	var mu sync.Mutex
	err = eachPartition(ctx, q.partitions, func(ctx context.Context, p *partition) error {
		reply, err := p.runner.Call(ctx, "read_spending", account.Tenant, account.User, month)
		var text string
		reply.Scan(&text)
		var counts [2]int64
		parseCounts(text, counts[:])
		mu.Lock()
		defer mu.Unlock()
		total.Add(ledger.Spent{Tokens: counts[0], Cost: counts[1]})
		return err
	})
	return total, err
}

// AnonymizeUsage adds what Redis has of an end user's usage to the tenant's usage without a user, and removes the
// name from the ledger. The user's monthly budget starts afresh. It is safe to repeat.
func (q *Queue) AnonymizeUsage(ctx context.Context, tenant, user string) error {
	if tenant == "" || user == "" {
		return errors.New("anonymizing usage needs a tenant and a user")
	}
	err := q.eachSheet(ctx, tenant, func(ctx context.Context, ref SheetRef) error {
		sheet, err := ref.read(ctx, user)
		if sheet == nil {
			return err
		}
		for _, row := range sheet.Rows {
			_, err := ref.p.runner.Call(ctx, "fold_row", ref.name(), user+"\n"+row.Agent+"\n"+row.Model)
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}

	// The totals of earlier months have expired. A worker whose clock is ahead may have begun the next.
	now := time.Now().UTC()
	first := now.AddDate(0, 0, 1-now.Day())
	var months store.List
	for _, offset := range []int{-1, 0, 1} {
		months = append(months, ledger.Month(first.AddDate(0, offset, 0)))
	}
	err = eachPartition(ctx, q.partitions, func(ctx context.Context, p *partition) error {
		_, err := p.runner.Call(ctx, "forget_spending", tenant, user, months)
		return err
	})
	if err != nil {
		return err
	}
	err = q.LiftHolds(ctx, func(hold ledger.Hold) bool { return hold.Tenant == tenant && hold.User == user })
	if err != nil {
		return err
	}
	// Redis's files may have been purged since the user's runs were deleted, with the name still in the ledger.
	return q.CountDeletion(ctx)
}
