package agent

import (
	"fmt"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// maxRepairs is how often the model is told to correct an answer that breaks the output schema.
const maxRepairs = 2

// outputCheck tracks whether a run's answer satisfies its output schema.
type outputCheck struct {
	schema  *Schema // nil if the run has none
	invalid error   // what is wrong with the latest answer, until the model has been told
	repairs int     // how often the model has been told
}

// outputSchema returns the agent's schema, or else the request's, or nil.
func outputSchema(plan *Plan, request *runnelv1.CreateRunRequest) (*Schema, error) {
	if plan.schema != nil || request.GetOutputSchemaJson() == "" {
		return plan.schema, nil
	}
	return CompileSchema([]byte(request.GetOutputSchemaJson()))
}

// schemaApplies reports whether the model's next answer must satisfy the output schema.
func (m *Machine) schemaApplies() bool { return m.output.schema != nil && m.work.givesOutput }

// repairOutput returns the notice that tells the model to correct its answer, or fails the task if that has been
// tried too often. The notice's message joins the conversation.
func (m *Machine) repairOutput() []*Entry {
	if m.output.repairs >= maxRepairs {
		return m.Fail(invalidOutput(m.output.invalid))
	}
	correction := fmt.Sprintf("Your answer does not satisfy the required JSON Schema: %s\n"+
		"Answer again with only the corrected JSON. The schema: %s",
		Cut(m.output.invalid.Error(), maxSchemaFault), m.output.schema.raw)
	notice := Notice(runnelv1.NoticeKind_NOTICE_KIND_OUTPUT_REPAIR, m.work.task.id, correction)
	notice.OutsideConversation = !m.work.conversation.inSession
	return []*Entry{notice}
}

// succeed returns the entries that end the run with an answer. The schema is checked here too, because an answer
// need not come from a model.
func (m *Machine) succeed(output string) []*Entry {
	if len(output) > MaxText {
		return m.Close(Failf(runnelv1.EndReason_END_REASON_OUTPUT_TRUNCATED, "the answer is larger than 1 MiB"))
	}
	schema := m.output.schema
	if schema != nil {
		var err error
		output, err = schema.check(output)
		if err != nil {
			return m.Close(invalidOutput(err))
		}
	}
	entries := m.close(&runnelv1.RunFinished{State: runnelv1.RunState_RUN_STATE_SUCCEEDED, Output: output})
	entries[len(entries)-1].Structured = schema != nil
	return entries
}

func invalidOutput(cause error) *Failure {
	return Failf(runnelv1.EndReason_END_REASON_INVALID_OUTPUT,
		"the answer does not satisfy the output schema: %v", cause)
}
