package worker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// plan returns the plan that the run started with, or else leases its servers and makes one, with a
// notice for each server that is left out.
func (x *execution) plan(ctx context.Context) (*agent.Plan, []*agent.Entry, error) {
	if x.record.PlanHash != nil {
		plan, err := x.resumePlan(ctx)
		return plan, nil, err
	}
	for {
		s, err := x.require(ctx, need{Agent: x.agent, Servers: x.requestedServers()})
		if err != nil {
			return nil, nil, err
		}
		omitted, notices, err := x.leaseServers(ctx, s)
		// After a reload the leases may be of other servers than the agent's, so the run starts over.
		if ctx.Err() == nil && x.w.current() != s {
			x.releaseLeases()
			continue
		}
		if err != nil {
			return nil, nil, err
		}
		x.settings = s
		plan, err := x.planFor(s, omitted)
		return plan, notices, err
	}
}

// requestedServers returns the servers that the request names. If the agent had lost one, the request
// would select or exclude nothing.
func (x *execution) requestedServers() (servers []string) {
	request := x.record.Origin.GetRequest()
	if len(request.GetTools())+len(request.GetOperationIds()) == 0 {
		return nil
	}
	for _, item := range slices.AppendSeq(slices.Clone(request.GetTools()), maps.Keys(request.GetOperationIds())) {
		if server, _ := serverOf(agent.ToolName(strings.TrimPrefix(item, "!"))); server != "*" {
			servers = append(servers, server)
		}
	}
	slices.Sort(servers)
	return slices.Compact(servers)
}

func (x *execution) resumePlan(ctx context.Context) (*agent.Plan, error) {
	plan, err := x.storedPlan(ctx, x.record.PlanHash)
	if err != nil {
		return nil, x.storeError(ctx, "the run's plan", err)
	}
	// It may need no server again, so each call gets its own. Those with state are worth a brief try
	// now, to learn whether that state is still there.
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for server := range x.record.Instances {
		_, _ = x.leaseOf(brief, server, x.settings.presentName(server))
	}
	return plan, nil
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

// planFor returns the plan of the run's agent with the tools of the servers leased.
func (x *execution) planFor(s *settings, omitted []string) (*agent.Plan, error) {
	key := x.agent + " " + strings.Join(omitted, ",")
	var catalogs []*mcppool.Catalog
	for _, server := range s.agentServers[x.agent] {
		if lease := x.leases[server]; lease != nil {
			catalogs = append(catalogs, lease.Catalog())
			key += " " + catalogs[len(catalogs)-1].Hash
		}
	}
	if plan, ok := s.plans.Get(key); ok {
		return plan, nil
	}
	plan, err := x.newPlan(s.Agents[x.agent], catalogs, omitted)
	if err != nil {
		return nil, agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION, "agent %q: %v", x.agent, err)
	}
	s.plans.Add(key, plan)
	return plan, nil
}

func (x *execution) newPlan(
	definition *agent.Definition, catalogs []*mcppool.Catalog, omitted []string,
) (*agent.Plan, error) {
	var tools []agent.Tool
	var guides []agent.ServerInstructions
	for _, catalog := range catalogs {
		if catalog.Instructions != "" && len(catalog.Tools) > 0 {
			// Redacted first, since cutting or quoting a secret would hide it from the redactor.
			guides = append(guides, agent.QuoteInstructions(catalog.Tools[0].Server, x.w.Redactor.String(catalog.Instructions)))
		}
		for _, tool := range catalog.Tools {
			tools = append(tools, agent.Tool{
				Name: tool.Name, Description: tool.Description, Schema: string(x.w.Redactor.Bytes(tool.Schema)),
				Hidden: catalog.HiddenArguments(tool.Name), ReadOnly: tool.ReadOnly,
			})
		}
	}
	// Start-up could check only the servers that were up and are the same for every user.
	if err := config.CheckGuards(definition, tools); err != nil {
		return nil, err
	}
	content, err := agent.EncodePlan(definition, tools, omitted, guides...)
	if err != nil {
		return nil, err
	}
	return agent.LoadPlan(x.w.Redactor.Bytes(content))
}

// leaseServers acquires the agent's servers in parallel, and waits for the required ones. It returns the
// optional ones that are down, with a notice for each.
func (x *execution) leaseServers(
	ctx context.Context, s *settings,
) (omitted []string, notices []*agent.Entry, err error) {
	servers := s.agentServers[x.agent]
	if narrowed := agent.Selector(x.record.Origin.GetRequest().GetTools()); len(narrowed) > 0 {
		servers = slices.DeleteFunc(slices.Clone(servers), func(server string) bool {
			return !narrowed.Reaches(server)
		})
	}
	patience := x.patience(s.Agents[x.agent])
	if !x.item { // its clock has not started, but whoever set a timeout does not want to wait longer
		patience = min(patience, x.record.TimeLimit(s.Agents[x.agent]))
	}

	required := slices.DeleteFunc(slices.Clone(servers), func(server string) bool { return s.servers[server].Optional })

	// The first server that the run cannot do without ends the wait for the others.
	waiting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	errs := make([]error, len(servers))
	var group sync.WaitGroup
	for i, server := range servers {
		acquire := func() {
			errs[i] = x.leaseServer(waiting, &serverWait{
				x: x, server: s.servers[server], others: required, patience: patience,
			})
			if errs[i] != nil && !doesWithout(errs[i]) {
				stop(errs[i])
			}
		}
		if i == len(servers)-1 {
			acquire() // the usual single server needs no goroutine
		} else {
			group.Go(acquire)
		}
	}
	group.Wait()
	if ctx.Err() != nil {
		return nil, nil, context.Cause(ctx)
	} else if err := context.Cause(waiting); err != nil {
		return nil, nil, serverFailure(err)
	}
	for i, err := range errs {
		if err != nil {
			omitted = append(omitted, servers[i])
			notices = append(notices, x.omittedNotice(servers[i], err))
		}
	}
	return omitted, notices, nil
}

func (x *execution) leaseServer(ctx context.Context, wait *serverWait) error {
	wait.delay = x.newDelay()
	defer wait.delay.end()
	return wait.during(ctx, func(ctx context.Context) error {
		_, err := x.leaseOf(ctx, wait.server.Name, wait.server.Name)
		return err
	})
}

// doesWithout reports whether an error says that an optional server is down.
func doesWithout(err error) bool {
	down, ok := errors.AsType[*mcppool.UnavailableError](err)
	return ok && down.Optional && !errors.Is(err, mcppool.ErrFull)
}

func (x *execution) omittedNotice(server string, why error) *agent.Entry {
	return agent.Notice(runnelv1.NoticeKind_NOTICE_KIND_SERVER_OMITTED, server, x.w.Redactor.String(why.Error()))
}

// serverFailure returns what ends a claim that cannot have a server. If the server is only full here, or
// is up elsewhere, that is no failure: the run goes back to the queue.
func serverFailure(err error) error {
	_, elsewhere := errors.AsType[handOver](err)
	_, failed := errors.AsType[*agent.Failure](err)
	if elsewhere || failed || errors.Is(err, mcppool.ErrFull) {
		return err
	}
	return agent.Failf(runnelv1.EndReason_END_REASON_SERVER_UNAVAILABLE, "%v", err)
}
