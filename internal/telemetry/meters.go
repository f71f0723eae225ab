package telemetry

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/worker"
)

// meters records the metrics. Anyone who reaches the HTTP listener can read them, so their labels
// hold only names from the configuration. That excludes tools, whose names may be one user's own,
// and exemplars, which is why nothing is recorded in a run's context. A nil *meters records nothing.
type meters struct {
	finished, takeovers                     metric.Int64Counter
	cached                                  metric.Int64Counter
	cost                                    metric.Float64Counter
	delayed                                 metric.Int64UpDownCounter
	tokens                                  metric.Int64Histogram
	runTime, queueTime                      metric.Float64Histogram
	modelTime, firstChunkTime, toolCallTime metric.Float64Histogram

	running atomic.Int64
	runs    memo[runKey, runLabels]
	models  memo[modelKey, modelLabels]
	tools   memo[toolKey, []metric.RecordOption]
}

var (
	secondBuckets = []float64{
		0.002, 0.01, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92, 300, 1200, 3600,
	}
	tokenBuckets = []float64{1, 4, 16, 64, 256, 1024, 4096, 16384, 65536, 262144, 1048576, 4194304}
)

func newMeters(meter metric.Meter, opts Options) (*meters, error) {
	var errs []error
	seconds := func(name, description string) metric.Float64Histogram {
		histogram, err := meter.Float64Histogram(name, metric.WithDescription(description), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(secondBuckets...))
		errs = append(errs, err)
		return histogram
	}
	counter := func(name, description string) metric.Int64Counter {
		counter, err := meter.Int64Counter(name, metric.WithDescription(description))
		errs = append(errs, err)
		return counter
	}
	m := &meters{
		finished:       counter("runnel.runs.finished", "Runs that have ended."),
		takeovers:      counter("runnel.takeovers", "Runs taken over from a worker that was lost."),
		cached:         counter("runnel.model.cached_tokens", "Input tokens read from a provider's cache."),
		runTime:        seconds("runnel.run.duration", "From a run's creation to its end."),
		queueTime:      seconds("runnel.run.start_delay", "From a run's creation to its first claim."),
		modelTime:      seconds(metricModelDuration, "One attempt at a model's turn."),
		firstChunkTime: seconds(metricFirstChunk, "From a request to the first token of text or reasoning."),
		toolCallTime:   seconds(metricToolDuration, "One sending of a tool call."),
	}
	var tokensErr, costErr, delayedErr error
	m.delayed, delayedErr = meter.Int64UpDownCounter("runnel.runs.delayed",
		metric.WithDescription("Runs on this worker that wait out some trouble."))
	m.tokens, tokensErr = meter.Int64Histogram(metricTokens, metric.WithDescription("Tokens of one attempt at a turn."),
		metric.WithUnit("{token}"), metric.WithExplicitBucketBoundaries(tokenBuckets...))
	m.cost, costErr = meter.Float64Counter("runnel.model.cost_usd",
		metric.WithDescription("Spent on models that have a price."))
	if err := errors.Join(append(errs, tokensErr, costErr, delayedErr,
		observeGauges(meter, opts, &m.running))...); err != nil {
		return nil, err
	}
	// Prometheus sees no increase in a series' first sample.
	m.takeovers.Add(context.Background(), 0)
	m.delay(runnelv1.DelayCause_DELAY_CAUSE_MODEL_UNAVAILABLE, "")() // so that a sum is 0, and not absent
	return m, nil
}

// memo keeps the labels of each series, because making them costs several times a measurement.
type memo[K comparable, V any] struct {
	mu     sync.RWMutex
	values map[K]V
}

const maxMemo = 4096

func (m *memo[K, V]) get(key K, build func(K) V) V {
	m.mu.RLock()
	value, ok := m.values[key]
	m.mu.RUnlock()
	if ok {
		return value
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil || len(m.values) == maxMemo {
		m.values = map[K]V{}
	}
	m.values[key] = build(key)
	return m.values[key]
}

func labels(errorType string, attributes ...attribute.KeyValue) metric.MeasurementOption {
	if errorType != "" {
		attributes = append(attributes, keyError.String(errorType))
	}
	return metric.WithAttributeSet(attribute.NewSet(attributes...))
}

type runKey struct {
	agent  string
	state  runnelv1.RunState
	reason runnelv1.EndReason
}

type runLabels struct {
	agent   []metric.RecordOption
	outcome []metric.AddOption
}

func (k runKey) labels() runLabels {
	outcome := []attribute.KeyValue{keyAgent.String(k.agent), keyState.String(stateName(k.state))}
	if k.reason != 0 {
		outcome = append(outcome, keyReason.String(reasonName(k.reason)))
	}
	return runLabels{[]metric.RecordOption{labels("", outcome[0])}, []metric.AddOption{labels("", outcome...)}}
}

func (m *meters) claimed(info *worker.RunInfo) {
	if m == nil {
		return
	}
	m.running.Add(1)
	if info.Takeover {
		m.takeovers.Add(context.Background(), 1)
	} else if info.First {
		m.queueTime.Record(context.Background(), since(info.Created),
			m.runs.get(runKey{agent: info.Agent}, runKey.labels).agent...)
	}
}

func (m *meters) released() {
	if m != nil {
		m.running.Add(-1)
	}
}

func (m *meters) ended(info *worker.RunInfo, end *runnelv1.RunFinished) {
	if m == nil {
		return
	}
	series := m.runs.get(runKey{info.Agent, end.GetState(), end.GetEndReason()}, runKey.labels)
	m.finished.Add(context.Background(), 1, series.outcome...)
	m.runTime.Record(context.Background(), since(info.Created), series.agent...)
}

// delay counts a run as delayed until end is called.
func (m *meters) delay(cause runnelv1.DelayCause, subject string) (end func()) {
	if m == nil {
		return func() {}
	}
	name := strings.ToLower(strings.TrimPrefix(cause.String(), "DELAY_CAUSE_"))
	series := labels("", keyCause.String(name), keySubject.String(subject))
	m.delayed.Add(context.Background(), 1, series)
	return func() { m.delayed.Add(context.Background(), -1, series) }
}

// since is for a time from another machine, whose clock may be ahead.
func since(t time.Time) float64 { return max(time.Since(t).Seconds(), 0) }

type modelKey struct{ provider, model, errorType string }

type modelLabels struct {
	outcome, plain, input, output []metric.RecordOption
	sum                           []metric.AddOption
}

func (k modelKey) labels() modelLabels {
	with := func(errorType string, more ...attribute.KeyValue) metric.MeasurementOption {
		return labels(errorType,
			append(more, keyOperation.String(operationChat), keyProvider.String(providerName(k.provider)),
				keyModel.String(k.model))...)
	}
	return modelLabels{
		outcome: []metric.RecordOption{with(k.errorType)}, plain: []metric.RecordOption{with("")},
		sum:    []metric.AddOption{with("")},
		input:  []metric.RecordOption{with("", keyTokenType.String("input"))},
		output: []metric.RecordOption{with("", keyTokenType.String("output"))},
	}
}

func (m *meters) answered(key modelKey, began time.Time, outcome *worker.ModelOutcome) {
	if m == nil {
		return
	}
	ctx, series, usage := context.Background(), m.models.get(key, modelKey.labels), outcome.Usage
	m.modelTime.Record(ctx, time.Since(began).Seconds(), series.outcome...)
	if !outcome.FirstDelta.IsZero() {
		m.firstChunkTime.Record(ctx, outcome.FirstDelta.Sub(began).Seconds(), series.plain...)
	}
	if usage.GetInputTokens() > 0 || usage.GetOutputTokens() > 0 {
		m.tokens.Record(ctx, usage.GetInputTokens(), series.input...)
		m.tokens.Record(ctx, usage.GetOutputTokens(), series.output...)
	}
	if tokens := usage.GetCacheReadTokens(); tokens > 0 {
		m.cached.Add(ctx, tokens, series.sum...)
	}
	if cost := usage.GetCostUsd(); cost > 0 {
		m.cost.Add(ctx, cost, series.sum...)
	}
}

type toolKey struct{ server, errorType string }

func (k toolKey) labels() []metric.RecordOption {
	return []metric.RecordOption{labels(k.errorType, keyMethod.String(methodCall), keyServer.String(k.server))}
}

func (m *meters) called(key toolKey, began time.Time) {
	if m != nil {
		m.toolCallTime.Record(context.Background(), time.Since(began).Seconds(), m.tools.get(key, toolKey.labels)...)
	}
}
