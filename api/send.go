package api

import (
	"google.golang.org/grpc"

	"github.com/runnel-dev/runnel/queue"
)

func sendTo(stream grpc.ServerStream) func(queue.Event) error {
	return func(event queue.Event) error { return stream.SendMsg(event.Event) }
}
