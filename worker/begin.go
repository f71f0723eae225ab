package worker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/tool/mcptool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// begin gets the run's plan, folds its log into a state machine, and records that this
// worker has the run.
func (x *execution) begin(ctx context.Context, stored storedRun) error {
	r := x.run
	if err := refusalToBegin(ctx, r); err != nil {
		return err
	}
	record := r.journal.record()
	if err := r.checkBeforeFirstStep(ctx, record); err != nil {
		return err
	}
	if err := awaitConversation(ctx, r, &stored); err != nil {
		return err
	}
	if err := awaitPayloads(ctx, r, stored); err != nil {
		return err
	}
	p := planner{run: r, record: record, servers: x.servers, config: r.worker.current()}
	plan, notices, err := p.plan(ctx)
	if err != nil {
		return err
	}
	machine, err := agent.NewMachine(plan, stored.earlier, stored.entries, mcptool.ReadMedia)
	if err != nil {
		return agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION, "%v", err)
	}
	stored.entries[0].Payload = nil // the machine has its own copy of the attachments
	if name := machine.UnknownTool(); name != "" {
		return agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION,
			"the request names the tool %q, which its server does not have", name)
	}
	if err := p.matchOpenCalls(ctx, machine, plan); err != nil {
		return err
	}
	restore := r.worker.opts.Restore
	if restore.Happened() && slices.ContainsFunc(record.Lineage(), restore.Covers) {
		warning, err := machine.Restored(restore.Time)
		if err != nil {
			return err
		}
		notices = append(notices, warning...)
	}
	machine.SetRules(rules{r})
	machine.NoteDescendantsUsage(r.claim.TreeUsage)
	r.definition = machine.Definition()
	x.models.config = p.config

	started := agent.Started(r.worker.opts.Storage.Node(), r.claim.Takeover)
	if record.PlanHash == nil {
		r.claim.KeepPlan(plan.Hash, plan.Content)
		inherited := session{history: stored.earlier, servers: x.servers, config: p.config}
		started.Plan = plan.Hash
		started.Instances = inherited.instances()
		started.Guards = inherited.guards(plan, cmp.Or(record.Parent().GetGuards(), r.claim.Guards))
	}
	x.recordStart(machine, stored.bytes, append([]*agent.Entry{started}, notices...))
	return nil
}

func refusalToBegin(ctx context.Context, r *run) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case r.claim.Crashes >= queue.MaxCrashes:
		return agent.Failf(runnelv1.EndReason_END_REASON_WORKER_CRASHES,
			"%d or more workers in a row died while running the same step of this run", r.claim.Crashes)
	case r.claim.Failure != "":
		return agent.Failf(runnelv1.EndReason_END_REASON_INTERNAL, "%s", r.claim.Failure)
	default:
		return nil
	}
}

// historyRetryPause is the pause between two tries to read a session while the store's history is down.
const historyRetryPause = time.Second

// awaitConversation returns once the run has the earlier exchanges of its session. If they could not be read
// because they have moved to a history that is down, it waits for as long as that takes.
func awaitConversation(ctx context.Context, r *run, stored *storedRun) error {
	if stored.earlierErr == nil {
		return nil
	}
	delay := r.delays.new()
	defer delay.End()
	for stored.earlierErr != nil {
		problem, isDown := errors.AsType[*history.Problem](stored.earlierErr)
		if !isDown {
			return readError(ctx, "the session's earlier runs", stored.earlierErr)
		}
		delay.Note(runnelv1.DelayCause_DELAY_CAUSE_HISTORY_UNAVAILABLE, "the history", problem.Cause, time.Time{})
		if sleep.For(ctx, historyRetryPause) != nil {
			return context.Cause(ctx)
		}
		whole, err := allowance.Load(ctx, r.memory, func(ctx context.Context) (storedRun, error) {
			return r.withConversation(ctx, *stored)
		})
		if err != nil {
			return err
		}
		*stored = whole
	}
	return nil
}

// awaitPayloads returns once an item has its attachments, however long the history that keeps them is down.
func awaitPayloads(ctx context.Context, r *run, stored storedRun) error {
	if !stored.needsBatchPayload() {
		return nil
	}
	if err := r.awaitHistory(ctx, func() error { return r.loadPayloads(ctx, stored) }); err != nil {
		return readError(ctx, "the item's attachments", err)
	}
	return nil
}

// recordStart switches the journal to the machine. It then appends the first entries of this claim,
// and says what was lost if the run was on another worker before.
func (x *execution) recordStart(machine *agent.Machine, bytes int64, first []*agent.Entry) {
	log := x.run.journal.lock()
	defer log.unlock()
	log.machine = machine
	log.bytes = bytes
	log.record = machine.Record
	log.stage(first...)
	log.voidTurn("the worker was lost", nil)
	for server := range log.record.Instances {
		if lease := x.servers.Lease(server); lease != nil {
			log.noteInstance(server, lease.Instance())
		}
	}
	x.run.clocks.setRun(log.machine.Timeout())
}
