package telemetry

import (
	"context"
	"log/slog"

	"go.opentelemetry.io/otel/trace"
)

// LogHandler adds run_id and trace_id to the records that are logged in the context of a run, and
// trace_id to those of a call that named a trace.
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
		named := false
		record.Attrs(func(attr slog.Attr) bool {
			named = attr.Key == "run_id"
			return !named
		})
		if !named {
			record.AddAttrs(slog.String("run_id", info.ID))
		}
	}
	if span.IsValid() {
		record.AddAttrs(slog.String("trace_id", span.TraceID().String()))
	}
	return h.Handler.Handle(ctx, record)
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logHandler{h.Handler.WithAttrs(attrs)}
}

func (h logHandler) WithGroup(name string) slog.Handler { return logHandler{h.Handler.WithGroup(name)} }
