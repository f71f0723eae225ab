package cli

import (
	"context"
	"errors"

	"github.com/runnel-dev/runnel/internal/batchfile"
	"github.com/runnel-dev/runnel/internal/cli/terminal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	sdk "github.com/runnel-dev/runnel/sdk/go"
)

// progressItems is how many items of an upload pass between two reports of its progress, unless they have files.
const progressItems = 100

// batchUpload sends a file's items to the server.
type batchUpload struct {
	link     *sdk.Link
	spec     *runnelv1.BatchSpec
	input    *batchfile.Input
	progress *terminal.Progress
}

// run returns the batch once it has started, whether now or in an earlier command with the same request ID.
func (u batchUpload) run(ctx context.Context) (*runnelv1.Batch, error) {
	batch, err := u.link.Upload(ctx, u.spec, func(send func(*runnelv1.BatchItem) error) error {
		return u.sendItems(ctx, send)
	})
	if errors.Is(err, batchfile.ErrChanged) {
		// This only tidies up. The batch lacks items, so it would never start in any case.
		_, _ = u.link.DeleteBatch(ctx, &runnelv1.DeleteBatchRequest{BatchId: batch.GetId()})
	}
	return batch, err
}

// sendItems passes the items to send, and shows how far it has come.
func (u batchUpload) sendItems(ctx context.Context, send func(*runnelv1.BatchItem) error) error {
	var count int64
	return u.input.Items(ctx, func(item *runnelv1.BatchItem) error {
		count++
		if count%progressItems == 0 || len(item.GetAttachments()) > 0 {
			u.progress.Show(count, u.input.Count, "uploading")
		}
		return send(item)
	})
}
