package cli

import (
	"context"
	"errors"
	"io"

	"github.com/runnel-dev/runnel/internal/batchfile"
	"github.com/runnel-dev/runnel/internal/cli/terminal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	sdk "github.com/runnel-dev/runnel/sdk/go"
)

// progressItems is how many items of an upload pass between two reports of its progress.
const progressItems = 100

var errFileChanged = errors.New("the file changed while it was being read, so nothing was run")

// itemSource is a batch's file, which can be read any number of times.
type itemSource struct {
	file    io.ReadSeeker
	options batchfile.Options
}

// read passes every item to visit, from the first.
func (s itemSource) read(visit func(*runnelv1.BatchItem) error) (batchfile.Summary, error) {
	if _, err := s.file.Seek(0, io.SeekStart); err != nil {
		return batchfile.Summary{}, err
	}
	return batchfile.Read(s.file, s.options, visit)
}

// batchUpload sends a file's items to the server.
type batchUpload struct {
	link     *sdk.Link
	spec     *runnelv1.BatchSpec
	items    itemSource
	progress *terminal.Progress
}

// run returns the batch once it has started, whether now or in an earlier command with the same request ID.
func (u batchUpload) run(ctx context.Context) (*runnelv1.Batch, error) {
	batch, err := u.link.Upload(ctx, u.spec, u.readUnchanged)
	if errors.Is(err, errFileChanged) {
		// This only tidies up. The batch lacks items, so it would never start in any case.
		_, _ = u.link.DeleteBatch(ctx, &runnelv1.DeleteBatchRequest{BatchId: batch.GetId()})
	}
	return batch, err
}

// readUnchanged passes the items to send, and fails unless the file proves to be the one that was checked.
func (u batchUpload) readUnchanged(send func(*runnelv1.BatchItem) error) error {
	var count int64
	var sendErr error
	summary, err := u.items.read(func(item *runnelv1.BatchItem) error {
		count++
		if count > u.spec.GetItemCount() {
			return errFileChanged
		}
		if count%progressItems == 0 {
			u.progress.Show(count, u.spec.GetItemCount(), "uploading")
		}
		sendErr = send(item)
		return sendErr
	})
	switch {
	case sendErr != nil:
		return sendErr
	case errors.Is(err, errFileChanged):
		return errFileChanged
	case err != nil: // every row was good when the file was checked
		return errors.Join(errFileChanged, err)
	case summary.Digest != u.spec.GetDigest():
		return errFileChanged
	}
	return nil
}
