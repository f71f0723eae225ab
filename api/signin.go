package api

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/fleet/peers"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// A worker takes each step of a sign-in, so neither a frontend nor its caller ever holds a token or the key.

const (
	stepTimeout    = 90 * time.Second
	recheckTimeout = 5 * time.Second
	maxRedirectURL = 16 << 10
)

func (s *catalogService) BeginSignIn(
	ctx context.Context, request *runnelv1.BeginSignInRequest,
) (*runnelv1.BeginSignInResponse, error) {
	if err := s.checkSignIn(ctx, request); err != nil {
		return nil, err
	}
	if port := request.GetPort(); port < 1 || port > math.MaxUint16 {
		return nil, invalid("port", "must be from 1 to %d", math.MaxUint16)
	}
	return takeStep(ctx, s.Server, peers.BeginSignIn, request)
}

func (s *catalogService) FinishSignIn(
	ctx context.Context, request *runnelv1.FinishSignInRequest,
) (*runnelv1.FinishSignInResponse, error) {
	if err := s.checkSignIn(ctx, request); err != nil {
		return nil, err
	}
	if err := require("redirected_to", request.GetRedirectedTo()); err != nil {
		return nil, err
	}
	if len(request.GetRedirectedTo()) > maxRedirectURL {
		return nil, tooLarge("redirected_to", "is longer than 16 KiB")
	}
	reply, err := takeStep(ctx, s.Server, peers.FinishSignIn, request)
	if err != nil {
		return nil, err
	}
	reply.Warnings = append(reply.Warnings, s.tellWorkers(ctx, request)...)
	return reply, nil
}

func (s *catalogService) SignOut(
	ctx context.Context, request *runnelv1.SignOutRequest,
) (*runnelv1.SignOutResponse, error) {
	if err := checkAccount(ctx, request); err != nil {
		return nil, err
	}
	reply, err := takeStep(ctx, s.Server, peers.SignOut, request)
	if err != nil {
		return nil, err
	}
	reply.Warnings = append(reply.Warnings, s.tellWorkers(ctx, request)...)
	return reply, nil
}

// account is a request that says whose sign-in it is about.
type account interface {
	GetServer() string
	GetTenant() string
}

func checkAccount(ctx context.Context, request account) error {
	switch {
	case !caller(ctx).operates():
		return errNotOperator
	case caller(ctx).User != "":
		return refuse(codes.PermissionDenied, "SCOPE_MISSING",
			"a sign-in serves all of a tenant's users, and this credential is for one")
	case !config.ValidName(request.GetServer()):
		return invalid("server", "a name is %s", config.NameRule)
	case request.GetTenant() != "" && !config.ValidName(request.GetTenant()):
		return invalid("tenant", "a name is %s", config.NameRule)
	}
	return nil
}

func (s *Server) checkSignIn(ctx context.Context, request account) error {
	if err := checkAccount(ctx, request); err != nil {
		return err
	}
	if !slices.ContainsFunc(s.config.Load().Servers, func(server mcppool.Server) bool {
		return server.Name == request.GetServer()
	}) {
		return missing(queue.ErrNotFound, "server", "server", request.GetServer())
	}
	return nil
}

func takeStep[Request, Reply any](
	ctx context.Context, s *Server, step peers.Request[Request, Reply], request Request,
) (reply Reply, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, stepTimeout, errSilent)
	defer cancel()
	err = s.withAnyWorker(ctx, func(worker string) (err error) {
		reply, err = step.Send(ctx, s.opts.Peers, worker, request)
		return err
	})
	if failure, ok := errors.AsType[peers.HandlerError](err); ok {
		return reply, refuse(codes.FailedPrecondition, "SIGN_IN_FAILED", "%v", failure)
	}
	return reply, err
}

// tellWorkers has every worker read a sign-in anew, and returns a warning for each that did not.
func (s *Server) tellWorkers(ctx context.Context, request account) []string {
	ctx, cancel := context.WithTimeoutCause(ctx, recheckTimeout, errSilent)
	defer cancel()
	workers, err := s.queue.Workers(ctx)
	if err != nil {
		return []string{"the workers could not be told, and will find out by themselves"}
	}
	changed := peers.Account{Server: request.GetServer(), Tenant: request.GetTenant()}
	warnings := make([]string, len(workers))
	var group sync.WaitGroup
	for i, worker := range workers {
		group.Go(func() {
			_, err := peers.RecheckSignIn.Send(ctx, s.opts.Peers, worker, changed)
			if err != nil && !errors.Is(err, peers.ErrGone) {
				warnings[i] = s.opts.Redactor.String(fmt.Sprintf("worker %s: %v", worker, err))
			}
		})
	}
	group.Wait()
	return slices.DeleteFunc(warnings, func(warning string) bool { return warning == "" })
}
