package storage

import (
	"context"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// Session returns one of a tenant's sessions, wherever it is.
func (s *Storage) Session(ctx context.Context, tenant, id string) (*runnelv1.Session, error) {
	session, err := s.Queue.Session(ctx, tenant, id)
	err = s.orFromHistory(ctx, err, func() error {
		moved, err := s.history.Session(ctx, tenant, id)
		if err != nil {
			return err
		}
		session, err = queue.DecodeSession(id, moved.Record)
		if err != nil {
			return err
		}
		session.RunCount = int64(len(moved.RunIDs))
		return nil
	})
	return session, err
}

// Sessions returns up to count of a tenant's sessions whose IDs follow after, and the cursor to go
// on from, which is empty at the end. With a user, it returns only that user's.
func (s *Storage) Sessions(
	ctx context.Context, tenant, user, after string, count int,
) (sessions []*runnelv1.Session, next string, _ error) {
	ids, err := s.SessionIDs(ctx, tenant, user, after, count+1)
	if err != nil {
		return nil, "", err
	}
	ids, err = s.withMovedIDs(ctx, ids, func() ([]string, error) {
		return s.history.SessionIDs(ctx, tenant, user, after, count+1)
	})
	if err != nil {
		return nil, "", err
	}
	ids, next = cutPage(ids, count)
	sessions, err = getAll(ctx, ids, func(ctx context.Context, id string) (*runnelv1.Session, error) {
		session, err := s.Session(ctx, tenant, id)
		if user != "" && err == nil && session.GetUser() != user {
			return nil, queue.ErrNotFound // history listed one that has been deleted, and another user has its ID now
		}
		return session, err
	})
	return sessions, next, err
}
