package telemetry_test

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/metadata"

	"github.com/runnel-dev/runnel/internal/telemetry"
	"github.com/runnel-dev/runnel/internal/testkit/otlptest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
	"github.com/runnel-dev/runnel/worker"
)

// These tests set the environment, so they cannot run in parallel.

const (
	callerTrace = "0af7651916cd43dd8448eb211c80319c"
	caller      = "00-" + callerTrace + "-b7ad6b7169203331-01"
)

func try(t testing.TB, scraped bool, env ...string) (*telemetry.Telemetry, error) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	q := queue.New(redistest.OpenMemory(t), queue.Options{})
	return telemetry.Start(t.Context(), telemetry.Options{
		Queue:   q,
		Scraped: scraped,
		Logger:  slog.New(slog.DiscardHandler),
	})
}

func start(t testing.TB, scraped bool, env ...string) *telemetry.Telemetry {
	observer, err := try(t, scraped, env...)
	require.NoError(t, err)
	return observer
}

func calledWith(traceparent string) context.Context {
	return metadata.NewIncomingContext(context.Background(), metadata.Pairs("traceparent", traceparent))
}

var (
	usage     = &runnelv1.Usage{InputTokens: 10, OutputTokens: 5, CostUsd: 0.001}
	succeeded = &runnelv1.RunFinished{State: runnelv1.RunState_RUN_STATE_SUCCEEDED, Usage: usage}
)

// observeRun reports a run of three model calls and two tool calls, as a frontend and a worker do.
func observeRun(call context.Context, observer *telemetry.Telemetry) (meta map[string]string) {
	ctx, ended := observer.Run(context.Background(), worker.RunInfo{
		ID: "run-1", Agent: "desk", Traceparent: observer.Traceparent(call), Created: time.Now(), First: true,
	})
	for turn := range 3 {
		_, answered := observer.Model(ctx, "openai", "small")
		answered(worker.ModelOutcome{FirstDelta: time.Now(), Usage: usage})
		if turn < 2 {
			var returned func(runnelv1.ToolCallState)
			meta, returned = observer.Tool(ctx, "support__get_ticket", "call-1")
			returned(runnelv1.ToolCallState_TOOL_CALL_STATE_SUCCEEDED)
		}
	}
	ended(succeeded)
	return meta
}

func TestTheVariablesDecideWhatIsExported(t *testing.T) {
	for _, c := range []struct {
		env     string
		spans   int
		metrics bool
	}{
		{"OTEL_SERVICE_NAME=nothing-else", 0, false},
		{"OTEL_EXPORTER_OTLP_ENDPOINT={http}", 8, true},
		{"OTEL_EXPORTER_OTLP_ENDPOINT={grpc} OTEL_EXPORTER_OTLP_PROTOCOL=grpc", 8, true},
		{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT={http}/v1/traces", 8, false},
		{"OTEL_EXPORTER_OTLP_ENDPOINT={http} OTEL_TRACES_EXPORTER=none", 0, true},
		{
			"OTEL_EXPORTER_OTLP_ENDPOINT={http} OTEL_TRACES_EXPORTER=console,otlp OTEL_METRICS_EXPORTER=prometheus", 8,
			false,
		},
		{"OTEL_EXPORTER_OTLP_ENDPOINT={http} OTEL_TRACES_SAMPLER=always_off", 0, true},
		{"OTEL_EXPORTER_OTLP_ENDPOINT={http} OTEL_SDK_DISABLED=true", 0, false},
	} {
		t.Run(c.env, func(t *testing.T) {
			receiver := otlptest.Start(t)
			observer := start(t, true,
				strings.Fields(strings.NewReplacer("{http}", receiver.HTTP, "{grpc}", receiver.GRPC).Replace(c.env))...)
			require.Contains(t, observeRun(calledWith(caller), observer)["traceparent"], callerTrace)
			observer.Close(t.Context())
			require.Len(t, receiver.Spans(), c.spans)
			require.Equal(t, c.metrics, strings.Contains(receiver.Text(), "gen_ai.client.token.usage"))
		})
	}
	_, err := try(t, false, "OTEL_TRACES_EXPORTER=otlp", "OTEL_EXPORTER_OTLP_PROTOCOL=thrift")
	require.ErrorContains(t, err, `must be grpc or http/protobuf, not "thrift"`)
}

func TestWithTracingOffOnlyAValidTraceparentIsPassedOn(t *testing.T) {
	observer := start(t, false)
	require.Equal(t, map[string]string{"traceparent": caller}, observeRun(calledWith(caller), observer))
	require.Nil(t, observeRun(calledWith(`00-abc","x":"y`), observer))
	require.Nil(t, observeRun(t.Context(), observer))
}

// A batch's item has no stored trace context.
func TestWorkersAgreeOnATraceThatNoFrontendBegan(t *testing.T) {
	receiver := otlptest.Start(t)
	info := worker.RunInfo{ID: "run-1", Agent: "desk", Created: time.Now(), First: true}
	for _, end := range []*runnelv1.RunFinished{nil, succeeded} {
		observer := start(t, false, "OTEL_EXPORTER_OTLP_ENDPOINT="+receiver.HTTP)
		_, ended := observer.Run(t.Context(), info)
		ended(end)
		observer.Close(t.Context())
		info.Takeover = true
	}
	require.Equal(t, "invoke_agent desk\n  wait_in_queue\n  take_over\n", otlptest.Tree(t, receiver.Spans(), ""))
}

func TestLogsNameTheRunAndTheTrace(t *testing.T) {
	var text bytes.Buffer
	log := slog.New(telemetry.LogHandler(slog.NewTextHandler(&text, nil))).With("part", "worker")
	ctx, _ := start(t, false).Run(t.Context(), worker.RunInfo{ID: "run-1", Traceparent: caller})
	log.InfoContext(ctx, "a")
	log.InfoContext(ctx, "b", "run_id", "run-1")
	log.InfoContext(calledWith(caller), "c")
	log.Info("d")
	for _, line := range []string{
		"a part=worker run_id=run-1 trace_id=" + callerTrace, "b part=worker run_id=run-1 trace_id=" + callerTrace,
		"c part=worker trace_id=" + callerTrace, "d part=worker",
	} {
		require.Contains(t, text.String(), "msg="+line+"\n")
	}
}

// BenchmarkRun is what telemetry adds to a run of three model calls and two tool calls.
func BenchmarkRun(b *testing.B) {
	for _, name := range []string{"off", "metrics", "traces"} {
		b.Run(name, func(b *testing.B) {
			var env []string
			if name == "traces" {
				env = []string{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=" + otlptest.Discard(b)}
			}
			observer := start(b, name != "off", env...)
			defer observer.Close(b.Context())
			b.ReportAllocs()
			for b.Loop() {
				observeRun(b.Context(), observer)
			}
		})
	}
}
