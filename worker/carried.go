package worker

import (
	"cmp"
	"context"
	"errors"

	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

var errReloaded = errors.New("a reload has brought what the run needs")

// takeOverCalls finds the tools of the calls that a retry's failed run left open. If the plan lacks one,
// the run goes to a worker that knows it, such as one that saw its server renamed, or else fails.
func (x *execution) takeOverCalls(ctx context.Context, machine *agent.Machine, plan *agent.Plan) error {
	missing := machine.TakeOverCalls(func(tool string) string {
		// The worker that made a stored plan found the tool in it, whatever this one calls the server.
		if namesakes := plan.SameNamedTools(tool); x.record.PlanHash != nil && len(namesakes) == 1 {
			return namesakes[0]
		}
		return x.settings.presentName(tool)
	})
	if missing == "" {
		return nil
	}
	n := need{Tenant: x.caller.Tenant, Agent: x.agent, Tool: missing}
	if x.settings.lacks(n) != nil {
		_, err := x.require(ctx, n)
		if _, failed := errors.AsType[*agent.Failure](err); !failed {
			return cmp.Or(err, errReloaded) // either way, the next claim makes a new plan
		}
	}
	return agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION,
		"the call of %s was not sent: the agent no longer has that tool; "+
			"restore it and retry again, or start a new run", missing)
}
