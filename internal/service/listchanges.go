package service

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/storage"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// The stores order runs by their creation alone, so sorting by anything else means reading the runs. To bound that,
// ListChanges takes them in groups, the newest group first, and sorts within each group.
const (
	changeGroupSize = 500
	// maxCounted is how many runs beyond the first group are counted.
	maxCounted = 9500
)

// ChangesRequest says which runs to list. A run must match every filter that is set, and have no parent.
type ChangesRequest struct {
	Agent, SessionID string
	States           []runnelv1.RunState // any one of them
	Since            time.Time           // the run's latest event is at or after this time
	// Keep is a further filter. It must be the same for all pages, and it costs a read of each run's log.
	Keep func(*RunLog) bool
	// None stands for a filter that no run can match. The request is checked, and nothing is read.
	None      bool
	PageSize  int32
	PageToken string
}

// Change is the time of a run's latest event.
type Change struct {
	RunID string
	Time  time.Time
	// NextPageToken continues the list after this run, for a caller that cannot use the whole page.
	NextPageToken string
}

// ChangesPage is a page of runs. It may be short, even empty, before the last.
type ChangesPage struct {
	Changes       []Change
	NextPageToken string
	// Total is how many runs matched when the first page was made. It can be too low if there are several groups.
	Total int
}

// changeCursor is a place in the list.
type changeCursor struct {
	// The group's IDs sort below top, and not below bottom. They are fixed so that new runs do not shift the group.
	top, bottom string
	last        Change // the run before the page, if that is in the same group
	total       int
}

const changeCursorFormat = "%q %q %q %d %d"

func (c changeCursor) String() string {
	return fmt.Sprintf(changeCursorFormat, c.top, c.bottom, c.last.RunID, c.last.Time.UnixMicro(), c.total)
}

func parseChangeCursor(text string) (cursor changeCursor, _ error) {
	if text == "" {
		return cursor, nil
	}
	var micros int64
	_, err := fmt.Sscanf(text, changeCursorFormat,
		&cursor.top, &cursor.bottom, &cursor.last.RunID, &micros, &cursor.total)
	if err != nil {
		return cursor, invalid("page_token", "is damaged")
	}
	cursor.last.Time = time.UnixMicro(micros)
	return cursor, nil
}

// ListChanges returns a page of runs, those with the latest events first.
func (s *Service) ListChanges(
	ctx context.Context, principal Principal, request ChangesRequest,
) (_ *ChangesPage, err error) {
	defer s.translate(ctx, "ListChanges", &err)
	if err := principal.authorize(mayRead); err != nil {
		return nil, err
	}
	if err := cmp.Or(checkName("agent", request.Agent), checkName("session_id", request.SessionID)); err != nil {
		return nil, err
	}
	page, err := newPage(request.PageSize, request.PageToken,
		"changes", []string{request.Agent, request.SessionID}, request.States, request.Since.UTC())
	if err != nil {
		return nil, err
	}
	cursor, err := parseChangeCursor(page.cursor)
	if err != nil {
		return nil, err
	}
	if request.None {
		return new(ChangesPage), nil
	}
	changes, err := s.readChangeGroup(ctx, principal, request, &cursor)
	if err != nil {
		return nil, err
	}
	enough := len(changes) // the first page counts them all
	if request.PageToken != "" {
		enough = page.size + 1 // one more shows that there is a next page
	}
	changes, err = s.keepChanges(ctx, principal, changes, request.Keep, enough)
	if err != nil {
		return nil, err
	}
	if request.PageToken == "" {
		older, err := s.countBelow(ctx, principal, request, cursor.bottom)
		if err != nil {
			return nil, err
		}
		cursor.total = len(changes) + older
	}
	return cutChanges(changes, cursor, page), nil
}

// cutChanges returns the first page of sorted runs.
func cutChanges(changes []Change, cursor changeCursor, page *page) *ChangesPage {
	reply := &ChangesPage{Changes: changes[:min(len(changes), page.size)], Total: cursor.total}
	for i, change := range reply.Changes {
		cursor.last = change
		reply.Changes[i].NextPageToken = page.token(cursor.String())
	}
	switch {
	case len(changes) > page.size:
		reply.NextPageToken = page.token(cursor.String())
	case cursor.bottom != "":
		reply.NextPageToken = page.token(changeCursor{top: cursor.bottom, total: cursor.total}.String())
	}
	return reply
}

func latestFirst(a, b Change) int {
	return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(b.RunID, a.RunID))
}

// readChangeGroup returns the runs that follow a cursor in its group, sorted, and fixes the group's bounds in the
// cursor. It applies every filter but Keep.
func (s *Service) readChangeGroup(
	ctx context.Context, principal Principal, request ChangesRequest, cursor *changeCursor,
) (changes []Change, _ error) {
	group, err := s.listCandidates(ctx, principal, request, cursor.top, changeGroupSize)
	if err != nil {
		return nil, err
	}
	cursor.bottom = max(cursor.bottom, group.Next)
	ids := slices.DeleteFunc(group.IDs, func(id string) bool { return id < cursor.bottom })
	if cursor.top == "" && len(ids) > 0 {
		cursor.top = ids[0] + "0"
	}
	// Only IDs and times stay in memory.
	err = s.queue.Summarize(allowance.Uncounted(ctx), ids, func(i int, run queue.Summary) error {
		changed := run.Last.GetEvent().GetTime().AsTime().Truncate(time.Microsecond)
		change := Change{RunID: ids[i], Time: changed}
		if !changed.Before(request.Since) && (cursor.last.RunID == "" || latestFirst(change, cursor.last) > 0) {
			changes = append(changes, change)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(changes, latestFirst)
	return changes, nil
}

// keepChanges applies a filter, if there is one, until it has enough runs.
func (s *Service) keepChanges(
	ctx context.Context, principal Principal, changes []Change, keep func(*RunLog) bool, enough int,
) (kept []Change, _ error) {
	if keep == nil {
		return changes, nil
	}
	for _, change := range changes {
		if len(kept) == enough {
			break
		}
		log, err := s.readRunLog(ctx, principal, change.RunID)
		if isNotFound(err) {
			continue // it has just been deleted
		}
		if err != nil {
			return nil, err
		}
		if keep(log) {
			kept = append(kept, change)
		}
	}
	return kept, nil
}

// countBelow counts the matching runs below a cursor, as far as that can be done without reading them.
func (s *Service) countBelow(
	ctx context.Context, principal Principal, request ChangesRequest, cursor string,
) (int, error) {
	if cursor == "" || request.Keep != nil || !request.Since.IsZero() {
		return 0, nil
	}
	older, err := s.listCandidates(ctx, principal, request, cursor, maxCounted)
	return len(older.IDs), err
}

// listCandidates applies the filters for which the stores have indexes.
func (s *Service) listCandidates(
	ctx context.Context, principal Principal, request ChangesRequest, before string, count int,
) (_ queue.Page, err error) {
	states := request.States
	if len(states) == 0 {
		states = []runnelv1.RunState{runnelv1.RunState_RUN_STATE_UNSPECIFIED}
	}
	pages := make([]queue.Page, len(states))
	for i, state := range states {
		filter := storage.Filter{Filter: queue.Filter{
			Agent: request.Agent, Session: request.SessionID, User: principal.User, State: state, OnlyRoots: true,
		}}
		pages[i].IDs, pages[i].Next, err = s.queue.List(ctx, principal.Tenant, filter, before, count)
		if err != nil {
			return queue.Page{}, err
		}
	}
	return queue.MergePages(count, pages...), nil
}
