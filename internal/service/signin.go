package service

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/runnel-dev/runnel/internal/base/names"
	"github.com/runnel-dev/runnel/internal/fleet/peers"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A worker does the work of each of these use cases, so that neither a frontend nor its caller ever
// sees a token or the key that encrypts tokens.

const (
	signInTimeout        = 90 * time.Second
	recheckSignInTimeout = 5 * time.Second
	maxRedirectURL       = 16 << 10
)

// BeginSignIn starts a person's sign-in to an MCP server. Only an operator may call it.
func (s *Service) BeginSignIn(
	ctx context.Context, principal Principal, request *runnelv1.BeginSignInRequest,
) (_ *runnelv1.BeginSignInResponse, err error) {
	defer s.translate(ctx, "BeginSignIn", &err)
	account := peers.Account{Server: request.GetServer(), Tenant: request.GetTenant()}
	if err := authorizeSignIn(principal, account); err != nil {
		return nil, err
	}
	if err := s.settings.Load().checkServer(account.Server); err != nil {
		return nil, err
	}
	if port := request.GetPort(); port < 1 || port > math.MaxUint16 {
		return nil, invalid("port", "must be from 1 to %d", math.MaxUint16)
	}
	reply, err := sendToAnyWorker(ctx, s, peers.BeginSignIn, request, signInTimeout)
	return reply, nameSignInFailure(err)
}

// FinishSignIn stores the sign-in that was begun last, and has every worker use it. Only an operator
// may call it.
func (s *Service) FinishSignIn(
	ctx context.Context, principal Principal, request *runnelv1.FinishSignInRequest,
) (_ *runnelv1.FinishSignInResponse, err error) {
	defer s.translate(ctx, "FinishSignIn", &err)
	account := peers.Account{Server: request.GetServer(), Tenant: request.GetTenant()}
	if err := authorizeSignIn(principal, account); err != nil {
		return nil, err
	}
	if err := s.settings.Load().checkServer(account.Server); err != nil {
		return nil, err
	}
	if err := checkRequired("redirected_to", request.GetRedirectedTo()); err != nil {
		return nil, err
	}
	if len(request.GetRedirectedTo()) > maxRedirectURL {
		return nil, tooLarge("redirected_to", "is longer than 16 KiB")
	}
	reply, err := sendToAnyWorker(ctx, s, peers.FinishSignIn, request, signInTimeout)
	if err != nil {
		return nil, nameSignInFailure(err)
	}
	reply.Warnings = append(reply.Warnings, s.recheckSignIn(ctx, account)...)
	return reply, nil
}

// SignOut deletes a sign-in, even one to a server that is no longer configured. Only an operator may call it.
func (s *Service) SignOut(
	ctx context.Context, principal Principal, request *runnelv1.SignOutRequest,
) (_ *runnelv1.SignOutResponse, err error) {
	defer s.translate(ctx, "SignOut", &err)
	account := peers.Account{Server: request.GetServer(), Tenant: request.GetTenant()}
	if err := authorizeSignIn(principal, account); err != nil {
		return nil, err
	}
	reply, err := sendToAnyWorker(ctx, s, peers.SignOut, request, signInTimeout)
	if err != nil {
		return nil, nameSignInFailure(err)
	}
	reply.Warnings = append(reply.Warnings, s.recheckSignIn(ctx, account)...)
	return reply, nil
}

// authorizeSignIn checks that a principal may change sign-ins, and that an account's names are valid.
func authorizeSignIn(principal Principal, account peers.Account) error {
	if err := principal.authorizeOperator(); err != nil {
		return err
	}
	switch {
	case principal.User != "":
		return Errorf(PermissionDenied, "SCOPE_MISSING",
			"a sign-in serves all of a tenant's users, and this credential is for one")
	case !names.Valid(account.Server):
		return invalid("server", "a name is %s", names.Rule)
	case account.Tenant != "" && !names.Valid(account.Tenant):
		return invalid("tenant", "a name is %s", names.Rule)
	}
	return nil
}

// nameSignInFailure passes on the worker's own words for why a sign-in failed.
func nameSignInFailure(err error) error {
	if failure, ok := errors.AsType[peers.HandlerError](err); ok {
		return Errorf(FailedPrecondition, "SIGN_IN_FAILED", "%v", failure)
	}
	return err
}

// recheckSignIn has every worker read a sign-in again, and returns a warning for each that did not.
func (s *Service) recheckSignIn(ctx context.Context, account peers.Account) []string {
	ctx, cancel := context.WithTimeoutCause(ctx, recheckSignInTimeout, errWorkerSilent)
	defer cancel()
	workers, err := s.queue.Workers(ctx)
	if err != nil {
		return []string{"the workers could not be told, and will find out by themselves"}
	}
	warnings := make([]string, len(workers))
	var group sync.WaitGroup
	for i, worker := range workers {
		group.Go(func() {
			_, err := peers.RecheckSignIn.Send(ctx, s.opts.Peers, worker, account)
			if err != nil && !errors.Is(err, peers.ErrGone) {
				warnings[i] = s.opts.Redactor.String(fmt.Sprintf("worker %s: %v", worker, err))
			}
		})
	}
	group.Wait()
	return slices.DeleteFunc(warnings, func(warning string) bool { return warning == "" })
}
