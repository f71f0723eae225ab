package storage

import (
	"cmp"
	"context"
	"errors"

	"github.com/runnel-dev/runnel/history"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// Create is [queue.Queue.Create], wherever the run's request ID, its session and the run that it retries are.
func (s *Storage) Create(ctx context.Context, run queue.NewRun) (id string, created bool, _ error) {
	create := func(run queue.NewRun) (err error) {
		id, created, err = s.Queue.Create(ctx, run)
		return err
	}
	err := create(run)
	if err == nil {
		return id, created, nil
	}
	earlierID, err := s.createWithHistory(ctx, run, err, create)
	return cmp.Or(earlierID, id), created && err == nil, err
}

// CreateAndWatch is Create followed by Watch from the start, as a rule without the second round trip.
func (s *Storage) CreateAndWatch(ctx context.Context, run queue.NewRun, send func(*runnelv1.Event) error) error {
	tenant := run.Created.GetOrigin().GetTenant()
	w := watcher{send: func(event *runnelv1.Event) error {
		run = queue.NewRun{} // it is stored, and the watch must not keep its attachments for as long as it runs
		return send(event)
	}}
	err := s.Queue.CreateAndWatch(ctx, run, w.pass)
	if w.runID != "" {
		return s.finishWatch(ctx, tenant, &w, err)
	}
	// Nothing has been sent. Either nothing was stored, or the request is a repeat of a run that has just moved.
	var id string
	earlierID, err := s.createWithHistory(ctx, run, err, func(run queue.NewRun) (err error) {
		id, _, err = s.Queue.Create(ctx, run)
		return err
	})
	if err != nil {
		return err
	}
	return s.Watch(ctx, tenant, cmp.Or(earlierID, id), 0, w.send)
}

// createWithHistory is for a run that the queue has refused. If history has what the queue lacked, it recalls that
// and calls create. If history has a run that already stands for the request, it returns that run's ID instead.
func (s *Storage) createWithHistory(
	ctx context.Context, run queue.NewRun, refusal error, create func(queue.NewRun) error,
) (earlierID string, _ error) {
	origin := run.Created.GetOrigin()
	tenant := origin.GetTenant()
	session := origin.GetRequest().GetSessionId()
	part, err := s.PartOfRun(origin.GetRetryOf())
	if err != nil {
		part = s.PartOfKey(tenant, cmp.Or(session, origin.GetRequest().GetRequestId()))
	}
	attempt := func(asked queue.Asked) (err error) {
		if failedID := origin.GetRetryOf(); failedID != "" {
			earlierID, err = s.recallFailedRun(ctx, part, tenant, failedID, asked)
		} else {
			earlierID, err = s.findRequest(ctx, run.Request(), run.Fingerprint)
		}
		if err != nil || earlierID != "" {
			return err
		}
		if err := s.recallSession(ctx, part, tenant, session, asked); err != nil {
			return err
		}
		run.Asked = asked
		return movedIfMissing(create(run))
	}
	err = s.orFromHistory(ctx, refusal, func() error { return s.ask(ctx, part, attempt) })
	return earlierID, err
}

// findRequest returns the run or batch that history has under a request ID, or "".
func (s *Storage) findRequest(ctx context.Context, request, fingerprint string) (string, error) {
	if request == "" {
		return "", nil
	}
	id, stored, err := s.history.FindRequest(ctx, request)
	switch {
	case errors.Is(err, history.ErrNotFound):
		return "", nil
	case err == nil && stored != "" && stored != fingerprint:
		return "", queue.ErrConflict
	}
	return id, err
}

// movedIfMissing is for an operation on something that has just been recalled. If that is gone again, it has moved
// or been deleted, and another look in history tells which.
func movedIfMissing(err error) error {
	if errors.Is(err, queue.ErrNotFound) {
		return queue.ErrMoved
	}
	return err
}
