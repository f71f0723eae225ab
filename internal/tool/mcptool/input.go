package mcptool

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/tool"
	"github.com/runnel-dev/runnel/mcppool"
)

// A server can request input during a call in two ways. A newer server ends the call with its
// requests, and is later called again with the answers. An older one keeps the call open meanwhile.

// continuation is stored with a pending call. It is what any worker needs to call the server again.
type continuation struct {
	State string   `json:"state,omitempty"`
	IDs   []string `json:"ids"`
}

// pending returns the outcome of a call that the server has ended with requests for input.
//
// The caller sees the parameters of a single request as they are, and those of several as one
// object by request ID. It answers in the same shape.
func (j *job) pending(required *mcppool.InputRequired) tool.Outcome {
	next := continuation{State: required.State}
	byID := map[string]json.RawMessage{}
	for _, request := range required.Requests {
		next.IDs = append(next.IDs, request.ID)
		byID[request.ID] = request.Params
	}
	shown, _ := json.Marshal(byID) // the parameters were parsed from JSON
	if len(next.IDs) == 1 {
		shown = required.Requests[0].Params
	}
	state, _ := json.Marshal(next) // strings always encode

	tooOften := j.call.Answer != nil && j.call.Answer.Round >= tool.MaxInputRounds
	if len(next.IDs) == 0 || tooOften || len(shown) > tool.MaxInputRequestBytes {
		why := "The call was given up: the server asked for input too often, or for too much."
		return tool.Outcome{Kind: tool.Failed, Why: why}
	}
	redactor := j.servers.shared.Redactor
	request := &agent.InputRequest{JSON: string(redactor.Bytes(shown)), State: redactor.Bytes(state)}
	return tool.Outcome{Kind: tool.Pending, InputRequest: request}
}

// resumeWith returns what continues a pending call with its answer, or nil if the call starts afresh.
func resumeWith(answer *agent.InputAnswer) *mcppool.Resume {
	var next continuation
	if answer == nil || answer.Live || json.Unmarshal(answer.State, &next) != nil {
		return nil
	}
	contents := map[string]json.RawMessage{}
	if len(next.IDs) == 1 {
		contents[next.IDs[0]] = json.RawMessage(answer.Text)
	} else {
		_ = json.Unmarshal([]byte(answer.Text), &contents) // a request without an answer is declined below
	}
	responses := map[string]json.RawMessage{}
	for _, id := range next.IDs {
		responses[id] = elicitationResult(answer.Declined, contents[id])
	}
	return &mcppool.Resume{State: next.State, Responses: responses}
}

func elicitationResult(declined bool, content json.RawMessage) json.RawMessage {
	if declined || !json.Valid(content) {
		return json.RawMessage(`{"action":"decline"}`)
	}
	return json.RawMessage(`{"action":"accept","content":` + string(content) + `}`)
}

// requestLiveInput answers a server that requests input while it keeps the call open.
func (j *job) requestLiveInput(ctx context.Context, request mcppool.InputRequest) (json.RawMessage, error) {
	if len(request.Params) > tool.MaxInputRequestBytes {
		return nil, errors.New("the server asks for too much")
	}
	open := &j.position.line.inputRequests
	open.Add(1)
	defer open.Add(-1)
	answer, err := j.log.RequestInput(ctx, string(j.servers.shared.Redactor.Bytes(request.Params)))
	if err != nil {
		return nil, err
	}
	return elicitationResult(answer.Declined, json.RawMessage(answer.Text)), nil
}
