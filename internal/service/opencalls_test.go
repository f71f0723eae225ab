package service_test

import (
	"context"
	"errors"
	"iter"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// credential stands for whatever a test last said.
type credential struct {
	current atomic.Pointer[service.Principal] // nil once it is revoked
}

var errRevoked = errors.New("the key was revoked")

func (c *credential) Recheck() (service.Principal, error) {
	current := c.current.Load()
	if current == nil {
		return service.Principal{}, errRevoked
	}
	return *current, nil
}

func revocable() (service.Principal, *credential) {
	c := new(credential)
	principal := service.Principal{Tenant: service.DefaultTenant, Scopes: []string{service.ScopeRun}, Credential: c}
	c.current.Store(&principal)
	return principal, c
}

func (f *fixture) limitStreams(limit int) {
	limited := settings("*")
	limited.Tenants[service.DefaultTenant] = service.Tenant{Agents: []string{"*"}, MaxStreams: limit}
	f.Reload(limited)
}

func (f *fixture) atStreamLimit(t *testing.T) bool {
	_, err := f.WaitRun(t.Context(), service.Local, &runnelv1.WaitRunRequest{RunId: "none"})
	failure, _ := errors.AsType[*service.Error](err)
	return failure.Reason == "TOO_MANY_STREAMS"
}

// drain returns the error that ends a stream, or nil.
func drain[Item any](stream iter.Seq2[Item, error]) error {
	for _, err := range stream {
		if err != nil {
			return err
		}
	}
	return nil
}

func silence(ctx context.Context) (*runnelv1.CreateBatchRequest, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

// openEveryCall makes one call of each use case that stays open, and returns when all are open. The
// channel then gets the error that each ends with.
func openEveryCall(t *testing.T, f *fixture, principal service.Principal) (endings chan error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	run := f.openRun(t)
	batch := f.storeBatch(t, "", 1)
	calls := []func() error{
		func() error {
			return drain(f.StreamRun(ctx, principal, &runnelv1.CreateRunRequest{Agent: "desk", Input: "hi"}))
		},
		func() error { return drain(f.WatchRun(ctx, principal, &runnelv1.WatchRunRequest{RunId: run})) },
		func() error { return drain(f.WatchBatch(ctx, principal, &runnelv1.WatchBatchRequest{BatchId: batch})) },
		func() error {
			request := &runnelv1.StreamBatchResultsRequest{BatchId: batch, Wait: true}
			return drain(f.StreamBatchResults(ctx, principal, request))
		},
		func() error {
			_, err := f.WaitRun(ctx, principal, &runnelv1.WaitRunRequest{RunId: run})
			return err
		},
		func() error {
			_, err := f.CreateBatch(ctx, principal, silence)
			return err
		},
	}
	endings = make(chan error, len(calls))
	for _, call := range calls {
		go func() { endings <- call() }()
	}
	require.Eventually(t, func() bool { return service.OpenCalls(f.Service) == len(calls) }, patience, time.Millisecond)
	return endings
}

func TestEveryOpenCallEndsWithItsAccess(t *testing.T) {
	t.Parallel()
	const own = service.DefaultTenant
	admin := []string{service.ScopeAdmin}
	for name, c := range map[string]struct {
		becomes *service.Principal
		kind    service.Kind
		reason  string
	}{
		"revoked": {nil, service.Unauthenticated, "UNAUTHENTICATED"},
		"scope": {
			&service.Principal{Tenant: own, Scopes: []string{service.ScopeApprove}},
			service.PermissionDenied, "SCOPE_MISSING",
		},
		"tenant": {&service.Principal{Tenant: "rival", Scopes: admin}, service.PermissionDenied, "OTHER_USER"},
		"user":   {&service.Principal{Tenant: own, User: "bob", Scopes: admin}, service.PermissionDenied, "OTHER_USER"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := start(t)
			principal, credential := revocable()
			endings := openEveryCall(t, f, principal)
			credential.current.Store(c.becomes)
			for range cap(endings) {
				failure := requireError(t, <-endings, c.kind, c.reason)
				require.Contains(t, failure.Message, "access ended while this call was open")
			}
		})
	}
}

func TestStopEndsOpenCallsAndNothingElse(t *testing.T) {
	t.Parallel()
	f := start(t)
	endings := openEveryCall(t, f, service.Local)
	f.Stop()
	for range cap(endings) {
		failure := requireError(t, <-endings, service.Unavailable, "STOPPING")
		require.Positive(t, failure.RetryAfter)
	}
	id := f.openRun(t)
	_, err := first(f.WatchRun(t.Context(), service.Local, &runnelv1.WatchRunRequest{RunId: id}))
	requireError(t, err, service.Unavailable, "STOPPING")
	_, err = f.GetRun(t.Context(), service.Local, &runnelv1.GetRunRequest{RunId: id})
	require.NoError(t, err)
}

// The run's events are all read at once, so only the check before each one can keep them back.
func TestARevokedConsumerLosesItsStreamAndGetsNoMore(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.limitStreams(1)
	principal, credential := revocable()
	var ending error
	events := 0
	for _, err := range f.WatchRun(t.Context(), principal, &runnelv1.WatchRunRequest{RunId: f.failedRun(t, "")}) {
		if err != nil {
			ending = err
			break
		}
		events++
		require.Equal(t, 1, events)
		require.True(t, f.atStreamLimit(t))
		credential.current.Store(nil)
		require.Eventually(t, func() bool { return !f.atStreamLimit(t) }, patience, 10*time.Millisecond)
	}
	requireError(t, ending, service.Unauthenticated, "UNAUTHENTICATED")
	require.ErrorIs(t, ending, errRevoked)
}

func TestLeavingALoopFreesItsStreamAndKeepsTheRun(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.limitStreams(1)
	event, err := first(f.StreamRun(t.Context(), service.Local, &runnelv1.CreateRunRequest{Agent: "desk", Input: "hi"}))
	require.NoError(t, err)
	require.False(t, f.atStreamLimit(t))
	run, err := f.GetRun(t.Context(), service.Local, &runnelv1.GetRunRequest{RunId: event.GetRunId()})
	require.NoError(t, err)
	require.Equal(t, runnelv1.RunState_RUN_STATE_QUEUED, run.GetState())
}

// It counts the process's goroutines, so it does not run in parallel.
func TestAWatcherNeedsNoGoroutineButItsOwn(t *testing.T) {
	const watchers = 200
	f := start(t)
	principal, _ := revocable()
	id := f.openRun(t)
	before := runtime.NumGoroutine()

	var begun, ended sync.WaitGroup
	begun.Add(watchers)
	for range watchers {
		ended.Go(func() {
			hasBegun := sync.OnceFunc(begun.Done)
			for _, err := range f.WatchRun(t.Context(), principal, &runnelv1.WatchRunRequest{RunId: id}) {
				hasBegun()
				if err != nil {
					assert.ErrorContains(t, err, "stopping")
				}
			}
		})
	}
	begun.Wait()
	require.Equal(t, watchers, service.OpenCalls(f.Service))
	require.Less(t, runtime.NumGoroutine()-before, watchers*3/2)
	f.Stop()
	ended.Wait()
}
