package service_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func (f *fixture) batches(t *testing.T) []*runnelv1.Batch {
	page, err := f.ListBatches(t.Context(), service.Local, new(runnelv1.ListBatchesRequest))
	require.NoError(t, err)
	return page.GetBatches()
}

func TestAFailedUploadIsKeptOnlyIfItCanBeResumed(t *testing.T) {
	t.Parallel()
	brokenBody := func(context.Context) (*runnelv1.CreateBatchRequest, error) {
		failure := service.Errorf(service.InvalidArgument, "INVALID_FIELD", "the body broke off")
		failure.Cause = service.ErrInterrupted
		return nil, failure
	}
	malformed := func(context.Context) (*runnelv1.CreateBatchRequest, error) {
		return nil, service.Errorf(service.InvalidArgument, "INVALID_FIELD", "this is not JSON")
	}
	badItem := func(context.Context) (*runnelv1.CreateBatchRequest, error) {
		return &runnelv1.CreateBatchRequest{Items: []*runnelv1.BatchItem{{Input: " "}}}, nil
	}
	for name, c := range map[string]struct {
		requestID string
		second    service.Receive
		message   string
		kept      bool
	}{
		"interrupted":                      {"r", brokenBody, "the body broke off", true},
		"interrupted without a request ID": {"", brokenBody, "the body broke off", false},
		"a malformed message":              {"r", malformed, "this is not JSON", false},
		"a bad item":                       {"r", badItem, "items[1].input: is required", false},
		"too few items":                    {"", endOfUpload, "items: 1 arrived, and spec.item_count is 2", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := start(t)
			_, err := f.CreateBatch(t.Context(), service.Local, sending(firstMessage(c.requestID, 2), c.second))
			require.Equal(t, c.message, requireError(t, err, service.InvalidArgument, "INVALID_FIELD").Message)
			if !c.kept {
				require.Empty(t, f.batches(t))
				return
			}
			rest := firstMessage(c.requestID, 2)
			rest.FirstIndex = 1
			batch, err := f.CreateBatch(t.Context(), service.Local, sending(rest, endOfUpload))
			require.NoError(t, err)
			require.Equal(t, runnelv1.BatchState_BATCH_STATE_RUNNING, batch.GetState())
			require.EqualValues(t, 2, batch.GetStoredCount())
		})
	}
}

func TestAnUploadThatEndsAfterItsRevocationStartsNothing(t *testing.T) {
	t.Parallel()
	f := start(t)
	principal, credential := revocable()
	endWhenRevoked := func(ctx context.Context) (*runnelv1.CreateBatchRequest, error) {
		credential.current.Store(nil)
		<-ctx.Done()
		return endOfUpload(ctx)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err := f.CreateBatch(ctx, principal, sending(firstMessage("r", 1), endWhenRevoked))
	requireError(t, err, service.Unauthenticated, "UNAUTHENTICATED")
	batches := f.batches(t)
	require.Len(t, batches, 1)
	require.Equal(t, runnelv1.BatchState_BATCH_STATE_UPLOADING, batches[0].GetState())
}
