package telemetry

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/metadata"
)

// traceparentKey is the key of the W3C trace context, both in gRPC metadata and in an MCP request's _meta.
const traceparentKey = "traceparent"

// callerSpan returns the span that a gRPC call names in its metadata, or else the one that another
// front door has put in the context. Without one, or for a malformed one, the result is not valid.
func callerSpan(ctx context.Context) trace.SpanContext {
	if values := metadata.ValueFromIncomingContext(ctx, traceparentKey); len(values) == 1 {
		return parseSpan(values[0])
	}
	return trace.SpanContextFromContext(ctx)
}

func parseSpan(traceparent string) trace.SpanContext {
	carrier := propagation.MapCarrier{traceparentKey: traceparent}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), carrier))
}

func formatSpan(span trace.SpanContext) string {
	if !span.IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpanContext(context.Background(), span), carrier)
	return carrier[traceparentKey]
}

type idsKey struct{}

// withIDsOf returns a context in which a new span's IDs are derived from a run's ID, so that every process
// gives it the same ones.
func withIDsOf(runID string) context.Context {
	return context.WithValue(context.Background(), idsKey{}, sha256.Sum256([]byte(runID)))
}

// idGenerator makes random IDs, except in a context from [withIDsOf].
type idGenerator struct{}

func (idGenerator) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	bytes, fixed := ctx.Value(idsKey{}).([sha256.Size]byte)
	if !fixed {
		for i := 0; i < 24; i += 8 {
			binary.BigEndian.PutUint64(bytes[i:], max(rand.Uint64(), 1)) // an ID of zero is invalid
		}
	}
	return trace.TraceID(bytes[:16]), trace.SpanID(bytes[16:24])
}

func (g idGenerator) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	_, id := g.NewIDs(ctx)
	return id
}
