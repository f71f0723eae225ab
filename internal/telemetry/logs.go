package telemetry

import (
	"context"
	"log/slog"

	"go.opentelemetry.io/otel/trace"
)

// LogHandler adds run_id and trace_id to the records that are logged in the context of a run, and
// trace_id to those of an API call that came with a trace context.
func LogHandler(next slog.Handler) slog.Handler { return logHandler{next} }

type logHandler struct{ slog.Handler }

func (h logHandler) Handle(ctx context.Context, record slog.Record) error {
	record = record.Clone()
	span := callerSpan(ctx)
	if info := runOf(ctx); info != nil {
		span = trace.SpanContextFromContext(ctx)
		if !span.IsValid() {
			span = parseSpan(info.Traceparent)
		}
		if !hasAttr(record, "run_id") {
			record.AddAttrs(slog.String("run_id", info.ID))
		}
	}
	if span.IsValid() {
		record.AddAttrs(slog.String("trace_id", span.TraceID().String()))
	}
	return h.Handler.Handle(ctx, record)
}

func hasAttr(record slog.Record, key string) bool {
	for attr := range record.Attrs {
		if attr.Key == key {
			return true
		}
	}
	return false
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logHandler{h.Handler.WithAttrs(attrs)}
}

func (h logHandler) WithGroup(name string) slog.Handler { return logHandler{h.Handler.WithGroup(name)} }
