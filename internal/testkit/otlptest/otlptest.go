// Package otlptest receives OTLP traces and metrics for a test, over gRPC and HTTP.
package otlptest

import (
	"cmp"
	"context"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metricsv1 "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	tracev1 "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
)

// Receiver keeps all that it is sent.
type Receiver struct {
	// HTTP and GRPC are values for OTEL_EXPORTER_OTLP_ENDPOINT.
	HTTP, GRPC string

	mu    sync.Mutex
	spans []Span
	text  strings.Builder
}

// Span is a received span. Its IDs are in hexadecimal.
type Span struct {
	Name, Trace, ID, Parent string
	Start                   uint64
	Status                  string
	// Attributes has the span's and its resource's attributes. One that is not a string has the value "".
	Attributes map[string]string
}

// Start listens on loopback until the test ends.
func Start(t testing.TB) *Receiver {
	r := new(Receiver)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var message proto.Message = new(tracev1.ExportTraceServiceRequest)
		if request.URL.Path == "/v1/metrics" {
			message = new(metricsv1.ExportMetricsServiceRequest)
		}
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return // The sender was killed in the middle of the request.
		}
		if assert.NoError(t, proto.Unmarshal(body, message)) {
			r.keep(message)
		}
		w.Header().Set("Content-Type", "application/x-protobuf")
	}))
	t.Cleanup(web.Close)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	tracev1.RegisterTraceServiceServer(server, traces{receiver: r})
	metricsv1.RegisterMetricsServiceServer(server, metrics{receiver: r})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	r.HTTP = web.URL
	r.GRPC = "http://" + listener.Addr().String()
	return r
}

// Discard returns an HTTP endpoint that accepts everything and keeps nothing.
func Discard(t testing.TB) string {
	web := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(io.Discard, request.Body)
	}))
	t.Cleanup(web.Close)
	return web.URL
}

type traces struct {
	tracev1.UnimplementedTraceServiceServer
	receiver *Receiver
}

func (s traces) Export(
	_ context.Context, request *tracev1.ExportTraceServiceRequest,
) (*tracev1.ExportTraceServiceResponse, error) {
	s.receiver.keep(request)
	return new(tracev1.ExportTraceServiceResponse), nil
}

type metrics struct {
	metricsv1.UnimplementedMetricsServiceServer
	receiver *Receiver
}

func (s metrics) Export(
	_ context.Context, request *metricsv1.ExportMetricsServiceRequest,
) (*metricsv1.ExportMetricsServiceResponse, error) {
	s.receiver.keep(request)
	return new(metricsv1.ExportMetricsServiceResponse), nil
}

func (r *Receiver) keep(message proto.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.text.WriteString(prototext.Format(message))
	request, _ := message.(*tracev1.ExportTraceServiceRequest)
	for _, resource := range request.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				attributes := map[string]string{}
				for _, pair := range slices.Concat(resource.GetResource().GetAttributes(), span.GetAttributes()) {
					attributes[pair.GetKey()] = pair.GetValue().GetStringValue()
				}
				r.spans = append(r.spans, Span{
					Name:       span.GetName(),
					Trace:      hex.EncodeToString(span.GetTraceId()),
					ID:         hex.EncodeToString(span.GetSpanId()),
					Parent:     hex.EncodeToString(span.GetParentSpanId()),
					Start:      span.GetStartTimeUnixNano(),
					Status:     span.GetStatus().GetMessage(),
					Attributes: attributes,
				})
			}
		}
	}
}

// Spans returns the spans so far, in the order in which they began.
func (r *Receiver) Spans() []Span {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedStableFunc(slices.Values(r.spans), func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
}

// Text returns everything so far, metrics included, in protobuf's text format.
func (r *Receiver) Text() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

// Tree returns the names of spans, indented under their parents. It fails the test unless they
// are of one trace and all descend from root, which is a span's ID or empty.
func Tree(t testing.TB, spans []Span, root string) string {
	t.Helper()
	var tree strings.Builder
	var walk func(parent, indent string)
	walk = func(parent, indent string) {
		for _, span := range spans {
			if span.Parent == parent && span.Trace == spans[0].Trace {
				tree.WriteString(indent + span.Name + "\n")
				walk(span.ID, indent+"  ")
			}
		}
	}
	walk(root, "")
	require.Len(t, spans, strings.Count(tree.String(), "\n"), "some spans are not connected to\n%s", &tree)
	return tree.String()
}
