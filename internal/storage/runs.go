package storage

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// This file reads runs.

// runFromHistory is orFromHistory for a run. An ID that no run can have is not looked for.
func (s *Storage) runFromHistory(
	ctx context.Context, id string, queueErr error, fallback func(queue.Part) error,
) error {
	if queueErr == nil {
		return nil
	}
	part, err := s.PartOfRun(id)
	if err != nil {
		return queueErr
	}
	return s.orFromHistory(ctx, queueErr, func() error { return fallback(part) })
}

// Read is [queue.Queue.Read], wherever the run is.
func (s *Storage) Read(ctx context.Context, tenant, id string, after int64) (*queue.Log, error) {
	log, err := s.Queue.Read(ctx, tenant, id, after)
	err = s.runFromHistory(ctx, id, err, func(queue.Part) (err error) {
		log, err = s.readMoved(ctx, tenant, id, after)
		return err
	})
	if err != nil {
		return nil, err
	}
	return log, nil
}

// readMoved is Read for a run that is in history.
func (s *Storage) readMoved(ctx context.Context, tenant, id string, after int64) (*queue.Log, error) {
	var entries []*storev1.Entry
	for {
		page, err := s.readMovedPage(ctx, tenant, id, after+int64(len(entries)))
		if err != nil {
			return nil, err
		}
		if page.length == 0 && after == 0 {
			return nil, queue.NoLogError(id)
		}
		entries = append(entries, page.Entries...)
		if after+int64(len(entries)) >= page.length {
			page.Entries = entries
			return &page.Log, nil
		}
	}
}

// movedPage is a part of a moved run's log.
type movedPage struct {
	queue.Log
	length int64 // of the whole log
}

// readMovedPage reads some of the entries that follow a sequence. Within an [allowance.Read], it counts them.
func (s *Storage) readMovedPage(ctx context.Context, tenant, id string, after int64) (movedPage, error) {
	stored, err := s.history.ReadLog(ctx, tenant, id, after)
	if err != nil {
		return movedPage{}, err
	}
	page := movedPage{Log: queue.Log{State: stored.State, RetriedBy: stored.RetriedBy}, length: stored.Length}
	var size int64
	for i, data := range stored.Entries {
		entry, err := queue.DecodeEntry(id, after+int64(i)+1, data)
		if err != nil {
			return movedPage{}, err
		}
		page.Entries = append(page.Entries, entry)
		size += int64(len(data))
	}
	return page, allowance.Count(ctx, size)
}

// Watch is [queue.Queue.Watch], wherever the run is, and also if it moves while it is being watched.
func (s *Storage) Watch(ctx context.Context, tenant, id string, after int64, send func(*runnelv1.Event) error) error {
	w := watcher{send: send, runID: id, sent: after}
	return s.finishWatch(ctx, tenant, &w, s.Queue.Watch(ctx, tenant, id, after, w.pass))
}

// watcher passes a run's events on, and remembers how far it has got.
type watcher struct {
	send  func(*runnelv1.Event) error
	runID string
	sent  int64 // the sequence of the last event
}

func (w *watcher) pass(event *runnelv1.Event) error {
	w.runID = event.GetRunId()
	w.sent = event.GetSequence()
	return w.send(event)
}

// finishWatch sends the rest of a run's events from history, if the queue's watch has ended because the run is gone.
func (s *Storage) finishWatch(ctx context.Context, tenant string, w *watcher, queueErr error) error {
	return s.runFromHistory(ctx, w.runID, queueErr, func(queue.Part) error {
		return s.watchMoved(ctx, tenant, w)
	})
}

// watchMoved keeps to the share in ctx, as the queue's watch does.
func (s *Storage) watchMoved(ctx context.Context, tenant string, w *watcher) error {
	share := allowance.ShareOf(ctx)
	for {
		page, err := allowance.Load(ctx, share, func(ctx context.Context) (movedPage, error) {
			return s.readMovedPage(ctx, tenant, w.runID, w.sent)
		})
		if err != nil {
			return err
		}
		if w.sent > page.length {
			return queue.ErrPastEnd
		}
		for _, entry := range page.Entries {
			if err := w.pass(entry.GetEvent()); err != nil {
				return err
			}
		}
		if w.sent >= page.length {
			return nil
		}
		share.Release()
	}
}

// Summarize calls visit for each of the runs that exists, with its index in ids. It visits one at a time, those
// of a partition in order, and reads a bounded number of bytes at a time.
func (s *Storage) Summarize(ctx context.Context, ids []string, visit func(int, queue.Summary) error) error {
	var gone []int // the indexes that Redis lacks, since the last that it had
	err := s.Queue.Summarize(ctx, ids, func(i int, summary queue.Summary) error {
		if summary.IsGone() {
			gone = append(gone, i)
			return nil
		}
		if err := s.summarizeMoved(ctx, ids, gone, visit); err != nil {
			return err
		}
		gone = gone[:0]
		return visit(i, summary)
	})
	if err != nil {
		return err
	}
	return s.summarizeMoved(ctx, ids, gone, visit)
}

// summarizeMoved visits those of the runs at some indexes of ids that history has.
func (s *Storage) summarizeMoved(
	ctx context.Context, ids []string, indexes []int, visit func(int, queue.Summary) error,
) error {
	if len(indexes) == 0 {
		return nil
	}
	if ok, err := s.hasHistory(ctx); !ok {
		return err
	}
	wanted := make([]string, len(indexes))
	for n, i := range indexes {
		wanted[n] = ids[i]
	}
	next := 0
	return s.history.Summaries(ctx, wanted, func(moved history.Summary) error {
		n := next + slices.Index(wanted[next:], moved.ID)
		next = n + 1
		if moved.Length == 0 {
			return nil
		}
		first, firstErr := queue.DecodeEntry(moved.ID, 1, moved.First)
		last, lastErr := queue.DecodeEntry(moved.ID, moved.Length, moved.Last)
		if err := errors.Join(firstErr, lastErr); err != nil {
			return err
		}
		return visit(indexes[n], queue.Summary{State: moved.State, First: first, Last: last})
	})
}

// movedRun returns what history knows of a run, without its log.
func (s *Storage) movedRun(ctx context.Context, tenant, id string) (history.Run, error) {
	const pastEveryEnd = 1 << 40
	page, err := s.history.ReadLog(ctx, tenant, id, pastEveryEnd)
	if err != nil {
		return history.Run{}, err
	}
	return page.Run, nil
}

// ReadChunks implements [queue.ChunkReader], wherever the run is.
func (s *Storage) ReadChunks(ctx context.Context, runID string, names []string) ([][]byte, error) {
	chunks, err := s.Queue.ReadChunks(ctx, runID, names)
	err = s.runFromHistory(ctx, runID, err, func(queue.Part) (err error) {
		chunks, err = s.history.ReadChunks(ctx, runID, names)
		return err
	})
	return chunks, err
}

// ReadPayload returns up to limit bytes of a stored entry's payload, from an offset within it.
func (s *Storage) ReadPayload(ctx context.Context, entry *storev1.Entry, offset, limit int64) ([]byte, error) {
	return queue.ReadPayload(ctx, s.chunksOf(entry), entry, offset, limit)
}

// LoadPayloads fills in the payloads that are kept outside the log.
func (s *Storage) LoadPayloads(ctx context.Context, entries []*storev1.Entry) error {
	for i, entry := range entries {
		if err := queue.LoadPayloads(ctx, s.chunksOf(entry), entries[i:i+1]); err != nil {
			return err
		}
	}
	return nil
}

// Plan is [queue.Queue.Plan], wherever the run is.
func (s *Storage) Plan(ctx context.Context, runID string, hash []byte) ([]byte, error) {
	content, err := s.Queue.Plan(ctx, runID, hash)
	err = s.runFromHistory(ctx, runID, err, func(queue.Part) (err error) {
		content, err = s.history.Plan(ctx, hash)
		return err
	})
	return content, err
}

// Signal is [queue.Queue.Signal]. A run that is in history has ended.
func (s *Storage) Signal(ctx context.Context, tenant, id, key, value string) (stored string, _ error) {
	stored, err := s.Queue.Signal(ctx, tenant, id, key, value)
	return stored, s.endedIfMoved(ctx, tenant, id, err)
}

// SignalNext is [queue.Queue.SignalNext]. A run that is in history has ended.
func (s *Storage) SignalNext(ctx context.Context, tenant, id, prefix, value string) error {
	return s.endedIfMoved(ctx, tenant, id, s.Queue.SignalNext(ctx, tenant, id, prefix, value))
}

func (s *Storage) endedIfMoved(ctx context.Context, tenant, id string, queueErr error) error {
	return s.runFromHistory(ctx, id, queueErr, func(queue.Part) error {
		if _, err := s.movedRun(ctx, tenant, id); err != nil {
			return err
		}
		return queue.ErrEnded
	})
}

// Answer is [queue.Queue.Answer]. A run that is in history has ended.
func (s *Storage) Answer(ctx context.Context, tenant, id, key, value, brief string) (queue.Standing, error) {
	standing, err := s.Queue.Answer(ctx, tenant, id, key, value, brief)
	return standing, s.endedIfMoved(ctx, tenant, id, err)
}

// ClaimCall is [queue.Queue.ClaimCall]. A run that is in history has ended.
func (s *Storage) ClaimCall(ctx context.Context, tenant, id, key, claim string, lease time.Duration) error {
	return s.endedIfMoved(ctx, tenant, id, s.Queue.ClaimCall(ctx, tenant, id, key, claim, lease))
}
