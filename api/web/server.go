// Package web is the HTTP front door: the methods of runnel.v1 as JSON and server-sent events, a form
// endpoint for curl, and the console. It decodes each request and calls one use case of package
// service, so permissions, validation and limits are the same as over gRPC.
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

	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/service"
	"github.com/runnel-dev/runnel/internal/service/auth"
)

const (
	headerTimeout = 10 * time.Second
	bodyTimeout   = 2 * time.Minute // for a body, or for each message of an upload
	writeTimeout  = time.Minute     // for a reply, or for each event of a stream
	idleTimeout   = 2 * time.Minute
	stopTimeout   = 2 * time.Second
)

var opsPaths = []string{"/metrics", "/healthz", "/readyz"}

// Options are a listener's parts. Ops, AllowedHosts and Logger are required.
type Options struct {
	// Authenticate finds each request's principal. Without it only Ops is served, as on a worker.
	Authenticate auth.Func
	// Service gets the requests that Authenticate accepts. It may be nil if none are ever accepted.
	Service *service.Service
	// Memory is for the requests and replies of all calls. It may be nil.
	Memory *allowance.Allowance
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
	loopback bool // only this machine can reach the listener
	http     *http.Server
	mux      *runtime.ServeMux
	serving  sync.WaitGroup
}

// Serve serves on a listener until Stop.
func Serve(listener net.Listener, opts Options) (*Server, error) {
	address, ok := listener.Addr().(*net.TCPAddr)
	s := &Server{opts: opts, loopback: ok && address.IP.IsLoopback()}
	s.mux = runtime.NewServeMux(
		runtime.WithUnescapingMode(runtime.UnescapingModeAllExceptReserved), // a session's ID may hold %2F
		runtime.WithDisablePathLengthFallback(),                             // a POST is never routed as a GET
		runtime.WithRoutingErrorHandler(noRoute),
	)
	if opts.Authenticate != nil {
		if err := errors.Join(s.addRoutes(), s.addConsole()); err != nil {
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

// Stop gives open requests a moment to finish, and cuts the rest. Stop the service first, so that
// the clients of streams are told to resume.
func (s *Server) Stop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close() // it can only repeat the listener's error
	}
	s.serving.Wait()
}

func (s *Server) handle(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")

	ops := slices.Contains(opsPaths, r.URL.Path)
	// Probes and scrapers reach a pod by its address, which nobody can list beforehand.
	anyHost := ops && !s.loopback
	switch {
	case !anyHost && !hostAllowed(r.Host, s.opts.AllowedHosts()):
		writeError(w, service.Errorf(service.PermissionDenied, "HOST_NOT_ALLOWED",
			"the host %.100q is neither loopback nor in http.allowed_hosts", r.Host))
	case crossOrigin(r):
		writeError(w, service.Errorf(service.PermissionDenied, "CROSS_ORIGIN",
			"requests from another site's page are refused"))
	case ops:
		s.opts.Ops.ServeHTTP(w, r)
	default:
		s.mux.ServeHTTP(w, r)
	}
}

// noRoute answers a request that matches no route, with the status that the router has chosen.
func noRoute(
	_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, status int,
) {
	kind := service.NotFound
	if status == http.StatusMethodNotAllowed {
		kind = unimplemented
	}
	failure := service.Errorf(kind, "NO_ROUTE", "nothing is served at %.20s %.200s", r.Method, r.URL.EscapedPath())
	writeError(w, withStatus(status, failure))
}

// allowWrite bounds the next write, so that a client that has stopped reading is dropped.
func allowWrite(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // if it fails, so will the write
}
