package storage

import (
	"context"
	"time"

	"github.com/runnel-dev/runnel/internal/ledger"
	"github.com/runnel-dev/runnel/queue"
)

// The ledger moves to history a sheet at a time: it is copied, and dropped from Redis if it has not changed meanwhile.
// Between those steps both have the sheet. So a read takes Redis's sheets first, and then all the others from history.

// usageMoveDelay is how long after a day's end its sheets move. It is more than clocks differ by, so a process to
// which the day is not over yet can be sure that Redis has all of it.
const usageMoveDelay = time.Hour

// Usage returns a page of usage. It needs history only for days that are over.
func (s *Storage) Usage(ctx context.Context, query ledger.Query) ([]ledger.Row, error) {
	page := ledger.NewPage(query)
	counted, err := s.AddUsage(ctx, query, page)
	if err != nil {
		return nil, err
	}
	if query.FirstDay >= ledger.Day(time.Now()) {
		return page.Rows(), nil
	}
	ok, err := s.hasHistory(ctx)
	if ok {
		err = s.history.AddUsage(ctx, query, counted, page)
	}
	if err != nil {
		return nil, err
	}
	return page.Rows(), nil
}

// MoveUsage moves the days that are over to history. The storage must have one.
func (s *Storage) MoveUsage(ctx context.Context) error {
	sheets, err := s.SheetsBefore(ctx, ledger.Day(time.Now().Add(-usageMoveDelay)))
	if err != nil {
		return err
	}
	for _, ref := range sheets {
		if err := s.moveSheet(ctx, ref); err != nil {
			return err
		}
	}
	return nil
}

// moveSheet leaves a sheet for the next time if another mover or an erasure comes in between.
func (s *Storage) moveSheet(ctx context.Context, ref queue.SheetRef) error {
	revision, err := s.history.UsageRevision(ctx, ref.Tenant)
	if err != nil {
		return err
	}
	sheet, err := s.ReadSheet(ctx, ref)
	if sheet == nil {
		return err
	}
	saved, err := s.history.SaveSheet(ctx, sheet.Sheet, revision)
	if !saved {
		return err
	}
	return s.DropSheet(ctx, sheet)
}

// AnonymizeUsage adds an end user's usage to the tenant's usage without a user, and removes the name from the ledger.
// The user's runs must have ended, or they would be counted under the name again. After an error, call it again.
func (s *Storage) AnonymizeUsage(ctx context.Context, tenant, user string) error {
	// Redis comes first. A sheet that was copied before this is then either in history in time for the step below,
	// or is refused there.
	if err := s.Queue.AnonymizeUsage(ctx, tenant, user); err != nil {
		return err
	}
	ok, err := s.hasHistory(ctx)
	if !ok {
		return err
	}
	return s.history.AnonymizeUsage(ctx, tenant, user)
}
