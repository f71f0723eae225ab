package api

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/runnel-dev/runnel/queue"
)

// codec is gRPC's own, except that an event is sent as it was stored and not encoded again.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(proto.Name)} }

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	event, ok := message.(queue.Event)
	if !ok {
		return c.CodecV2.Marshal(message)
	}
	data, err := event.Marshal()
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func sendTo(stream grpc.ServerStream) func(queue.Event) error {
	return func(event queue.Event) error { return stream.SendMsg(event) }
}
