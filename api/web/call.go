package web

import (
	"context"
	"errors"
	"iter"
	"net/http"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/service"
)

// toJSON writes out empty lists and zeros, so that a client can index a reply without checking.
var toJSON = protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}

// call is one HTTP request to a route.
type call struct {
	*httpcall.Call
	path map[string]string // the values of the path's variables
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
		principal, err := c.Principal()
		if err != nil {
			return err
		}
		reply, err := useCase(c.Service, ctx, principal, request)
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

// routeDoor is the [httpcall.Door] of one request to a route.
type routeDoor struct {
	handler handler
	path    map[string]string
}

func (d routeDoor) Serve(ctx context.Context, c *httpcall.Call) error {
	return d.handler(ctx, &call{Call: c, path: d.path})
}

func (routeDoor) Refuse(c *httpcall.Call, failure *service.Error) {
	if errors.Is(failure, errCutShort) {
		panic(http.ErrAbortHandler) // net/http then breaks the connection, so that the response has no proper end
	}
	if c.EventsBegun() {
		writeStreamError(c.W, failure)
	} else {
		writeError(c.W, failure)
	}
}

func (c *call) reply(status int, reply proto.Message) error {
	data, err := toJSON.Marshal(reply)
	if err != nil {
		return err
	}
	httpcall.WriteJSON(c.W, status, data)
	return nil
}
