package tool

import "github.com/runnel-dev/runnel/internal/agent"

// Caller stands for the tools that the caller of the API runs itself. The caller learns of a call
// from the run's events, and gives its result through ResolveToolCall.
type Caller struct{}

// Start answers that the call is pending until the caller has given the result.
func (Caller) Start(call Call) (Outcome, Job) {
	if call.Answer == nil {
		return Outcome{Kind: Pending}, nil
	}
	result := agent.Result{Text: call.Answer.Text, IsError: call.Answer.IsError}
	return Outcome{Kind: Returned, Result: result}, nil
}
