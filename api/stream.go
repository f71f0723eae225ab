package api

import (
	"context"
	"net"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/runnel-dev/runnel/internal/base/allowance"
)

// admittedStream is a call with a share of the frontend's memory. receive.go and send.go have its two halves.
type admittedStream struct {
	grpc.ServerStream
	server *Server
	ctx    context.Context // has the share
	share  *allowance.Share

	isUpload    bool // the client sends any number of messages
	hasReceived bool
	header      [5]byte
}

func (s *admittedStream) Context() context.Context { return s.ctx }

// disconnect closes the call's connection. Nothing less makes gRPC let go of what a stalled client has not taken.
func (s *admittedStream) disconnect() {
	client, ok := peer.FromContext(s.ctx)
	if !ok {
		return
	}
	if address, ok := client.LocalAddr.(closableAddr); ok {
		_ = address.conn.Close() // it may be closed already
	}
}

// Listener returns a listener on which the server can disconnect a stalled client that holds memory.
func Listener(inner net.Listener) net.Listener { return closableListener{inner} }

type closableListener struct{ net.Listener }

func (l closableListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, ok := conn.(*net.TCPConn); ok {
		return closableConn{tcp}, err
	}
	return conn, err
}

// closableConn puts itself into its address, because the address is all that gRPC tells a call of its connection.
type closableConn struct{ *net.TCPConn }

func (c closableConn) LocalAddr() net.Addr { return closableAddr{c.TCPConn.LocalAddr(), c.TCPConn} }

type closableAddr struct {
	net.Addr
	conn net.Conn
}

// streamRegistrar registers each unary method as a stream of one request and one reply, which is the same on the
// wire. gRPC gives an interceptor of unary calls no say in how a request is read or a reply is sent.
type streamRegistrar struct {
	server    *grpc.Server
	intercept grpc.StreamServerInterceptor // gRPC applies it only to methods that do stream
}

func (r streamRegistrar) RegisterService(service *grpc.ServiceDesc, handlers any) {
	asStreams := *service
	asStreams.Methods = nil
	asStreams.Streams = slices.Clone(service.Streams)
	for _, method := range service.Methods {
		asStreams.Streams = append(asStreams.Streams, r.asStream(service.ServiceName, method))
	}
	r.server.RegisterService(&asStreams, handlers)
}

func (r streamRegistrar) asStream(service string, method grpc.MethodDesc) grpc.StreamDesc {
	info := &grpc.StreamServerInfo{FullMethod: "/" + service + "/" + method.MethodName}
	handle := func(handlers any, stream grpc.ServerStream) error {
		reply, err := method.Handler(handlers, stream.Context(), stream.RecvMsg, nil)
		if err != nil {
			return err
		}
		return stream.SendMsg(reply)
	}
	intercepted := func(handlers any, stream grpc.ServerStream) error {
		return r.intercept(handlers, stream, info, handle)
	}
	return grpc.StreamDesc{StreamName: method.MethodName, Handler: intercepted}
}
