package agent

import (
	"cmp"
	"time"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	// MaxText bounds a run's input, a turn's text and a turn's arguments, so that any event fits a gRPC client's
	// default limit on a message.
	MaxText = 1 << 20
	// MaxCalls bounds the calls of one turn.
	MaxCalls = 256
)

// lowerLimit returns the lower of two limits. Zero is no limit.
func lowerLimit[T int | time.Duration](a, b T) T {
	switch {
	case a <= 0:
		return b
	case b <= 0:
		return a
	default:
		return min(a, b)
	}
}

// stepLimit returns how many steps the run may take. Its request can lower the agent's limit, but not raise it.
func (r *Record) stepLimit(definition *Definition) int {
	steps, _ := definition.Limits()
	return lowerLimit(steps, int(r.Origin.GetRequest().GetMaxSteps()))
}

func stepLimitFailure(limit int) *Failure {
	return Failf(runnelv1.EndReason_END_REASON_STEP_LIMIT, "the run reached its step limit of %d", limit)
}

// budgetLimits returns the run's limits on tokens and money, or zero for none. The run's own budget replaces the
// agent's even if it is higher, because the frontend has already checked who may raise it.
func (r *Record) budgetLimits(definition *Definition) (tokens int64, cost float64) {
	return cmp.Or(r.budget.GetTokens(), definition.BudgetTokens), cmp.Or(r.budget.GetCostUsd(), definition.BudgetUSD)
}

// budgetSpent reports whether the run and its children have used up its tokens or its money.
func (r *Record) budgetSpent(definition *Definition) bool {
	maxTokens, maxCost := r.budgetLimits(definition)
	if maxTokens <= 0 && maxCost <= 0 {
		return false
	}
	spent := r.totalUsage()
	return maxTokens > 0 && spent.GetInputTokens()+spent.GetOutputTokens() >= maxTokens ||
		maxCost > 0 && spent.GetCostUsd() >= maxCost
}

// waitForOwnBudget returns the run_waiting entry for a spent budget that is not a monthly one. The entry has the
// agent's budget as the run began with it, which the configuration may no longer show.
func (m *Machine) waitForOwnBudget() *Entry {
	entry := m.WaitForBudget(nil)
	if definition := m.plan.Definition; definition.BudgetTokens > 0 || definition.BudgetUSD > 0 {
		budget := &runnelv1.Budget{Tokens: definition.BudgetTokens, CostUsd: definition.BudgetUSD}
		entry.GetEvent().GetRunWaiting().AgentBudget = budget
	}
	return entry
}

// TimeLimit returns the run's limit on running time: the lower of the agent's and the request's.
func (r *Record) TimeLimit(definition *Definition) time.Duration {
	_, limit := definition.Limits()
	return lowerLimit(limit, r.Origin.GetRequest().GetTimeout().AsDuration())
}

// Timeout returns the run's limit on running time, and how much of it was used up to the latest entry.
func (m *Machine) Timeout() (limit, used time.Duration) {
	return m.TimeLimit(m.plan.Definition), m.clock.used
}

// runningClock adds up a run's running time from the times of its entries. It leaves out the time that the run spent
// in the queue, waiting for an answer or on a worker that died.
type runningClock struct {
	used time.Duration
	// last is the time of the latest entry, or zero while the run waits for an answer or for its children.
	last time.Time
}

// advance moves the clock to an entry. The time since the entry before is added only if counts is true.
func (c *runningClock) advance(entry *Entry, counts bool) {
	event := entry.GetEvent()
	now := event.GetTime().AsTime()
	// Before a run_started the run had no worker, or one that was lost.
	if counts && !c.last.IsZero() && event.GetRunStarted() == nil {
		idle := time.Duration(entry.GetIdleMillis()) * time.Millisecond
		c.used += max(now.Sub(c.last)-idle, 0)
	}
	c.last = now
	if event.GetRunWaiting() != nil || event.GetChildrenAwaited() != nil {
		c.last = time.Time{}
	}
}
