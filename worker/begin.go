package worker

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config"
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
		return agent.Failf(runnelv1.EndReason_END_REASON_WORKER_CRASHES, "%d or more workers in a row died while running the same step of this run", x.claim.Crashes)
	}
	var history []*storev1.Turn
	if x.caller.Session != "" {
		var err error
		if history, err = x.w.Queue.History(ctx, x.caller.Tenant, x.caller.Session, x.claim.RunID); err != nil {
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
		return agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION, "the request names the tool %q, which its server does not have", tool)
	}
	if first {
		x.claim.KeepPlan(plan.Hash, plan.Content)
		started.Plan, started.Instances = plan.Hash, x.sessionInstances(history)
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	x.machine, x.record = machine, machine.Record
	x.stage(append([]*agent.Entry{started}, notices...)...)
	if void := x.record.Void("the worker was lost", nil); void != nil {
		x.commit(void)
	}
	for server := range x.record.Instances {
		if notice := x.stateLost(server); notice != nil {
			x.commit(notice)
		}
	}
	x.startClock()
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

func (x *execution) startClock() {
	limit, used := x.machine.Timeout()
	x.deadline = time.Now().Add(limit - used)
	x.timeout = time.AfterFunc(limit-used, func() {
		x.abort(agent.Failf(runnelv1.EndReason_END_REASON_TIMEOUT, "the run took longer than its timeout of %v", limit))
	})
}

// plan leases the run's servers, and returns the plan that it started with or else makes one.
func (x *execution) plan(ctx context.Context) (*agent.Plan, []*agent.Entry, error) {
	if hash := x.record.PlanHash; hash != nil {
		plan, err := x.storedPlan(ctx, hash)
		if err != nil {
			return nil, nil, x.storeError(ctx, "the run's plan", err)
		}
		// It may need no server again, so each call gets its own. Those with state are worth a brief try
		// now, to learn whether that state is still there.
		brief, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		x.leases = map[string]*mcppool.Lease{}
		for server := range x.record.Instances {
			_, _ = x.leaseOf(brief, server)
		}
		return plan, nil, nil
	}

	name := x.record.Agent()
	definition := x.settings.Agents[name]
	if definition == nil {
		return nil, nil, agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION, "the worker's configuration has no agent %q", name)
	}
	omitted, notices, err := x.lease(ctx, x.settings.servers[name])
	if err != nil {
		return nil, nil, err
	}
	key := name + " " + strings.Join(omitted, ",")
	var catalogs []*mcppool.Catalog
	for _, server := range x.settings.servers[name] {
		if lease := x.leases[server]; lease != nil {
			catalogs = append(catalogs, lease.Catalog())
			key += " " + catalogs[len(catalogs)-1].Hash
		}
	}
	if plan, ok := x.settings.plans.Get(key); ok {
		return plan, notices, nil
	}
	plan, err := x.newPlan(definition, catalogs, omitted)
	if err != nil {
		return nil, nil, agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION, "agent %q: %v", name, err)
	}
	x.settings.plans.Add(key, plan)
	return plan, notices, nil
}

func (x *execution) newPlan(definition *agent.Definition, catalogs []*mcppool.Catalog, omitted []string) (*agent.Plan, error) {
	var tools []agent.Tool
	for _, catalog := range catalogs {
		for _, tool := range catalog.Tools {
			tools = append(tools, agent.Tool{Name: tool.Name, Description: tool.Description, Schema: string(x.w.Redactor.Bytes(tool.Schema))})
		}
	}
	// Start-up could check only the servers that were up and are the same for every user.
	if err := config.CheckGuards(definition, tools); err != nil {
		return nil, err
	}
	content, err := agent.EncodePlan(definition, tools, omitted)
	if err != nil {
		return nil, err
	}
	return agent.LoadPlan(x.w.Redactor.Bytes(content))
}

func (x *execution) storedPlan(ctx context.Context, hash []byte) (*agent.Plan, error) {
	if plan, ok := x.w.storedPlans.Get(string(hash)); ok {
		return plan, nil
	}
	content, err := x.w.Queue.Plan(ctx, x.claim.RunID, hash)
	if err != nil {
		return nil, err
	}
	plan, err := agent.LoadPlan(content)
	if err == nil {
		x.w.storedPlans.Add(string(hash), plan)
	}
	return plan, err
}

// lease acquires servers in parallel. It returns the optional ones that are down, with a notice
// for each.
func (x *execution) lease(ctx context.Context, servers []string) (omitted []string, notices []*agent.Entry, err error) {
	if narrowed := agent.Selector(x.record.Origin.GetRequest().GetTools()); len(narrowed) > 0 {
		servers = slices.DeleteFunc(slices.Clone(servers), func(server string) bool { return !narrowed.Reaches(server) })
	}
	x.leases = make(map[string]*mcppool.Lease, len(servers))
	errs := make([]error, len(servers))
	var group sync.WaitGroup
	for i, server := range servers {
		acquire := func() { _, errs[i] = x.leaseOf(ctx, server) }
		if i == len(servers)-1 {
			acquire() // the usual single server needs no goroutine
		} else {
			group.Go(acquire)
		}
	}
	group.Wait()
	if ctx.Err() != nil {
		return nil, nil, context.Cause(ctx)
	}
	for i, err := range errs {
		if errors.Is(err, mcppool.ErrFull) {
			return nil, nil, err // the server is well, so the run goes back to the queue
		} else if down, ok := errors.AsType[*mcppool.UnavailableError](err); ok && down.Optional {
			omitted = append(omitted, servers[i])
			notices = append(notices, agent.Notice(runnelv1.NoticeKind_NOTICE_KIND_SERVER_OMITTED, servers[i], x.w.Redactor.String(err.Error())))
		} else if err != nil {
			return nil, nil, agent.Failf(runnelv1.EndReason_END_REASON_SERVER_UNAVAILABLE, "%v", err)
		}
	}
	return omitted, notices, nil
}

// leaseOf returns the run's lease of a server, acquiring it if need be.
func (x *execution) leaseOf(ctx context.Context, server string) (lease *mcppool.Lease, err error) {
	if x.locked(func() { lease = x.leases[server] }); lease != nil {
		return lease, nil
	}
	if lease, err = x.w.Pool.Acquire(ctx, server, x.caller); err != nil {
		return nil, err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if other := x.leases[server]; other != nil {
		lease.Release()
		return other, nil
	}
	x.leases[server] = lease
	return lease, nil
}

// sessionInstances returns the servers whose state the session's last turn left behind.
func (x *execution) sessionInstances(history []*storev1.Turn) map[string]string {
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
