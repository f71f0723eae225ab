package worker

import (
	"context"
	"errors"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/mcppool"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// maxCrashes is how many workers may die under a run that makes no progress. From the third on,
// the queue keeps it apart from other runs, so that the last deaths are its own doing.
const maxCrashes = 5

// begin gathers what the run needs, folds its log and records that this worker has it.
func (x *execution) begin(ctx context.Context, log []*agent.Entry) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if x.claim.Crashes >= maxCrashes {
		return agent.Failf(runnelv1.EndReason_END_REASON_WORKER_CRASHES,
			"%d or more workers in a row died while running the same step of this run", x.claim.Crashes)
	}
	if x.claim.Failure != "" {
		return agent.Failf(runnelv1.EndReason_END_REASON_INTERNAL, "%s", x.claim.Failure)
	}
	var history []*storev1.Exchange
	if x.caller.Session != "" {
		var err error
		history, err = x.w.Queue.History(ctx, x.caller.Tenant, x.caller.Session, x.claim.RunID,
			x.record.Origin.GetRetryOf())
		if err != nil {
			return x.storeError(ctx, "the session's history", err)
		}
	}
	started, first := agent.Started(x.w.Queue.Node(), x.claim.Takeover), x.record.PlanHash == nil
	plan, notices, err := x.plan(ctx)
	if err != nil {
		return err
	}
	machine, err := agent.NewMachine(plan, history, log, x.readMedia)
	if err != nil {
		return agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION, "%v", err)
	}
	if tool := machine.UnknownTool(); tool != "" {
		return agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION,
			"the request names the tool %q, which its server does not have", tool)
	}
	if err := x.takeOverCalls(ctx, machine, plan); err != nil {
		return err
	}
	machine.SetRules(rules{x.w, x.agent})
	if first {
		x.claim.KeepPlan(plan.Hash, plan.Content)
		started.Plan, started.Instances = plan.Hash, x.sessionInstances(history)
		started.Guards = x.sessionGuards(plan, history)
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	x.machine, x.record = machine, machine.Record
	x.stage(append([]*agent.Entry{started}, notices...)...)
	if void := x.record.VoidTurn("the worker was lost", nil); void != nil {
		x.commit(void)
	}
	for server := range x.record.Instances {
		if notice := x.stateLost(server); notice != nil {
			x.commit(notice)
		}
	}
	x.setRunClock()
	return nil
}

// storeError tells a store that is away, which the run outlasts, from one that lacks something.
func (x *execution) storeError(ctx context.Context, what string, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if errors.Is(err, queue.ErrUnavailable) {
		return err
	}
	return agent.Failf(runnelv1.EndReason_END_REASON_INTERNAL, "%s cannot be read: %v", what, err)
}

// sessionInstances returns the servers whose state the session's last turn left behind.
func (x *execution) sessionInstances(history []*storev1.Exchange) map[string]string {
	if len(history) == 0 {
		return nil
	}
	instances := map[string]string{}
	for server, instance := range history[len(history)-1].GetInstances() {
		if lease := x.leases[server]; lease != nil && lease.Scope() == mcppool.ScopeSession {
			instances[server] = instance
		}
	}
	return instances
}

// stateLost returns a notice if the server that the run has been talking to has been replaced.
func (x *execution) stateLost(server string) *agent.Entry {
	lease, known := x.leases[server], x.record.Instances[server]
	if lease == nil || known == "" || lease.Instance() == known {
		return nil
	}
	notice := agent.Notice(runnelv1.NoticeKind_NOTICE_KIND_SERVER_STATE_LOST, server,
		"the server was restarted or is reached through another worker, so what it held in memory is gone")
	notice.Instances = map[string]string{server: lease.Instance()}
	return notice
}
