package api

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
)

// recheckInterval is how long a lasting call can outlive its credential.
const recheckInterval = time.Second

// lastingCall is a call that may stay open indefinitely: a stream, an upload or WaitRun.
type lastingCall struct {
	ctx    context.Context // the handler's
	cancel context.CancelFunc
	method string
	who    *Identity // as admitted; nil for health and reflection

	// identify is made at the first recheck, which most calls do not last to see.
	identify func() (*Identity, error)
	// refused says why the credential is no longer good. It is not the context's cause, because a
	// handler would take a refusal for bad input, and delete an upload that can be resumed.
	refused atomic.Pointer[refusal]
}

// lastingCalls is the set of the lasting calls that have a caller.
type lastingCalls struct {
	mu       sync.Mutex
	open     map[*lastingCall]struct{}
	byTenant map[string]int
}

func newLastingCalls() *lastingCalls {
	return &lastingCalls{open: map[*lastingCall]struct{}{}, byTenant: map[string]int{}}
}

// add refuses a call if its tenant is at the limit. Zero means no limit.
func (l *lastingCalls) add(call *lastingCall, limit int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if limit > 0 && l.byTenant[call.who.Tenant] >= limit {
		return errTooManyStreams
	}
	l.open[call] = struct{}{}
	l.byTenant[call.who.Tenant]++
	return nil
}

// remove is safe to repeat.
func (l *lastingCalls) remove(call *lastingCall) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, open := l.open[call]; !open {
		return
	}
	delete(l.open, call)
	tenant := call.who.Tenant
	l.byTenant[tenant]--
	if l.byTenant[tenant] == 0 {
		delete(l.byTenant, tenant)
	}
}

func (l *lastingCalls) list() []*lastingCall {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.AppendSeq(make([]*lastingCall, 0, len(l.open)), maps.Keys(l.open))
}

// serveLasting runs a handler until it returns, the frontend stops or the credential is no longer good.
func (s *Server) serveLasting(ctx context.Context, method string, handle func(*lastingCall) error) error {
	call := &lastingCall{method: method, who: caller(ctx)}
	call.ctx, call.cancel = context.WithCancel(ctx)
	defer call.cancel()
	defer context.AfterFunc(s.life, call.cancel)()
	if call.who != nil {
		grants, _ := s.config.Load().Tenant(call.who.Tenant)
		if err := s.lasting.add(call, grants.MaxStreams); err != nil {
			return err
		}
		defer s.lasting.remove(call)
	}

	err := handle(call)
	if err == nil {
		return nil
	}
	if refused := call.refused.Load(); refused != nil {
		return refused
	}
	if s.life.Err() != nil {
		return errStopping
	}
	return err
}

// recheckCredentials ends the lasting calls whose credentials are no longer good, until the frontend stops.
func (s *Server) recheckCredentials() {
	ticker := time.NewTicker(recheckInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
		for _, call := range s.lasting.list() {
			if refused := s.recheck(call); refused != nil {
				// A handler stays in a send for as long as its client does not read. It sends nothing
				// after that one, and must not use up the tenant's streams meanwhile.
				s.lasting.remove(call)
				call.refused.Store(refused)
				call.cancel()
			}
		}
	}
}

// recheck returns nil if a call would be admitted again, for the same tenant and user.
func (s *Server) recheck(call *lastingCall) *refusal {
	if call.identify == nil {
		call.identify = s.opts.Authenticator.Track(call.ctx)
	}
	var refused *refusal
	switch who, err := call.identify(); {
	case err != nil:
		refused = refuse(codes.Unauthenticated, "UNAUTHENTICATED", "%v", err)
	case who.Tenant != call.who.Tenant || who.User != call.who.User:
		refused = refuse(codes.PermissionDenied, "OTHER_USER", "the credential is now for another tenant or user")
	case !who.has(scopes[call.method]...):
		refused = lacksScope(scopes[call.method]...)
	default:
		return nil
	}
	refused.message = "access ended while this call was open (what has started goes on): " + refused.message
	return refused
}

// lastingStream is a stream that carries no more messages once its call has been refused.
type lastingStream struct {
	grpc.ServerStream
	call   *lastingCall
	upload bool // the client sends any number of messages
}

func (s *lastingStream) Context() context.Context { return s.call.ctx }

func (s *lastingStream) SendMsg(message any) error {
	if s.call.refused.Load() != nil {
		return context.Canceled
	}
	return s.ServerStream.SendMsg(message)
}

func (s *lastingStream) RecvMsg(message any) error {
	var err error
	if s.upload {
		err = s.receiveOrEnd(message)
	} else {
		err = s.ServerStream.RecvMsg(message)
	}
	if s.call.refused.Load() != nil {
		return context.Canceled
	}
	return err
}

// receiveOrEnd stops waiting for a quiet client when the call ends. gRPC's own RecvMsg knows nothing
// of the handler's context, and returns only once the handler has.
func (s *lastingStream) receiveOrEnd(message any) error {
	received := make(chan error, 1)
	go func() { received <- s.ServerStream.RecvMsg(message) }()
	select {
	case err := <-received:
		return err
	case <-s.call.ctx.Done():
		return s.call.ctx.Err()
	}
}
