package secret

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
)

// Handler returns a handler that redacts each record's message and attributes, then passes it on.
func (r *Redactor) Handler(next slog.Handler) slog.Handler { return handler{r, next} }

type handler struct {
	redactor *Redactor
	next     slog.Handler
}

func (h handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	clean := slog.NewRecord(record.Time, record.Level, h.redactor.String(record.Message), record.PC)
	record.Attrs(func(attr slog.Attr) bool {
		clean.AddAttrs(h.attr(attr))
		return true
	})
	return h.next.Handle(ctx, clean)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.redactor, h.next.WithAttrs(h.attrs(attrs))}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.redactor, h.next.WithGroup(h.redactor.String(name))}
}

func (h handler) attrs(attrs []slog.Attr) []slog.Attr {
	clean := make([]slog.Attr, len(attrs))
	for i, attr := range attrs {
		clean[i] = h.attr(attr)
	}
	return clean
}

func (h handler) attr(attr slog.Attr) slog.Attr {
	value := attr.Value.Resolve()
	switch value.Kind() {
	case slog.KindString:
		value = slog.StringValue(h.redactor.String(value.String()))
	case slog.KindGroup:
		value = slog.GroupValue(h.attrs(value.Group())...)
	case slog.KindAny:
		value = h.other(value.Any())
	}
	return slog.Attr{Key: h.redactor.String(attr.Key), Value: value}
}

// other keeps a value as it is unless a secret shows in it, written as text or as JSON.
func (h handler) other(value any) slog.Value {
	if raw, ok := value.([]byte); ok {
		return slog.AnyValue(h.redactor.Bytes(raw))
	}
	if text, changed := h.redactor.clean(fmt.Sprintf("%+v", value)); changed {
		return slog.StringValue(text)
	}
	if encoded, err := json.Marshal(value); err == nil {
		if text, changed := h.redactor.clean(string(encoded)); changed {
			return slog.StringValue(text)
		}
	}
	return slog.AnyValue(value)
}
