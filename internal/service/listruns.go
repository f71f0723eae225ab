package service

import (
	"cmp"
	"context"

	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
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
	filter := queue.Filter{
		Agent:   request.GetAgent(),
		Session: request.GetSessionId(),
		User:    user,
		State:   request.GetState(),
		Labels:  request.GetLabels(),
	}
	page, err := newPage(request.GetPageSize(), request.GetPageToken(), "runs", filter)
	if err != nil {
		return nil, err
	}
	if err := checkFilter(filter); err != nil {
		return nil, err
	}
	ids, next, err := s.queue.List(ctx, principal.Tenant, filter, page.cursor, page.size)
	if err != nil {
		return nil, err
	}
	runs, err := s.listedRuns(ctx, ids, filter.State)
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

func checkFilter(filter queue.Filter) error {
	return cmp.Or(
		checkName("agent", filter.Agent),
		checkName("session_id", filter.Session),
		checkLabels(filter.Labels),
		checkEnum("state", int32(filter.State), runnelv1.RunState_name),
	)
}

// listedRuns returns one abridged run for each ID. The run is nil if it has been deleted, or has left
// the wanted state, since it was listed.
func (s *Service) listedRuns(ctx context.Context, ids []string, wanted runnelv1.RunState) ([]*runnelv1.Run, error) {
	runs := make([]*runnelv1.Run, len(ids))
	err := s.queue.Summarize(ctx, ids, func(i int, summary queue.Summary) error {
		run, err := showSummary(summary)
		if err != nil {
			return err
		}
		if wanted == runnelv1.RunState_RUN_STATE_UNSPECIFIED || wanted == summary.State {
			abridgeForList(run)
			runs[i] = run
		}
		return nil
	})
	return runs, err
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
	run.Usage = last.GetRunFinished().GetUsage()
	if summary.State == runnelv1.RunState_RUN_STATE_WAITING {
		run.ToolCalls = last.GetRunWaiting().GetPendingCalls()
		run.Usage = last.GetRunWaiting().GetUsage()
	}
	return run, nil
}
