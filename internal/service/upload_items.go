package service

import (
	"cmp"
	"maps"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// newItemRun checks an item and turns it into what the queue stores. The run gets no trace context,
// because one trace of up to a million runs would help no one.
func (u *upload) newItemRun(index int64, item *runnelv1.BatchItem) (run queue.NewRun, err error) {
	if err := checkItem(item); err != nil {
		return queue.NewRun{}, err
	}
	run.Fingerprint, err = fingerprint(item)
	if err != nil {
		return queue.NewRun{}, err
	}
	u.service.redact(item.ProtoReflect())

	request, err := u.itemRequest(item)
	if err != nil {
		return queue.NewRun{}, err
	}
	run.Created, err = u.service.firstEntry(u.principal.Tenant, request)
	if err != nil {
		return queue.NewRun{}, err
	}
	run.Created.Origin.BatchId = u.batchID
	run.Created.Origin.MetadataJson = item.GetMetadataJson()
	run.Created.Origin.CustomId = cmp.Or(item.GetCustomId(), strconv.FormatInt(index+1, 10))
	if item.GetError() != "" {
		run.Failure, err = invalidItemEnd(run.Created, item.GetError())
	}
	return run, err
}

// itemRequest joins an item with the settings that the batch's runs share.
func (u *upload) itemRequest(item *runnelv1.BatchItem) (*runnelv1.CreateRunRequest, error) {
	request := proto.CloneOf(u.spec.GetRun())
	request.Input = item.GetInput()
	if item.GetError() != "" {
		return request, nil
	}
	request.Attachments = item.GetAttachments()
	if request.Variables == nil {
		request.Variables = item.GetVariables()
	} else {
		maps.Copy(request.Variables, item.GetVariables())
	}
	return request, checkNeededVariables(u.agent, request)
}

// invalidItemEnd returns the entry that ends the log of an item which was uploaded with an error.
func invalidItemEnd(created *agent.Entry, message string) (*agent.Entry, error) {
	record, err := agent.NewRecord([]*agent.Entry{created})
	if err != nil {
		return nil, err
	}
	// A run that has not begun has no turn or call to end, so this is the only entry.
	return record.Close(agent.Failf(runnelv1.EndReason_END_REASON_INVALID_ITEM, "%s", message))[0], nil
}

// endsInvalidItem reports whether the last entry of a log is one from invalidItemEnd.
func endsInvalidItem(last *agent.Entry) bool {
	return last.GetEvent().GetRunFinished().GetEndReason() == runnelv1.EndReason_END_REASON_INVALID_ITEM
}
