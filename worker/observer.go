package worker

import (
	"context"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/tool/mcptool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Observer is told when something begins, for traces and metrics. Each method returns a function
// that the worker calls at the end.
type Observer interface {
	// Run is one claim of a run. The function gets nil if the run is parked or goes to another worker.
	Run(context.Context, RunInfo) (context.Context, func(*runnelv1.RunFinished))
	// Model is one attempt at a turn.
	Model(ctx context.Context, provider, model string) (context.Context, func(ModelOutcome))
	// Delay is a run's wait for one thing.
	Delay(cause runnelv1.DelayCause, subject string) (end func())
	mcptool.Observer
}

// RunInfo describes a run to an [Observer].
type RunInfo struct {
	ID          string
	Agent       string
	Tenant      string
	Session     string
	Traceparent string
	Created     time.Time
	// First is true if no worker has started the run before.
	First bool
	// Takeover is true if the run's last worker was lost.
	Takeover bool
}

// ModelOutcome is how an attempt at a turn went.
type ModelOutcome struct {
	FirstDelta time.Time // zero if there was none
	Usage      *runnelv1.Usage
	Calls      int
	Err        error // it may contain secrets
}

func describeRun(r *run, created *agent.Entry) RunInfo {
	record := r.journal.record()
	return RunInfo{
		ID:          r.claim.RunID,
		Agent:       r.agent,
		Tenant:      r.owner.Tenant,
		Session:     r.owner.Session,
		Traceparent: record.Origin.GetTraceparent(),
		Created:     created.GetEvent().GetTime().AsTime(),
		First:       record.PlanHash == nil,
		Takeover:    r.claim.Takeover,
	}
}
