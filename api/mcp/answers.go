package mcp

import (
	"context"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// response is what a person did with one form.
type response struct {
	formName string
	result   gjson.Result // of the elicitation
}

// storeAnswer gives a run the responses to all forms of a question, and reports whether they decide it. A form that
// was closed or not filled in decides nothing: a denial is final, and the person has not chosen one.
//
// The question must have just been read from the run. The service knows a call only by its position, and takes the
// denial of an approval that is no longer pending for the answer to the call's first input request.
func storeAnswer(ctx context.Context, to backend, asked question, responses []response) (decided bool, _ error) {
	request := asked.request()
	if asked.isApproval() {
		setApproval(request, responses[0].result)
	} else {
		setInput(request, responses)
	}
	if request.Answer == nil {
		return false, nil
	}
	return true, to.resolve(ctx, request)
}

// isTooLate reports whether an answer was refused because another has come first, or the run has ended.
func isTooLate(err error) bool { return service.ErrorIn(err).Kind == service.FailedPrecondition }

// denies reports whether the response to an approval's form is a denial.
func denies(result gjson.Result) bool {
	action := result.Get("action").Str
	return action == "decline" || action == "accept" && result.Get("content.approve").Type == gjson.False
}

func setApproval(request *runnelv1.ResolveToolCallRequest, result gjson.Result) {
	switch {
	case result.Get("action").Str == "accept" && result.Get("content.approve").Type == gjson.True:
		request.Answer = &runnelv1.ResolveToolCallRequest_Approve_{
			Approve: new(runnelv1.ResolveToolCallRequest_Approve),
		}
	case denies(result):
		setDenial(request)
	}
}

// setInput leaves the declined ones of several forms out of the answer, which declines them to their server.
func setInput(request *runnelv1.ResolveToolCallRequest, responses []response) {
	var byName rawjson.Object
	var values string
	for _, r := range responses {
		action := r.result.Get("action").Str
		if action == "decline" {
			continue
		}
		content := r.result.Get("content")
		if action != "accept" || isGiven(content) && !content.IsObject() {
			return
		}
		values = "{}"
		if isGiven(content) {
			values = content.Raw
		}
		byName = byName.Raw(r.formName, []byte(values))
	}
	if values == "" {
		setDenial(request)
		return
	}
	if len(responses) > 1 {
		values = string(byName.Close())
	}
	request.Answer = &runnelv1.ResolveToolCallRequest_Result_{
		Result: &runnelv1.ResolveToolCallRequest_Result{Text: values},
	}
}

func setDenial(request *runnelv1.ResolveToolCallRequest) {
	request.Answer = &runnelv1.ResolveToolCallRequest_Deny_{Deny: new(runnelv1.ResolveToolCallRequest_Deny)}
}
