package web

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"runtime/debug"
	"strings"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/service"
	"github.com/runnel-dev/runnel/internal/service/auth"
)

// toJSON writes out empty lists and zeros, so that a client can index a reply without checking.
var toJSON = protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}

// call is one HTTP request to a route.
type call struct {
	opts *Options
	w    *guardedWriter
	r    *http.Request
	body *admittedBody     // under whatever else wraps r.Body
	path map[string]string // the values of the path's variables

	eventsBegun bool // the response is a stream of events, so it is too late for another status
}

// handler answers a call, or returns the error to answer it with.
type handler func(context.Context, *call) error

// pointerTo is the constraint for a protobuf message that a generic function must allocate.
type pointerTo[Message any] interface {
	*Message
	proto.Message
}

// unary returns the handler for a use case with one reply.
func unary[Message any, Request pointerTo[Message], Reply proto.Message](
	useCase func(*service.Service, context.Context, service.Principal, Request) (Reply, error),
) handler {
	return func(ctx context.Context, c *call) error {
		request := Request(new(Message))
		if err := c.decode(request); err != nil {
			return err
		}
		principal, err := c.principal()
		if err != nil {
			return err
		}
		reply, err := useCase(c.opts.Service, ctx, principal, request)
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, reply)
	}
}

// streaming returns the handler for a use case whose replies are sent as server-sent events.
func streaming[Message any, Request pointerTo[Message], Item proto.Message](
	useCase func(*service.Service, context.Context, service.Principal, Request) iter.Seq2[Item, error],
) handler {
	return func(ctx context.Context, c *call) error {
		request := Request(new(Message))
		if err := c.decode(request); err != nil {
			return err
		}
		return serveStream(ctx, c, useCase, request)
	}
}

// serve runs a route's handler, and answers with its error if it fails.
func (c *call) serve(r route) {
	ctx := withCallerTrace(c.r)
	err := c.handle(ctx, r.handler)
	if err == nil {
		return
	}
	failure, expected := errors.AsType[*service.Error](err)
	if !expected {
		failure = service.ReportFault(ctx, c.opts.Logger, r.method, err)
	}
	if c.eventsBegun {
		writeStreamError(c.w, failure)
	} else {
		writeError(c.w, failure)
	}
}

// handle turns a panic into an error. net/http would only drop the connection, and tell the client nothing.
func (c *call) handle(ctx context.Context, handle handler) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("panic: %v\n%s", panicked, debug.Stack())
		}
	}()
	if err := checkHeaders(c.r.Header); err != nil {
		return err
	}
	return handle(ctx, c)
}

// checkHeaders applies gRPC's rule for metadata to the headers that both listeners read.
func checkHeaders(header http.Header) error {
	unprintable := func(c rune) bool { return c < ' ' || c > '~' }
	for _, name := range []string{"authorization", "traceparent", "tracestate"} {
		for _, value := range header.Values(name) {
			if strings.ContainsFunc(value, unprintable) {
				return invalid(name, "the header must be printable ASCII")
			}
		}
	}
	return nil
}

// withCallerTrace returns the request's context with the span that its traceparent header names, if any.
func withCallerTrace(r *http.Request) context.Context {
	values := r.Header.Values("traceparent")
	if len(values) != 1 {
		return r.Context()
	}
	return propagation.TraceContext{}.Extract(r.Context(), propagation.MapCarrier{"traceparent": values[0]})
}

// principal authenticates the call by its Authorization header and its connection's client certificate.
func (c *call) principal() (service.Principal, error) {
	presented := auth.Credentials{Authorization: c.r.Header.Values("Authorization")}
	if c.r.TLS != nil {
		presented.VerifiedChains = c.r.TLS.VerifiedChains
	}
	principal, err := c.opts.Authenticate(presented)
	c.body.share.SetOwner(principal.Tenant)
	return principal, err
}

func (c *call) reply(status int, reply proto.Message) error {
	data, err := toJSON.Marshal(reply)
	if err != nil {
		return err
	}
	writeJSON(c.w, status, data)
	return nil
}

func writeJSON(w http.ResponseWriter, status int, data []byte) {
	allowWrite(w)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // it fails only if the client has gone
}
