package service

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/storage"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

const (
	maxSearch = 1 << 10
	// listedLogReads is how many whole logs one list reads at a time.
	listedLogReads = 4
)

// ListRuns returns a page of the runs that match the request's filters, newest first.
func (s *Service) ListRuns(
	ctx context.Context, principal Principal, request *runnelv1.ListRunsRequest,
) (_ *runnelv1.ListRunsResponse, err error) {
	defer s.translate(ctx, "ListRuns", &err)
	if err := principal.authorize(mayRead); err != nil {
		return nil, err
	}
	user, err := principal.actingUser(request.GetUser())
	if err != nil {
		return nil, err
	}
	filter, err := newRunFilter(request, user)
	if err != nil {
		return nil, err
	}
	page, err := newPage(request.GetPageSize(), request.GetPageToken(), "runs", filter)
	if err != nil {
		return nil, err
	}
	ids, next, err := s.queue.List(ctx, principal.Tenant, filter, page.cursor, page.size)
	if err != nil {
		return nil, err
	}
	runs, err := load(ctx, func(ctx context.Context) ([]*runnelv1.Run, error) {
		return s.listedRuns(ctx, ids, filter)
	})
	if err != nil {
		return nil, err
	}
	reply := new(runnelv1.ListRunsResponse)
	for i, run := range runs {
		if run == nil {
			continue
		}
		if !page.makeRoom(run) {
			next = ids[i-1]
			break
		}
		reply.Runs = append(reply.Runs, run)
	}
	reply.NextPageToken = page.token(next)
	return reply, nil
}

// newRunFilter checks a request's filters. user is the end user whose runs are wanted, if any.
func newRunFilter(request *runnelv1.ListRunsRequest, user string) (filter storage.Filter, err error) {
	filter.Filter = queue.Filter{
		Agent:     request.GetAgent(),
		Session:   request.GetSessionId(),
		User:      user,
		Batch:     request.GetBatchId(),
		State:     request.GetState(),
		Labels:    request.GetLabels(),
		Parent:    request.GetParentRunId(),
		OnlyRoots: request.GetParentRunId() == "" && (!request.GetIncludeDescendants() || request.GetAwaitingAnswer()),
		Awaiting:  request.GetAwaitingAnswer(),
	}
	filter.Text = request.GetSearch()
	if len(filter.Text) > maxSearch {
		return filter, tooLarge("search", "is longer than 1 KiB")
	}
	filter.Since, err = optionalTime("since", request.GetSince())
	if err != nil {
		return filter, err
	}
	filter.Until, err = optionalTime("until", request.GetUntil())
	if err != nil {
		return filter, err
	}
	if request.GetUntil() != nil && filter.Until.Before(filter.Since) {
		return filter, invalid("until", "is before since")
	}
	return filter, cmp.Or(
		checkName("agent", filter.Agent),
		checkName("session_id", filter.Session),
		checkName("batch_id", filter.Batch),
		checkName("parent_run_id", filter.Parent),
		checkLabels(filter.Labels),
		checkEnum("state", int32(filter.State), runnelv1.RunState_name),
	)
}

// optionalTime returns the zero time for a field that is not set.
func optionalTime(field string, value *timestamppb.Timestamp) (time.Time, error) {
	if value == nil {
		return time.Time{}, nil
	}
	if !value.IsValid() {
		return time.Time{}, invalid(field, "is not a valid time")
	}
	return value.AsTime(), nil
}

// listedRuns returns one abridged run for each ID. The run is nil if it has been deleted since it was listed, or turns
// out not to be in the state that the filter wants.
func (s *Service) listedRuns(ctx context.Context, ids []string, filter storage.Filter) ([]*runnelv1.Run, error) {
	runs := make([]*runnelv1.Run, len(ids))
	var size int64
	var keeping sync.Mutex
	keep := func(i int, run *runnelv1.Run) error {
		hasState := filter.State == runnelv1.RunState_RUN_STATE_UNSPECIFIED || filter.State == run.GetState()
		if !hasState || filter.Awaiting && !needsSomeone(run) {
			return nil
		}
		abridgeForList(run)
		keeping.Lock()
		defer keeping.Unlock()
		runs[i] = run
		size += int64(proto.Size(run))
		return allowance.CountAtLeast(ctx, size)
	}
	// Only the abridged runs stay in memory, so only they are counted.
	reads, uncounted := errgroup.WithContext(allowance.Uncounted(ctx))
	reads.SetLimit(listedLogReads)
	err := s.queue.Summarize(uncounted, ids, func(i int, summary queue.Summary) error {
		run, err := showSummary(summary)
		if err != nil {
			return err
		}
		if !hidesPendingCalls(summary) {
			return keep(i, run)
		}
		reads.Go(func() error {
			err := s.addPendingCalls(uncounted, run)
			if errors.Is(err, queue.ErrNotFound) {
				return nil
			}
			if err != nil && !errors.Is(err, queue.ErrDamaged) { // one damaged run must not hide the others
				return err
			}
			return keep(i, run)
		})
		return nil
	})
	return runs, cmp.Or(reads.Wait(), err)
}

// showSummary returns what the first and last entries of a run's log say about it.
func showSummary(summary queue.Summary) (*runnelv1.Run, error) {
	record, err := agent.NewRecord([]*agent.Entry{summary.First})
	if err != nil {
		return nil, err
	}
	last := summary.Last.GetEvent()
	record.Sequence = last.GetSequence()
	// Only these events make sense without the ones before them.
	if last.GetRunFinished() != nil || last.GetRunWaiting() != nil || last.GetRunDelayed() != nil {
		record.Apply(summary.Last)
	}
	run := record.Run(summary.State)
	run.Budget = nil // an event that was not read may have changed it
	run.Attachments = nil
	run.BlockedByRunId = summary.BlockedBy
	run.ChildRunIds = summary.Last.GetChildren()
	run.Usage = last.GetRunFinished().GetUsage()
	run.TotalUsage = agent.TotalUsage(last.GetRunFinished())
	if summary.State == runnelv1.RunState_RUN_STATE_WAITING {
		run.ToolCalls = last.GetRunWaiting().GetPendingCalls()
		run.Usage = last.GetRunWaiting().GetUsage()
		run.TotalUsage = cmp.Or(last.GetRunWaiting().GetTotalUsage(), run.GetUsage())
		for _, call := range run.GetToolCalls() { // release 0.1.0 gave only the wait a deadline
			call.AnswerDeadline = cmp.Or(call.GetAnswerDeadline(), last.GetRunWaiting().GetDeadline())
		}
		applyOuterDeadlines(run.GetToolCalls(), summary)
	}
	return run, nil
}
