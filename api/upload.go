package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

const maxItems = 1_000_000

func (s *batchService) CreateBatch(stream runnelv1.BatchService_CreateBatchServer) error {
	ctx := stream.Context()
	message, err := stream.Recv()
	if errors.Is(err, io.EOF) || err == nil && message.GetSpec() == nil {
		return invalid("spec", "is required on the first message")
	} else if err != nil {
		return err
	}
	spec, next := message.GetSpec(), message.GetFirstIndex()
	id, err := s.openBatch(ctx, spec, next)
	if err != nil {
		return err
	}
	for err == nil {
		if err = s.addItems(ctx, id, spec, next, message.GetItems()); err != nil {
			return s.abandon(ctx, id, spec, err)
		}
		next += int64(len(message.GetItems()))
		message, err = stream.Recv()
		if message.GetSpec() != nil {
			return s.abandon(ctx, id, spec, invalid("spec", "belongs on the first message only"))
		}
	}
	if !errors.Is(err, io.EOF) {
		return s.abandon(ctx, id, spec, err)
	}

	batch, err := s.change(ctx, id, func(tenant string, batch *runnelv1.Batch) error {
		switch count := spec.GetItemCount(); {
		case count > 0 && batch.GetStoredCount() < count && spec.GetRequestId() != "":
			return nil // the rest can follow in another call
		case count > 0 && batch.GetStoredCount() < count:
			return invalid("items", "%d arrived, and spec.item_count is %d", batch.GetStoredCount(), count)
		case count == 0 && next == 0:
			return invalid("items", "a batch needs at least one")
		default:
			return s.queue.StartBatch(ctx, tenant, id, cmp.Or(count, next))
		}
	})
	if err != nil {
		return s.abandon(ctx, id, spec, err)
	}
	return stream.SendAndClose(batch)
}

// abandon deletes a batch whose upload cannot be resumed, so that nothing of it is left behind and
// its request ID is free for the corrected file. One that does not fit the store or its tenant's limit
// goes too, or it would keep every other run out. Nothing of such a batch has run.
func (s *batchService) abandon(ctx context.Context, id string, spec *runnelv1.BatchSpec, err error) error {
	_, badInput := errors.AsType[*refusal](err)
	if badInput || errors.Is(err, queue.ErrFull) || spec.GetRequestId() == "" {
		_ = s.queue.AbandonBatch(context.WithoutCancel(ctx), caller(ctx).Tenant, id) // it can still be deleted by hand
	}
	return err
}

// within says which part of the request holds the field that a refusal names.
func within(place string, err error) error {
	if bad, ok := errors.AsType[*refusal](err); ok && bad.field != "" {
		bad.field, bad.message = place+bad.field, place+bad.message
	}
	return err
}

func (s *batchService) openBatch(ctx context.Context, spec *runnelv1.BatchSpec, firstIndex int64) (string, error) {
	cfg, who, run := s.config.Load(), caller(ctx), spec.GetRun()
	switch {
	case run == nil:
		return "", invalid("spec.run.agent", "is required")
	case run.GetInput() != "" || run.GetSessionId() != "" || run.GetRequestId() != "" ||
		len(run.GetAttachments())+len(run.GetOperationIds()) > 0:
		return "", invalid("spec.run",
			"must not set input, session_id, request_id, attachments or operation_ids, which items cannot share")
	case len(run.GetCallerTools()) > 0 && run.GetOnAsk() != runnelv1.AskPolicy_ASK_POLICY_WAIT:
		return "", invalid("spec.run.caller_tools", "need on_ask to be ASK_POLICY_WAIT, since someone must answer them")
	case spec.GetItemCount() < 0 || spec.GetItemCount() > maxItems:
		return "", tooLarge("spec.item_count", "must be from 0 to %d", maxItems)
	case firstIndex < 0:
		return "", invalid("first_index", "must not be negative")
	case proto.Size(spec) > 4*maxSettings:
		return "", tooLarge("spec", "is larger than 2 MiB")
	}
	definition, err := checkSettings(cfg, who, run)
	if err := cmp.Or(within("spec.run.", err), checkName("spec.request_id", spec.GetRequestId()),
		checkName("spec.digest", spec.GetDigest()),
		checkDuration("spec.deadline", spec.GetDeadline()), checkDuration("spec.retention", spec.GetRetention()),
		checkBudget("spec.budget", cfg, definition, spec.GetBudget())); err != nil {
		return "", err
	}
	run.OnAsk = cmp.Or(run.GetOnAsk(), runnelv1.AskPolicy_ASK_POLICY_DENY)

	// The budget can be changed later, so the same command with a higher one still reattaches.
	budget := spec.GetBudget()
	spec.Budget = nil
	digest := fingerprint(spec)
	spec.Budget = budget
	s.redact(spec.ProtoReflect())
	limit := s.itemLimit(ctx)
	id, err := s.queue.CreateBatch(ctx, who.Tenant, spec, digest, limit)
	return id, overLimit(err, limit)
}

func (s *Server) itemLimit(ctx context.Context) int {
	grants, _ := s.config.Load().Tenant(caller(ctx).Tenant)
	return grants.MaxBatchItems
}

// overLimit names the tenant's limit on items, if that is the error.
func overLimit(err error, limit int) error {
	if errors.Is(err, queue.ErrQueueFull) {
		return refuse(codes.ResourceExhausted, "TOO_MANY_ITEMS",
			"the tenant would have more than %d unfinished items (max_batch_items); "+
				"wait for its other batches, or cancel or delete some", limit)
	}
	return err
}

func (s *batchService) addItems(
	ctx context.Context, id string, spec *runnelv1.BatchSpec, index int64, items []*runnelv1.BatchItem,
) error {
	if most := cmp.Or(spec.GetItemCount(), maxItems); index+int64(len(items)) > most {
		return tooLarge("items", "there are more than %d", most)
	}
	// Each run gets a copy of the spec's settings, so a message's items are stored a slice at a time.
	for step := max(1, min(itemPage, (4<<20)/(proto.Size(spec.GetRun())+1))); len(items) > 0; {
		runs := make([]queue.NewRun, min(step, len(items)))
		for i := range runs {
			var err error
			runs[i], err = s.newItem(ctx, id, spec, index+int64(i), items[i])
			if err != nil {
				return err
			}
		}
		limit := s.itemLimit(ctx)
		err := overLimit(s.queue.AddItems(ctx, id, index, runs, limit), limit)
		if item, ok := errors.AsType[*queue.ItemError](err); ok && errors.Is(err, queue.ErrDuplicate) {
			return invalid(fmt.Sprintf("items[%d].custom_id", item.Index), "%v", item.Err)
		} else if err != nil {
			return err
		}
		index, items = index+int64(len(runs)), items[len(runs):]
	}
	return nil
}

func (s *batchService) newItem(
	ctx context.Context, id string, spec *runnelv1.BatchSpec, index int64, item *runnelv1.BatchItem,
) (run queue.NewRun, err error) {
	err = cmp.Or(checkInput("input", item.GetInput(), 0), checkName("custom_id", item.GetCustomId()),
		checkVariables("variables", item.GetVariables()), checkText("metadata_json", item.GetMetadataJson()))
	if err == nil && item.GetMetadataJson() != "" {
		err = checkJSON("metadata_json", item.GetMetadataJson(), false)
	}
	if err != nil {
		return run, within(fmt.Sprintf("items[%d].", index), err)
	}
	run.Fingerprint = fingerprint(item)
	s.redact(item.ProtoReflect())

	request := proto.CloneOf(spec.GetRun())
	request.Input = item.GetInput()
	if request.Variables == nil {
		request.Variables = item.GetVariables()
	} else {
		maps.Copy(request.Variables, item.GetVariables())
	}
	run.Created, err = s.firstEntry(ctx, request)
	if err == nil {
		origin := run.Created.GetOrigin()
		origin.BatchId, origin.MetadataJson = id, item.GetMetadataJson()
		origin.CustomId = cmp.Or(item.GetCustomId(), strconv.FormatInt(index+1, 10))
		origin.Traceparent = "" // a trace of a million runs helps no one
	}
	return run, err
}
