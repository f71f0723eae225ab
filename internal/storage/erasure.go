package storage

import (
	"context"

	"github.com/runnel-dev/runnel/queue"
)

// EraseUser is [queue.Queue.EraseUser] for both stores. What the user has spent stays counted, without their name.
func (s *Storage) EraseUser(ctx context.Context, tenant, user string) (queue.OpenWork, error) {
	hasHistory, err := s.hasHistory(ctx)
	if err != nil {
		return queue.OpenWork{}, err
	}
	open, err := s.Queue.EraseUser(ctx, tenant, user)
	if err != nil {
		return open, err
	}
	if hasHistory {
		if err := s.applyAllDeletions(ctx); err != nil {
			return open, err
		}
		// Nothing says whose a lost batch was. If it was theirs, its runs have just been deleted.
		if err := s.DeleteOrphanedPayloads(ctx); err != nil {
			return open, err
		}
	}
	_ = s.ReleasePins(ctx, 0) // a task may still name a session of theirs; the workers try again what fails
	// This comes last, because only now can none of the user's runs spend any more.
	return open, s.AnonymizeUsage(ctx, tenant, user)
}
