package api

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"

	"google.golang.org/grpc"

	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file joins each of the three shapes of RPC to a use case of the same shape.

func serveUnary[Request, Reply any](
	ctx context.Context, s *Server,
	useCase func(context.Context, service.Principal, *Request) (*Reply, error), request *Request,
) (*Reply, error) {
	principal, err := s.principal(ctx)
	if err != nil {
		return nil, err
	}
	return useCase(ctx, principal, request)
}

func serveStream[Request, Item any](
	s *Server, useCase func(context.Context, service.Principal, *Request) iter.Seq2[*Item, error],
	request *Request, stream grpc.ServerStreamingServer[Item],
) error {
	principal, err := s.principal(stream.Context())
	if err != nil {
		return err
	}
	for item, err := range useCase(stream.Context(), principal, request) {
		if err != nil {
			return err
		}
		if err := stream.Send(item); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) serveUpload(stream grpc.ClientStreamingServer[runnelv1.CreateBatchRequest, runnelv1.Batch]) error {
	principal, err := s.principal(stream.Context())
	if err != nil {
		return err
	}
	var unread error // why a message could not be received, which says more than the use case can
	receive := func(ctx context.Context) (*runnelv1.CreateBatchRequest, error) {
		message := new(runnelv1.CreateBatchRequest)
		err := receiveUntil(ctx, stream, message)
		switch {
		case err == nil:
			return message, nil
		case errors.Is(err, io.EOF):
			return nil, io.EOF
		case ctx.Err() != nil:
			return nil, ctx.Err()
		default:
			unread = err
			return nil, context.Canceled
		}
	}
	batch, err := s.service.CreateBatch(stream.Context(), principal, receive)
	if err != nil {
		return cmp.Or(unread, err)
	}
	return stream.SendAndClose(batch)
}
