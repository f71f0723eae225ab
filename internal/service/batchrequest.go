package service

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// checkBatchSpec checks the first message of an upload, and puts its run settings in their stored form.
func checkBatchSpec(settings *Settings, principal Principal, spec *runnelv1.BatchSpec, firstIndex int64) error {
	run := spec.GetRun()
	switch {
	case run == nil:
		return invalid("spec.run.agent", "is required")
	case setsFieldOfOneRun(run):
		return invalid("spec.run",
			"must not set input, session_id, request_id, attachments or operation_ids, which items cannot share")
	case run.GetStartTime() != nil:
		return invalid("spec.run.start_time", "is for single runs; a batch starts when its upload is complete")
	case run.GetSettingsFromRunId() != "":
		return invalid("spec.run."+sourceField, "is for single runs; give the batch's settings themselves")
	case len(run.GetCallerTools()) > 0 && run.GetOnAsk() != runnelv1.AskPolicy_ASK_POLICY_WAIT:
		return invalid("spec.run.caller_tools", "need on_ask to be ASK_POLICY_WAIT, since someone must answer them")
	case spec.GetItemCount() < 0 || spec.GetItemCount() > maxItems:
		return tooLarge("spec.item_count", "must be from 0 to %d", maxItems)
	case firstIndex < 0:
		return invalid("first_index", "must not be negative")
	case proto.Size(spec) > maxSpecSize:
		return tooLarge("spec", "is larger than 2 MiB")
	}
	batchAgent, err := checkRunRequest(settings, principal, run)
	if err != nil {
		return within("spec.run.", err)
	}
	return cmp.Or(
		checkName("spec.request_id", spec.GetRequestId()),
		checkName("spec.digest", spec.GetDigest()),
		checkDuration("spec.deadline", spec.GetDeadline()),
		checkDuration("spec.retention", spec.GetRetention()),
		checkBudget("spec.budget", batchAgent, spec.GetBudget()),
	)
}

// setsFieldOfOneRun reports whether a request has a field that makes sense only for a single run.
func setsFieldOfOneRun(run *runnelv1.CreateRunRequest) bool {
	return run.GetInput() != "" || run.GetSessionId() != "" || run.GetRequestId() != "" ||
		len(run.GetAttachments()) > 0 || len(run.GetOperationIds()) > 0
}

// checkItem checks an item, and puts its attachments in their stored form.
func checkItem(item *runnelv1.BatchItem) error {
	err := cmp.Or(
		checkItemContent(item),
		checkName("custom_id", item.GetCustomId()),
		checkText("metadata_json", item.GetMetadataJson()),
	)
	if err != nil || item.GetMetadataJson() == "" {
		return err
	}
	return checkJSON("metadata_json", item.GetMetadataJson())
}

// checkItemContent checks what is for the model. Of an item with an error, only the input is kept, for its result.
func checkItemContent(item *runnelv1.BatchItem) error {
	if item.GetError() != "" {
		return checkText("input", item.GetInput())
	}
	return cmp.Or(
		checkInput(item.GetInput(), len(item.GetAttachments())),
		checkAttachments(item),
		checkVariables(item.GetVariables()),
	)
}

func checkResultsRequest(request *runnelv1.StreamBatchResultsRequest) error {
	switch {
	case request.GetFirstIndex() < 0:
		return invalid("first_index", "must not be negative")
	case request.GetLimit() < 0:
		return invalid("limit", "must not be negative")
	case request.GetWait() && request.GetState() != anyState:
		return invalid("state", "cannot be used with wait")
	}
	return checkEnum("state", int32(request.GetState()), runnelv1.RunState_name)
}
