package web

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
	"google.golang.org/grpc/test/bufconn"
)

// forwarded are the only headers that become metadata.
var forwarded = []string{"authorization", "traceparent", "tracestate"}

const (
	peerKey = "runnel-http-peer"

	// streamWindow is how far a stream may run ahead of its reader. Fixing it stops gRPC from
	// growing it to 16 MiB, which each slow client could then hold.
	streamWindow = 128 << 10
)

// bridge is a connection in memory to a gRPC server that nothing else can reach. grpc.Server's own
// ServeHTTP would be simpler, but it reads an upload into memory as fast as it arrives.
type bridge struct {
	conn   *grpc.ClientConn
	server *grpc.Server
	calls  atomic.Uint64
	peers  sync.Map // by the call's peerKey
}

func newBridge(newServer func(...grpc.ServerOption) *grpc.Server) (*bridge, error) {
	listener := bufconn.Listen(256 << 10)
	conn, err := grpc.NewClient("passthrough:///runnel",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return listener.DialContext(ctx)
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(4<<20),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxBody)),
		grpc.WithDisableRetry(), // or an upload's messages would be kept for a replay
	)
	if err != nil {
		return nil, err
	}
	b := &bridge{conn: conn}
	// TLS has ended at the HTTP listener, and all HTTP clients share this one connection.
	b.server = newServer(grpc.Creds(insecure.NewCredentials()), grpc.MaxConcurrentStreams(0),
		grpc.InTapHandle(b.restorePeer))
	go func() { _ = b.server.Serve(listener) }() // a listener in memory fails only by being closed
	return b, nil
}

func (b *bridge) close() {
	_ = b.conn.Close()
	b.server.Stop()
}

// context returns the context for a request's calls, and a function that ends them.
func (b *bridge) context(r *http.Request) (context.Context, context.CancelFunc, error) {
	id := strconv.FormatUint(b.calls.Add(1), 36)
	md := metadata.MD{peerKey: {id}}
	for _, name := range forwarded {
		for _, value := range r.Header.Values(name) {
			if strings.ContainsFunc(value, func(c rune) bool { return c < ' ' || c > '~' }) {
				return nil, nil, invalid(name, "the header must be printable ASCII")
			}
			md.Append(name, value)
		}
	}
	address, _ := netip.ParseAddrPort(r.RemoteAddr) // net/http wrote it
	client := &peer.Peer{Addr: net.TCPAddrFromAddrPort(address)}
	if r.TLS != nil {
		client.AuthInfo = credentials.TLSInfo{
			State:          *r.TLS,
			CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity},
		}
	}
	b.peers.Store(id, client)
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(r.Context(), md))
	return ctx, func() { cancel(); b.peers.Delete(id) }, nil
}

// restorePeer makes the HTTP client, with its verified certificate, the peer of a call.
func (b *bridge) restorePeer(ctx context.Context, info *tap.Info) (context.Context, error) {
	client, ok := b.peers.Load(strings.Join(info.Header[peerKey], ""))
	if !ok {
		return nil, status.Error(codes.Canceled, "the HTTP request has ended")
	}
	return peer.NewContext(ctx, client.(*peer.Peer)), nil
}
