// Package web is the HTTP listener: the services of runnel.v1 as JSON and server-sent events, a
// form endpoint for curl, and the console. Each request becomes a call to a gRPC server in this
// process, so authentication, validation and limits are those of gRPC and exist once.
package web

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
)

const (
	headerTimeout = 10 * time.Second
	bodyTimeout   = 2 * time.Minute // for a body, or for each message of an upload
	writeTimeout  = time.Minute     // for a reply, or for each event of a stream
	idleTimeout   = 2 * time.Minute
	stopTimeout   = 2 * time.Second
)

var opsPaths = []string{"/metrics", "/healthz", "/readyz"}

// Options are a listener's parts. All but GRPC and TLS are required.
type Options struct {
	// GRPC makes the server that calls go to. Without it only Ops is served.
	GRPC func(...grpc.ServerOption) *grpc.Server
	// Ops serves /metrics, /healthz and /readyz.
	Ops http.Handler
	// AllowedHosts returns the names, besides loopback, by which the listener may be reached.
	AllowedHosts func() []string
	TLS          *tls.Config
	Logger       *slog.Logger
}

// Server is a running listener.
type Server struct {
	opts     Options
	loopback bool
	http     *http.Server
	mux      *runtime.ServeMux
	bridge   *bridge
	serving  sync.WaitGroup
}

// Serve serves on a listener until Stop.
func Serve(listener net.Listener, opts Options) (*Server, error) {
	address, ok := listener.Addr().(*net.TCPAddr)
	s := &Server{opts: opts, loopback: ok && address.IP.IsLoopback()}
	s.mux = runtime.NewServeMux(
		runtime.WithUnescapingMode(runtime.UnescapingModeAllExceptReserved), // a session's ID may hold %2F
		runtime.WithDisablePathLengthFallback(),                             // a POST is never taken for a GET
		runtime.WithRoutingErrorHandler(noRoute),
	)
	if opts.GRPC != nil {
		var err error
		s.bridge, err = newBridge(opts.GRPC)
		if err != nil {
			return nil, err
		}
		if err := errors.Join(s.addRoutes(), s.addForm(), s.addConsole()); err != nil {
			s.bridge.close()
			return nil, err
		}
	}
	s.http = &http.Server{
		Handler:           http.HandlerFunc(s.handle),
		TLSConfig:         opts.TLS,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       bodyTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(opts.Logger.Handler(), slog.LevelWarn),
	}
	s.serving.Go(func() {
		var err error
		if opts.TLS != nil {
			err = s.http.ServeTLS(listener, "", "")
		} else {
			err = s.http.Serve(listener)
		}
		if !errors.Is(err, http.ErrServerClosed) {
			opts.Logger.Error("the HTTP listener failed", "error", err)
		}
	})
	return s, nil
}

// Stop gives open requests a moment to finish, and cuts the rest. End the frontend's streams
// first, so that their clients are told to resume.
func (s *Server) Stop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close() // it can only repeat the listener's error
	}
	s.serving.Wait()
	if s.bridge != nil {
		s.bridge.close()
	}
}

func (s *Server) handle(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")

	ops := slices.Contains(opsPaths, r.URL.Path)
	// Probes and scrapers name a pod by an address that nobody can list beforehand.
	if anyHost := ops && !s.loopback; !anyHost && !hostAllowed(r.Host, s.opts.AllowedHosts()) {
		fail(w,
			refuse(codes.PermissionDenied, "HOST_NOT_ALLOWED",
				"the host %.100q is neither loopback nor in http.allowed_hosts", r.Host))
		return
	}
	switch {
	case crossOrigin(r):
		fail(w, refuse(codes.PermissionDenied, "CROSS_ORIGIN", "requests from another site's page are refused"))
	case ops:
		s.opts.Ops.ServeHTTP(w, r)
	default:
		s.mux.ServeHTTP(w, r)
	}
}

func noRoute(
	_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, status int,
) {
	code := codes.NotFound
	if status == http.StatusMethodNotAllowed {
		code = codes.Unimplemented
	}
	fail(w, refuse(code, "NO_ROUTE", "nothing is served at %.20s %.200s", r.Method, r.URL.EscapedPath()).as(status))
}

// allowWrite bounds the next write, so that a client that has stopped reading is dropped.
func allowWrite(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // if it fails, so will the write
}
