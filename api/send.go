package api

import (
	"slices"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/base/allowance"
)

// This file sends replies. gRPC's own SendMsg returns once a message is in the connection's queue, where it stays
// for as long as the client does not take it. So a call would end, and give up its share, with its reply in memory.

// SendMsg returns only once a large message has left the process.
func (s *admittedStream) SendMsg(message any) error {
	if s.share.Held() <= allowance.Trivial {
		return s.ServerStream.SendMsg(message)
	}
	if proto.Size(message.(proto.Message)) <= largeMessage {
		defer s.share.Guard(s.disconnect)()
		return s.ServerStream.SendMsg(message)
	}
	large, err := encodeLarge(message.(proto.Message))
	if err != nil {
		return err
	}
	end := s.share.Guard(s.disconnect)
	err = s.ServerStream.SendMsg(large)
	end()
	for left := len(large.pieces); left > 0 && err == nil; left-- {
		err = s.awaitPiece(large)
	}
	return err
}

func (s *admittedStream) awaitPiece(message *encodedMessage) error {
	defer s.share.Guard(s.disconnect)()
	select {
	case <-message.written:
		return nil
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}

// largeMessage is what gRPC would queue for a stream in any case.
const largeMessage = 64 << 10

// encodedMessage is a message in pieces. It poses as their [mem.BufferPool], to which gRPC returns each piece once
// it has written that.
type encodedMessage struct {
	pieces  mem.BufferSlice
	written chan struct{} // has room for a value for each piece
}

func encodeLarge(message proto.Message) (*encodedMessage, error) {
	data, err := proto.Marshal(message)
	if err != nil {
		return nil, err
	}
	// The pieces are of about equal size, because gRPC returns no tiny buffer to its pool.
	count := len(data)/allowance.Piece + 1
	encoded := &encodedMessage{written: make(chan struct{}, count)}
	for piece := range slices.Chunk(data, len(data)/count+1) {
		encoded.pieces = append(encoded.pieces, mem.NewBuffer(&piece, encoded))
	}
	return encoded, nil
}

func (m *encodedMessage) Get(length int) *[]byte { return new(make([]byte, length)) }
func (m *encodedMessage) Put(*[]byte)            { m.written <- struct{}{} }

// codec is gRPC's codec for protobuf, which also passes an encodedMessage on.
type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	if encoded, ok := message.(*encodedMessage); ok {
		return encoded.pieces, nil
	}
	return c.CodecV2.Marshal(message)
}
