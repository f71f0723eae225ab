package batchfile

import (
	"context"
	"errors"
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/base/chunk"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// ErrChanged means that a file, or one that it names, is no longer what was checked.
var ErrChanged = errors.New("the file or an attachment changed while it was being read, so nothing was run")

// errEnough ends a reading early.
var errEnough = errors.New("no more rows are wanted")

// Describe sets the fields of a spec that come from the file.
func (in *Input) Describe(spec *runnelv1.BatchSpec) {
	spec.ItemCount = in.Count
	spec.Digest = in.Digest
	spec.Columns = in.Columns
}

// Items reads the file again and passes each item to visit, which may keep it. It can be called any number of times.
// [ErrChanged] may come after the last item, so a caller must not complete an upload before Items has returned.
func (in *Input) Items(ctx context.Context, visit func(*runnelv1.BatchItem) error) error {
	all, err := in.rows()
	if err != nil {
		return errors.Join(ErrChanged, err)
	}
	digest := newDigest()
	var visitErr error
	err = in.scan(ctx, all, func(e entry) error {
		if e.mistake != nil && !in.opts.SkipInvalid {
			return e.mistake
		}
		if e.number > in.Count {
			return errors.New("it has more rows")
		}
		if err := digest.add(e.item); err != nil {
			return err
		}
		if e.mistake != nil {
			// Only now are all IDs known. So the digest cannot cover this one, but it does cover all that decides it.
			e.item.CustomId = in.ids.claimLike(e.item.GetCustomId(), e.row.line, in.unit())
		}
		visitErr = visit(e.item)
		if visitErr != nil || e.number == in.opts.Limit {
			return errEnough
		}
		return nil
	})
	switch {
	case visitErr != nil:
		return visitErr
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil && !errors.Is(err, errEnough): // it was not there when the file was checked
		return errors.Join(ErrChanged, err)
	case digest.String() != in.Digest:
		return ErrChanged
	}
	return nil
}

// Messages returns a whole call of CreateBatch: the spec, which it completes with [Input.Describe], and then the
// items in chunks. If it ends with an error, the last chunk has not been given, so the batch cannot have started.
func (in *Input) Messages(
	ctx context.Context, spec *runnelv1.BatchSpec,
) iter.Seq2[*runnelv1.CreateBatchRequest, error] {
	return func(yield func(*runnelv1.CreateBatchRequest, error) bool) {
		in.Describe(spec)
		if !yield(&runnelv1.CreateBatchRequest{Spec: spec}, nil) {
			return
		}
		chunks := chunk.NewSender(func(items []*runnelv1.BatchItem) error {
			if !yield(&runnelv1.CreateBatchRequest{Items: items}, nil) {
				return errEnough
			}
			return nil
		})
		err := in.Items(ctx, func(item *runnelv1.BatchItem) error { return chunks.Add(item, proto.Size(item)) })
		if err == nil {
			err = chunks.Finish()
		}
		if err != nil && !errors.Is(err, errEnough) {
			yield(nil, err)
		}
	}
}
