package worker

import (
	"context"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Harnesses starts the CLIs that some agents use in place of a model.
type Harnesses interface {
	// Open returns the engine for one claim of one run. It may wait for room.
	Open(ctx context.Context, harness *agent.Harness, provider providers.Config, batch bool) (model.Engine, error)
}

// Observer is told of runs, model calls and tool calls as they begin. Each method returns the
// context for what follows, and a function to call at the end.
type Observer interface {
	// Run is one claim of a run. Its end gets nil if the run is left to wait or to another worker.
	Run(context.Context, RunInfo) (context.Context, func(*runnelv1.RunFinished))
	// Model is one attempt at a turn.
	Model(ctx context.Context, provider, model string) (context.Context, func(ModelOutcome))
	// Tool is one sending of a call. meta goes to the server. Its end gets UNSPECIFIED if the call
	// has not ended.
	Tool(ctx context.Context, name, callID string) (meta map[string]string, end func(runnelv1.ToolCallState))
	// Delay is a run that waits for one thing.
	Delay(cause runnelv1.DelayCause, subject string) (end func())
}

// RunInfo describes a run to an [Observer].
type RunInfo struct {
	ID, Agent, Tenant, Session, Traceparent string
	Created                                 time.Time
	First, Takeover                         bool
}

// ModelOutcome is how an attempt at a turn went.
type ModelOutcome struct {
	FirstDelta time.Time // zero if there was none
	Usage      *runnelv1.Usage
	Calls      int
	Err        error // not redacted
}
