package service

import (
	"context"
	"errors"
	"iter"
	"math"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// GetRun returns a run as it is now.
func (s *Service) GetRun(
	ctx context.Context, principal Principal, request *runnelv1.GetRunRequest,
) (_ *runnelv1.Run, err error) {
	defer s.translate(ctx, "GetRun", &err)
	if err := principal.authorize(mayFollow); err != nil {
		return nil, err
	}
	return s.currentRun(ctx, principal, request.GetRunId())
}

// WatchRun yields the events that follow a sequence, up to run_finished. All watchers of a run share
// its events, so none may change them.
func (s *Service) WatchRun(
	ctx context.Context, principal Principal, request *runnelv1.WatchRunRequest,
) iter.Seq2[*runnelv1.Event, error] {
	produce := func(ctx context.Context, send func(*runnelv1.Event) error) error {
		id := request.GetRunId()
		after := request.GetAfterSequence()
		if after < 0 {
			return invalid("after_sequence", "must not be negative")
		}
		if err := s.checkRunUser(ctx, principal, id); err != nil {
			return err
		}
		if request.GetIncludeDescendants() {
			return nameMissingRun(s.watchTree(ctx, principal.Tenant, request, send), id)
		}
		return nameMissingRun(s.queue.Watch(ctx, principal.Tenant, id, after, send), id)
	}
	return stream(ctx, s, "WatchRun", principal, mayFollow, produce)
}

// WaitRun returns a run once it has ended, or waits for someone to act.
func (s *Service) WaitRun(
	ctx context.Context, principal Principal, request *runnelv1.WaitRunRequest,
) (run *runnelv1.Run, err error) {
	defer s.translate(ctx, "WaitRun", &err)
	err = s.keepOpen(ctx, principal, mayFollow, func(ctx context.Context, _ *openCall) error {
		log, err := s.awaitRest(ctx, principal, request.GetRunId())
		if err != nil {
			return err
		}
		run, err = s.showWithAttachments(ctx, log)
		return err
	})
	return run, err
}

// errStopReading is returned by a callback of the queue that has seen all that it needs.
var errStopReading = errors.New("no more is needed")

// awaitRest returns a run's log once the run has ended or is waiting.
func (s *Service) awaitRest(ctx context.Context, principal Principal, id string) (*queue.Log, error) {
	for {
		// This waits for room without a limit. A client that has just created the run would take a refusal for
		// a reason to create it again.
		log, err := allowance.Load(ctx, allowance.ShareOf(ctx), s.logReader(principal, id))
		if err != nil {
			return nil, err
		}
		if lifecycle.RunEnded(log.State) || log.State == runnelv1.RunState_RUN_STATE_WAITING {
			return log, nil
		}
		// The watch ends by itself after run_finished.
		err = s.queue.Watch(ctx, principal.Tenant, id, int64(len(log.Entries)), func(event *runnelv1.Event) error {
			if event.GetRunWaiting() != nil {
				return errStopReading
			}
			return nil
		})
		if err != nil && !errors.Is(err, errStopReading) {
			return nil, nameMissingRun(err, id)
		}
	}
}

// DeleteRun deletes a run that has ended, with its events and the exchange that it added to its session.
func (s *Service) DeleteRun(
	ctx context.Context, principal Principal, request *runnelv1.DeleteRunRequest,
) (_ *emptypb.Empty, err error) {
	defer s.translate(ctx, "DeleteRun", &err)
	if err := principal.authorize(mayAdmin); err != nil {
		return nil, err
	}
	id := request.GetRunId()
	finish := func() error { return s.queue.FinishRunDeletion(ctx, id) }
	if err := s.checkRunUser(ctx, principal, id); err != nil {
		return nil, refuseDeletion(err, finish)
	}
	// Reading past the end of the log finds the run but decodes no event, so a damaged run can be deleted.
	if _, err := s.queue.Read(ctx, principal.Tenant, id, math.MaxInt32); err != nil {
		return nil, refuseDeletion(nameMissingRun(err, id), finish)
	}
	err = s.queue.Delete(ctx, principal.Tenant, id)
	return deletionReply(nameUnended(err, "run_id", "the run"))
}

// checkRunUser keeps a principal that is bound to an end user away from the runs of other users, without
// reading the whole log. It reads nothing for other principals, since the queue itself checks the tenant.
func (s *Service) checkRunUser(ctx context.Context, principal Principal, id string) error {
	if err := checkRequired("run_id", id); err != nil {
		return err
	}
	if principal.User == "" {
		return nil
	}
	_, err := s.readFirstEntry(ctx, principal, id)
	return err
}

// readFirstEntry returns the run_created of a run that the principal may see.
func (s *Service) readFirstEntry(ctx context.Context, principal Principal, id string) (first *agent.Entry, _ error) {
	if err := checkRequired("run_id", id); err != nil {
		return nil, err
	}
	err := s.queue.Summarize(ctx, []string{id}, func(_ int, run queue.Summary) error {
		origin := run.First.GetOrigin()
		if origin.GetTenant() == principal.Tenant && principal.sees(origin.GetRequest().GetUser()) {
			first = run.First
		}
		return nil
	})
	if err == nil && first == nil {
		err = queue.ErrNotFound
	}
	return first, nameMissingRun(err, id)
}

// readRun returns the stored log of a run that the principal may see.
func (s *Service) readRun(ctx context.Context, principal Principal, id string) (*queue.Log, error) {
	return load(ctx, s.logReader(principal, id))
}

func (s *Service) logReader(principal Principal, id string) allowance.Read[*queue.Log] {
	return func(ctx context.Context) (*queue.Log, error) {
		if err := checkRequired("run_id", id); err != nil {
			return nil, err
		}
		log, err := s.queue.Read(ctx, principal.Tenant, id, 0)
		if err != nil {
			return nil, nameMissingRun(err, id)
		}
		if !principal.sees(log.Entries[0].GetOrigin().GetRequest().GetUser()) {
			return nil, nameMissingRun(queue.ErrNotFound, id)
		}
		return log, nil
	}
}

// currentRun reads a run that the principal may see, and returns it in the API's form.
func (s *Service) currentRun(ctx context.Context, principal Principal, id string) (*runnelv1.Run, error) {
	log, err := s.readRun(ctx, principal, id)
	if err != nil {
		return nil, err
	}
	return s.showWithAttachments(ctx, log)
}

// showWithAttachments is showRun for a log that release 0.1.0 may have written.
func (s *Service) showWithAttachments(ctx context.Context, log *queue.Log) (*runnelv1.Run, error) {
	if err := s.locateAttachments(ctx, log.Entries[0]); err != nil {
		return nil, nameMissingRun(err, log.Entries[0].GetEvent().GetRunId())
	}
	return showRun(log)
}

// showRun is wholeRun, cut to the size of a reply.
func showRun(log *queue.Log) (*runnelv1.Run, error) {
	run, err := wholeRun(log)
	if err != nil {
		return nil, err
	}
	abridgeToFit(run)
	return run, nil
}

// wholeRun turns a log into the API's form of a run. It includes the answers that are stored as signals
// and that no worker has logged yet, so that a caller sees its own answer at once.
func wholeRun(log *queue.Log) (*runnelv1.Run, error) {
	record, err := agent.NewRecord(log.Entries)
	if err != nil {
		return nil, err
	}
	record.Anticipate(log.Signals)
	record.NoteDescendantsUsage(log.TreeUsage)
	run := record.Run(log.State)
	run.RetriedBy = log.RetriedBy
	run.BlockedByRunId = log.BlockedBy
	applyOuterDeadlines(run.GetToolCalls(), summaryOf(log))
	return run, nil
}

// refuseChild returns the error for something that can be done only to a root.
func refuseChild(advice, rootID string) error {
	return Errorf(FailedPrecondition, "RUN_IS_CHILD", "the run is a descendant of %s; %s", rootID, advice).
		about("run_id")
}
