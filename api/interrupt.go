package api

import (
	"context"

	"google.golang.org/grpc"

	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/service"
)

// receiveUntil is stream.RecvMsg, but it returns when ctx ends. RecvMsg itself goes on waiting for a
// quiet client until the handler has returned, so after an error the handler must return.
func receiveUntil(ctx context.Context, stream grpc.ServerStream, message any) error {
	received := make(chan struct{})
	var err error
	go func() {
		err = stream.RecvMsg(message)
		close(received)
	}()
	select {
	case <-received:
		return err
	case <-ctx.Done():
		go func() {
			<-received
			allowance.ShareOf(stream.Context()).Release() // RecvMsg may have taken it after the handler returned
		}()
		return ctx.Err()
	}
}

// serveUntilStop serves a stream of gRPC's own health or reflection service, and ends it when the server
// stops. Such a stream can stay open indefinitely, and would otherwise delay a graceful stop.
func (s *Server) serveUntilStop(server any, stream grpc.ServerStream, handle grpc.StreamHandler) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	forget := context.AfterFunc(s.life, cancel)
	defer forget()
	err := handle(server, &interruptibleStream{ServerStream: stream, ctx: ctx})
	if err != nil && s.life.Err() != nil {
		return service.ErrStopping
	}
	return err
}

// interruptibleStream is a stream whose handler stops waiting when ctx ends.
type interruptibleStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *interruptibleStream) Context() context.Context { return s.ctx }

func (s *interruptibleStream) RecvMsg(message any) error {
	return receiveUntil(s.ctx, s.ServerStream, message)
}
