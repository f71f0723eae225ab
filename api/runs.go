package api

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	"github.com/runnel-dev/runnel/internal/fleet/peers"
	"github.com/runnel-dev/runnel/internal/runsignal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

type runService struct {
	runnelv1.UnsafeRunServiceServer // so that a method left out does not compile
	*Server
}

func (s *runService) CreateRun(ctx context.Context, request *runnelv1.CreateRunRequest) (*runnelv1.Run, error) {
	run, err := s.newRun(ctx, request)
	if err != nil {
		return nil, err
	}
	id, created, err := s.queue.Create(ctx, run)
	if err != nil {
		return nil, err
	} else if !created {
		return s.get(ctx, id)
	}
	run.Created.Payload = nil // a view has no use for the attachments
	record, err := agent.NewRecord([]*agent.Entry{run.Created})
	if err != nil {
		return nil, err
	}
	return record.Run(runnelv1.RunState_RUN_STATE_QUEUED), nil
}

func (s *runService) StreamRun(request *runnelv1.CreateRunRequest, stream runnelv1.RunService_StreamRunServer) error {
	run, err := s.newRun(stream.Context(), request)
	if err != nil {
		return err
	}
	return s.queue.CreateAndWatch(stream.Context(), run, sendTo(stream))
}

func (s *runService) WatchRun(request *runnelv1.WatchRunRequest, stream runnelv1.RunService_WatchRunServer) error {
	ctx, id := stream.Context(), request.GetRunId()
	if request.GetAfterSequence() < 0 {
		return invalid("after_sequence", "must not be negative")
	}
	if err := s.checkRun(ctx, id); err != nil {
		return err
	}
	return missingRun(s.queue.Watch(ctx, caller(ctx).Tenant, id, request.GetAfterSequence(), sendTo(stream)), id)
}

func missingRun(err error, id string) error { return missing(err, "run_id", "run", id) }

// checkRun keeps a credential that is for one end user away from the runs of others. The queue
// does the same for tenants.
func (s *Server) checkRun(ctx context.Context, id string) error {
	who := caller(ctx)
	if err := require("run_id", id); err != nil || who.User == "" {
		return err
	}
	found := queue.ErrNotFound
	err := s.queue.Summarize(ctx, []string{id}, func(_ int, run queue.Summary) error {
		if origin := run.First.GetOrigin(); origin.GetTenant() == who.Tenant &&
			who.sees(origin.GetRequest().GetUser()) {
			found = nil
		}
		return nil
	})
	return missingRun(cmp.Or(err, found), id)
}

// read returns one of the caller's runs as it is stored.
func (s *Server) read(ctx context.Context, id string) (*queue.Log, error) {
	if err := require("run_id", id); err != nil {
		return nil, err
	}
	who := caller(ctx)
	log, err := s.queue.Read(ctx, who.Tenant, id, 0)
	if err == nil && !who.sees(log.Entries[0].GetOrigin().GetRequest().GetUser()) {
		err = queue.ErrNotFound
	}
	return log, missingRun(err, id)
}

// view shows a run, with the answers that are stored but that no worker has recorded yet.
func view(log *queue.Log) (*runnelv1.Run, error) {
	record, err := agent.NewRecord(log.Entries)
	if err != nil {
		return nil, err
	}
	for _, answer := range record.Answers(log.Signals) {
		record.Apply(answer)
	}
	run := record.Run(log.State)
	run.RetriedBy = log.RetriedBy
	return fit(run), nil
}

func (s *Server) get(ctx context.Context, id string) (*runnelv1.Run, error) {
	log, err := s.read(ctx, id)
	if err != nil {
		return nil, err
	}
	return view(log)
}

func (s *runService) GetRun(ctx context.Context, request *runnelv1.GetRunRequest) (*runnelv1.Run, error) {
	return s.get(ctx, request.GetRunId())
}

func ended(state runnelv1.RunState) bool { return lifecycle.RunEnded(state) }

func (s *runService) WaitRun(ctx context.Context, request *runnelv1.WaitRunRequest) (*runnelv1.Run, error) {
	for {
		log, err := s.read(ctx, request.GetRunId())
		if err != nil {
			return nil, err
		}
		if ended(log.State) || log.State == runnelv1.RunState_RUN_STATE_WAITING {
			return view(log)
		}
		if err := s.awaitChange(ctx, request.GetRunId(), int64(len(log.Entries))); err != nil {
			return nil, err
		}
	}
}

var errEnough = errors.New("no more is needed")

// awaitChange returns once a run has ended or begun to wait, after a sequence.
func (s *Server) awaitChange(ctx context.Context, id string, after int64) error {
	err := s.queue.Watch(ctx, caller(ctx).Tenant, id, after, func(event *runnelv1.Event) error {
		if event.GetRunWaiting() != nil {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return missingRun(err, id)
}

// cancelWait is how long CancelRun waits for the run's worker, which may be dead.
const cancelWait = 2 * time.Second

func (s *runService) CancelRun(ctx context.Context, request *runnelv1.CancelRunRequest) (*runnelv1.Run, error) {
	id := request.GetRunId()
	if err := s.checkRun(ctx, id); err != nil {
		return nil, err
	}
	// Once the signal is stored the run will end, whatever becomes of this frontend.
	cause, err := s.queue.Signal(ctx, caller(ctx).Tenant, id, runsignal.CancelKey, runsignal.ByRequest)
	if err != nil && !errors.Is(err, queue.ErrEnded) {
		return nil, missingRun(err, id)
	}
	log, err := s.read(ctx, id)
	if err != nil {
		return nil, err
	}
	if ended(log.State) {
		return view(log)
	}
	if log.State != runnelv1.RunState_RUN_STATE_QUEUED || s.endUnowned(ctx, log, agent.CancelFailure(cause)) != nil {
		brief, cancel := context.WithTimeout(ctx, cancelWait)
		defer cancel()
		// The reply says how it stands.
		_ = s.queue.Watch(brief, "", id, int64(len(log.Entries)), func(*runnelv1.Event) error { return nil })
	}
	return s.get(ctx, id)
}

// endUnowned ends a run that no worker has, so that cancelling needs none.
func (s *Server) endUnowned(ctx context.Context, log *queue.Log, failure *agent.Failure) error {
	if err := s.queue.LoadPayloads(ctx, queue.WithoutWholeResults(log.Entries)); err != nil {
		return err
	}
	record, err := agent.NewRecord(log.Entries)
	if err != nil {
		return err
	}
	entries := record.Close(failure)
	agent.Stamp(time.Now(), record.Apply, entries...)
	err = s.queue.End(ctx, record.ID, int64(len(log.Entries)), entries, record.Exchange())
	if origin := record.Origin; err == nil && record.PlanHash != nil {
		owner := peers.Owner{
			Tenant:  origin.GetTenant(),
			User:    origin.GetRequest().GetUser(),
			Session: origin.GetRequest().GetSessionId(),
			Run:     record.ID,
		}
		_ = peers.RunEnded.Announce(ctx, s.opts.Peers, owner) // else its connections idle out
	}
	if err == nil && s.opts.Ended != nil {
		s.opts.Ended(record.Run(runnelv1.RunState_RUN_STATE_CANCELLED), record.Origin.GetTenant(),
			record.Origin.GetTraceparent())
	}
	return err
}

func (s *runService) ListRuns(
	ctx context.Context, request *runnelv1.ListRunsRequest,
) (*runnelv1.ListRunsResponse, error) {
	who := caller(ctx)
	filter := queue.Filter{
		Agent:   request.GetAgent(),
		Session: request.GetSessionId(),
		State:   request.GetState(),
		Labels:  request.GetLabels(),
	}
	var err error
	filter.User, err = actingUser(who, request.GetUser())
	if err != nil {
		return nil, err
	}
	page, err := newPage(request.GetPageSize(), request.GetPageToken(), "runs", filter)
	if err := cmp.Or(err, checkName("agent", filter.Agent), checkName("session_id", filter.Session),
		checkLabels(filter.Labels),
		checkEnum("state", int32(filter.State), runnelv1.RunState_name)); err != nil {
		return nil, err
	}
	ids, next, err := s.queue.List(ctx, who.Tenant, filter, page.cursor, page.size)
	if err != nil {
		return nil, err
	}
	runs := make([]*runnelv1.Run, len(ids))
	err = s.queue.Summarize(ctx, ids, func(i int, summary queue.Summary) error {
		run, err := summarize(summary)
		if err == nil && (filter.State == 0 || filter.State == summary.State) {
			runs[i] = abridge(run, listedText, listedCalls)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	reply := new(runnelv1.ListRunsResponse)
	for i, run := range runs {
		if run == nil {
			continue
		} else if !page.fits(run) {
			next = ids[i-1]
			break
		}
		reply.Runs = append(reply.Runs, run)
	}
	reply.NextPageToken = page.token(next)
	return reply, nil
}

// summarize shows a run from the two ends of its log.
func summarize(summary queue.Summary) (*runnelv1.Run, error) {
	record, err := agent.NewRecord([]*agent.Entry{summary.First})
	if err != nil {
		return nil, err
	}
	record.Sequence = summary.Last.GetEvent().GetSequence()
	last := summary.Last.GetEvent()
	if last.GetRunFinished() != nil || last.GetRunWaiting() != nil || last.GetRunDelayed() != nil {
		record.Apply(summary.Last)
	}
	run := record.Run(summary.State)
	run.Budget, run.Usage = nil, last.GetRunFinished().GetUsage()
	if summary.State == runnelv1.RunState_RUN_STATE_WAITING {
		run.ToolCalls, run.Usage = last.GetRunWaiting().GetPendingCalls(), last.GetRunWaiting().GetUsage()
	}
	return run, nil
}

func (s *runService) DeleteRun(ctx context.Context, request *runnelv1.DeleteRunRequest) (*emptypb.Empty, error) {
	id := request.GetRunId()
	if err := s.checkRun(ctx, id); err != nil {
		return nil, err
	}
	// This finds the run and decodes none of its events, so one that is damaged can be deleted.
	if _, err := s.queue.Read(ctx, caller(ctx).Tenant, id, math.MaxInt32); err != nil {
		return nil, missingRun(err, id)
	}
	return deleted(notEnded(s.queue.Delete(ctx, caller(ctx).Tenant, id), "run_id", "the run"))
}
