package storage

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

const (
	// listTime is how long List goes on looking for more runs to fill its page.
	listTime = time.Second
	// searchedAtOnce is how many of Redis's runs are read at a time to search their text.
	searchedAtOnce = 500
	// listedAtOnce is how many IDs InState takes from an index at a time.
	listedAtOnce = 500
)

// Filter selects runs. Zero fields select all.
type Filter struct {
	queue.Filter
	// Text must be part of a run's input or output, in upper or lower case.
	Text string
}

// List returns up to count IDs of a tenant's runs, newest first, from below the cursor before, and the cursor to go
// on from, which is empty at the end. If few of many runs match, a page can be short and still have a cursor.
func (s *Storage) List(
	ctx context.Context, tenant string, filter Filter, before string, count int,
) (ids []string, next string, _ error) {
	for began := time.Now(); ; before = next {
		page, err := s.listOnce(ctx, tenant, filter, before, count-len(ids))
		if err != nil {
			return nil, "", err
		}
		ids = append(ids, page.IDs...)
		next = page.Next
		if next == "" || len(ids) == count || time.Since(began) > listTime {
			return ids, next, nil
		}
	}
}

// listOnce does a bounded amount of work in each store.
func (s *Storage) listOnce(
	ctx context.Context, tenant string, filter Filter, before string, count int,
) (queue.Page, error) {
	live, err := s.listLive(ctx, tenant, filter, before, count)
	if err != nil {
		return queue.Page{}, err
	}
	mayHaveMoved := filter.State == runnelv1.RunState_RUN_STATE_UNSPECIFIED || lifecycle.RunEnded(filter.State)
	mayHaveMoved = mayHaveMoved && !filter.Awaiting
	if mayHaveMoved {
		mayHaveMoved, err = s.hasHistory(ctx)
	}
	var moved queue.Page
	if mayHaveMoved {
		above, below := filter.Bounds(before)
		// The page ends where Redis's does, so history need not look further. A cursor's start sorts just before it.
		above = max(above, live.Next[:max(len(live.Next)-1, 0)])
		moved.IDs, moved.Next, err = s.history.ListRuns(ctx, tenant, history.Filter{
			Agent: filter.Agent, Session: filter.Session, User: filter.User, Batch: filter.Batch,
			State: filter.State, Labels: filter.Labels, Text: filter.Text,
			Parent: filter.Parent, OnlyRoots: filter.OnlyRoots,
			Above: above, Below: below,
		}, count)
	}
	return queue.MergePages(count, live, moved), err
}

func (s *Storage) listLive(
	ctx context.Context, tenant string, filter Filter, before string, count int,
) (page queue.Page, err error) {
	if filter.Text == "" {
		page.IDs, page.Next, err = s.Queue.List(ctx, tenant, filter.Filter, before, count)
		return page, err
	}
	candidates, next, err := s.Queue.List(ctx, tenant, filter.Filter, before, searchedAtOnce)
	if err != nil {
		return page, err
	}
	page.Next = next
	err = s.Queue.Summarize(ctx, candidates, func(i int, summary queue.Summary) error {
		input := summary.First.GetEvent().GetRunCreated().GetInput()
		output := summary.Last.GetEvent().GetRunFinished().GetOutput()
		if history.HasText(input, filter.Text) || history.HasText(output, filter.Text) {
			page.IDs = append(page.IDs, candidates[i])
		}
		return nil
	})
	return page, err
}

// InState returns the set of those of some runs that are in a state. It reads no run, but the stretches of the tenant's
// index of that state in which the IDs lie. That takes few steps for a batch's items, which were made together.
func (s *Storage) InState(
	ctx context.Context, tenant string, ids []string, state runnelv1.RunState,
) (map[string]bool, error) {
	found := map[string]bool{}
	filter := Filter{Filter: queue.Filter{State: state}}
	for left := slices.Sorted(slices.Values(ids)); len(left) > 0; {
		justAfterLast := left[len(left)-1] + "0"
		page, err := s.listOnce(ctx, tenant, filter, justAfterLast, min(len(left), listedAtOnce))
		if err != nil {
			return nil, err
		}
		for _, id := range page.IDs {
			if _, isWanted := slices.BinarySearch(left, id); isWanted {
				found[id] = true
			}
		}
		unlisted, _ := slices.BinarySearch(left, page.Next)
		left = left[:unlisted]
	}
	return found, nil
}

// getAll returns, in order, those of the things listed that still exist. It reads many at once, so that
// they share their round trips.
func getAll[T any](
	ctx context.Context, ids []string, get func(ctx context.Context, id string) (*T, error),
) ([]*T, error) {
	found := make([]*T, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, id := range ids {
		group.Go(func() (err error) {
			found[i], err = get(ctx, id)
			if errors.Is(err, queue.ErrNotFound) {
				return nil
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(found, func(one *T) bool { return one == nil }), err
}

// withMovedIDs returns the IDs that the queue has listed and those that listMoved finds, in order and each once.
func (s *Storage) withMovedIDs(
	ctx context.Context, ids []string, listMoved func() ([]string, error),
) ([]string, error) {
	if ok, err := s.hasHistory(ctx); !ok {
		return ids, err
	}
	moved, err := listMoved()
	ids = append(ids, moved...)
	slices.Sort(ids)
	return slices.Compact(ids), err
}

// cutPage returns the first count IDs. If there are more, next is the last one returned.
func cutPage(ids []string, count int) (page []string, next string) {
	if len(ids) <= count {
		return ids, ""
	}
	return ids[:count], ids[count-1]
}
