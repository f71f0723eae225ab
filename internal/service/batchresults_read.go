package service

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// resultPage is the results that a stream has in memory at one time.
type resultPage struct {
	results     []*runnelv1.BatchResult
	firstIsLost bool
	isFull      bool // it ends only because it has reached maxReply
}

// readResults is the reading half of [resultStream.sendPage].
func (s *Service) readResults(ctx context.Context, runIDs []string, onlyEnded bool) (resultPage, error) {
	page := resultPage{firstIsLost: true}
	size := 0
	// Summarize skips the runs that it does not find.
	err := s.queue.Summarize(ctx, runIDs, func(i int, summary queue.Summary) error {
		if i == 0 {
			page.firstIsLost = false
		}
		if i != len(page.results) || onlyEnded && !lifecycle.RunEnded(summary.State) {
			return errStopReading
		}
		result := showResult(summary)
		page.results = append(page.results, result)
		size += proto.Size(result)
		page.isFull = size >= maxReply
		if err := allowance.CountAtLeast(ctx, int64(size)); err != nil {
			return err
		}
		if page.isFull {
			return errStopReading
		}
		return nil
	})
	if err != nil && !errors.Is(err, errStopReading) {
		return resultPage{}, err
	}
	return page, nil
}

// showResult returns an item's result, without its index.
func showResult(summary queue.Summary) *runnelv1.BatchResult {
	origin := summary.First.GetOrigin()
	created := summary.First.GetEvent()
	end := summary.Last.GetEvent().GetRunFinished()
	return &runnelv1.BatchResult{
		CustomId:         origin.GetCustomId(),
		MetadataJson:     origin.GetMetadataJson(),
		RunId:            created.GetRunId(),
		Input:            created.GetRunCreated().GetInput(),
		State:            summary.State,
		Output:           end.GetOutput(),
		Structured:       summary.Last.GetStructured(),
		Error:            end.GetError(),
		EndReason:        end.GetEndReason(),
		Usage:            agent.TotalUsage(end),
		UnknownCallCount: end.GetUnknownCallCount(),
		DeniedCallCount:  end.GetDeniedCallCount(),
		Model:            summary.Last.GetItemEnding().GetModel(),
		Duration:         itemDuration(summary.Last),
	}
}

// itemDuration returns nil unless the item has started and ended. Workers' clocks may differ, so it stops at zero.
func itemDuration(last *agent.Entry) *durationpb.Duration {
	start := last.GetItemEnding().GetStartTime()
	if start == nil {
		return nil
	}
	return durationpb.New(max(last.GetEvent().GetTime().AsTime().Sub(start.AsTime()), 0))
}
