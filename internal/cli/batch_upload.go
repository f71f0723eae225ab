package cli

import (
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/cli/batchfile"
	"github.com/runnel-dev/runnel/internal/cli/client"
	"github.com/runnel-dev/runnel/internal/cli/terminal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A message of an upload is full once it has this many items or bytes.
const (
	uploadMessageItems = 500
	uploadMessageBytes = 512 << 10
)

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

// batchUpload sends a batch's items to the server. After an outage it goes on from the first item that is not
// stored. The server starts the batch only when it has all the items that the spec counts.
type batchUpload struct {
	link     *client.Link
	spec     *runnelv1.BatchSpec
	items    itemSource
	progress *terminal.Progress
}

// run returns the batch once it has started, whether now or in an earlier command with the same request ID.
func (u batchUpload) run(ctx context.Context) (batch *runnelv1.Batch, err error) {
	err = u.link.Persist(ctx, func() (err error) {
		batch, err = u.attempt(ctx)
		return err
	})
	return batch, err
}

func (u batchUpload) attempt(ctx context.Context) (*runnelv1.Batch, error) {
	// A call without items finds or makes the batch, and so tells how many of its items are stored already.
	batch, err := u.createBatch(ctx, 0, func(sendFunc) error { return nil })
	if err != nil || batch.GetState() != runnelv1.BatchState_BATCH_STATE_UPLOADING {
		return batch, err
	}
	u.link.Answered()

	stored := batch.GetStoredCount()
	started, err := u.createBatch(ctx, stored, func(send sendFunc) error { return u.sendItems(stored, send) })
	if errors.Is(err, errFileChanged) {
		// This only tidies up. The batch lacks items, so it would never start in any case.
		_, _ = u.link.DeleteBatch(ctx, &runnelv1.DeleteBatchRequest{BatchId: batch.GetId()})
	}
	return started, err
}

type sendFunc func(*runnelv1.CreateBatchRequest) error

// createBatch makes one call of CreateBatch: the spec, and then what sendItems sends. If sendItems fails, the call
// is cancelled, so that the batch does not start.
func (u batchUpload) createBatch(
	ctx context.Context, firstIndex int64, sendItems func(sendFunc) error,
) (*runnelv1.Batch, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := u.link.CreateBatch(ctx)
	if err != nil {
		return nil, err
	}
	err = stream.Send(&runnelv1.CreateBatchRequest{Spec: u.spec, FirstIndex: firstIndex})
	if err == nil {
		err = sendItems(stream.Send)
	}
	// Send returns io.EOF if the server has ended the call, and CloseAndRecv then gives the reason.
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return stream.CloseAndRecv()
}

// sendItems sends the items that follow those which are stored. It keeps the last message back until the file has
// proved to be the one that was checked, so a file that has changed is never stored whole.
func (u batchUpload) sendItems(stored int64, send sendFunc) error {
	var count int64
	var sendErr error
	message := new(runnelv1.CreateBatchRequest)
	messageBytes := 0
	summary, err := u.items.read(func(item *runnelv1.BatchItem) error {
		count++
		if count <= stored {
			return nil
		}
		if count > u.spec.GetItemCount() {
			return errFileChanged
		}
		if len(message.Items) == uploadMessageItems || messageBytes >= uploadMessageBytes {
			sendErr = send(message)
			message = new(runnelv1.CreateBatchRequest)
			messageBytes = 0
			u.progress.Show(count-1, u.spec.GetItemCount(), "uploading")
		}
		message.Items = append(message.Items, item)
		messageBytes += proto.Size(item)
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
	return send(message)
}
