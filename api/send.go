package api

import (
	"google.golang.org/grpc"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func sendTo(stream grpc.ServerStream) func(*runnelv1.Event) error {
	return func(event *runnelv1.Event) error { return stream.SendMsg(event) }
}
