package service

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// recheckInterval is how long an open call can outlive its credential.
const recheckInterval = time.Second

var errTooManyStreams = &Error{
	Kind:       ResourceExhausted,
	Reason:     "TOO_MANY_STREAMS",
	Message:    "the tenant has too many open streams on this frontend",
	RetryAfter: time.Second,
}

// openCall is a call that may stay open indefinitely: a stream, an upload or WaitRun.
type openCall struct {
	principal Principal // as it was when the call began
	needed    permission
	cancel    context.CancelFunc // cancels the context that the call works in

	// revoked says why the principal has lost access. It is kept out of the context's cause, because
	// an upload would take an *Error for bad input, and delete a batch that can be resumed.
	revoked atomic.Pointer[Error]
}

// keepOpen authorizes a call that may stay open indefinitely, and does its work. It cancels the work's
// context when the principal loses access or the service stops, and then returns that as the error.
func (s *Service) keepOpen(
	ctx context.Context, principal Principal, needed permission, work func(context.Context, *openCall) error,
) error {
	if err := principal.authorize(needed); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	call := &openCall{principal: principal, needed: needed, cancel: cancel}
	if err := s.open.add(call, s.settings.Load().tenant(principal.Tenant).MaxStreams); err != nil {
		return err
	}
	defer s.open.remove(call)

	err := work(ctx, call)
	if err == nil {
		return nil
	}
	if revoked := call.revoked.Load(); revoked != nil {
		return revoked
	}
	if s.open.hasStopped() {
		return ErrStopping
	}
	return err
}

// recheck returns nil if the call's credential still allows it, for the same tenant and user.
func (c *openCall) recheck() *Error {
	if c.principal.Credential == nil {
		return nil
	}
	current, err := c.principal.Credential.Recheck()
	var refusal *Error
	switch {
	case err != nil:
		refusal = &Error{Kind: Unauthenticated, Reason: "UNAUTHENTICATED", Message: err.Error(), Cause: err}
	case current.Tenant != c.principal.Tenant || current.User != c.principal.User:
		refusal = Errorf(PermissionDenied, "OTHER_USER", "the credential is now for another tenant or user")
	case !current.has(c.needed):
		refusal = lacksScope(c.needed)
	default:
		return nil
	}
	refusal.Message = "access ended while this call was open (what has started goes on): " + refusal.Message
	return refusal
}

// openCalls is the set of a service's open calls. One goroutine watches over all of them, so that a
// call needs no goroutine or timer of its own.
type openCalls struct {
	// stopped is closed with mu held, so every call is either refused by add or cancelled by stop.
	stopped chan struct{}

	mu       sync.Mutex
	calls    map[*openCall]struct{}
	byTenant map[string]int // how many of the calls are each tenant's
}

func newOpenCalls() *openCalls {
	return &openCalls{stopped: make(chan struct{}), calls: map[*openCall]struct{}{}, byTenant: map[string]int{}}
}

// add refuses a call if its tenant already has limit calls open. Zero means no limit.
func (o *openCalls) add(call *openCall, limit int) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.hasStopped() {
		return ErrStopping
	}
	tenant := call.principal.Tenant
	if limit > 0 && o.byTenant[tenant] >= limit {
		return errTooManyStreams
	}
	o.calls[call] = struct{}{}
	o.byTenant[tenant]++
	return nil
}

// remove does nothing for a call that has been removed already.
func (o *openCalls) remove(call *openCall) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, open := o.calls[call]; !open {
		return
	}
	delete(o.calls, call)
	tenant := call.principal.Tenant
	o.byTenant[tenant]--
	if o.byTenant[tenant] == 0 {
		delete(o.byTenant, tenant)
	}
}

func (o *openCalls) list() []*openCall {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.AppendSeq(make([]*openCall, 0, len(o.calls)), maps.Keys(o.calls))
}

func (o *openCalls) stop() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.hasStopped() {
		return
	}
	close(o.stopped)
	for call := range o.calls {
		call.cancel()
	}
}

func (o *openCalls) hasStopped() bool {
	select {
	case <-o.stopped:
		return true
	default:
		return false
	}
}

// recheckUntilStopped ends each call whose credential no longer allows it.
func (o *openCalls) recheckUntilStopped() {
	ticker := time.NewTicker(recheckInterval)
	defer ticker.Stop()
	for {
		select {
		case <-o.stopped:
			return
		case <-ticker.C:
		}
		for _, call := range o.list() {
			if refusal := call.recheck(); refusal != nil {
				o.revoke(call, refusal)
			}
		}
	}
}

func (o *openCalls) revoke(call *openCall, refusal *Error) {
	call.revoked.Store(refusal)
	call.cancel()
	// A front door stays blocked in a send for as long as its client does not read. The call yields
	// nothing after that, and must not count against its tenant's limit in the meantime.
	o.remove(call)
}
