package worker

import (
	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/ledger"
	"github.com/runnel-dev/runnel/internal/model"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file says what a model call costs: what the provider has reported, and an estimate of what it has not.

// estimate returns the tokens that an attempt has used besides those that the provider has reported.
func (a *attempt) estimate(deltas *stream, got reply) (missing model.Usage) {
	written := deltas.textBytes + deltas.reasoningBytes
	switch {
	case got.err == nil && got.used.Input+got.used.Output == 0:
		for _, call := range got.response.Calls {
			written += len(call.Name) + len(call.Arguments)
		}
	case got.err == nil || !got.cutOff && written == 0:
		return missing // the provider has reported everything, or has refused the request
	}
	if got.used.Input == 0 {
		missing.Input = a.inputTokens()
	}
	// Some providers report a token or two as a reply begins, and the true count only at its end.
	if output := agent.EstimateTokens(written); got.used.Output < (output+1)/2 {
		missing.Output = output - got.used.Output
	}
	return missing
}

func (a *attempt) inputTokens() int64 { return int64(max(a.round.request.Tokens, 1)) }

// noteEstimate says, once in a run, that a whole turn came without its usage.
func (a *attempt) noteEstimate() {
	const estimated = runnelv1.NoticeKind_NOTICE_KIND_USAGE_ESTIMATED
	log := a.round.run.journal.lock()
	defer log.unlock()
	if !log.record.HasNotice(estimated) {
		log.stage(agent.Notice(estimated, a.ref,
			"the provider reported no usage, so tokens are estimated at 4 bytes each"))
	}
}

// describeCall returns what another process needs to charge the attempt, if this one is lost in mid-turn.
func (a *attempt) describeCall() *storev1.ModelCall {
	price := a.round.models.config.model(a.ref).Price
	tier := a.sent.ServiceTier()
	input := a.inputTokens()
	inputUSD := price.Cost(model.Usage{Input: input}, tier)
	// The price of output can depend on the size of the input.
	const sample = 1e6
	outputUSD := price.Cost(model.Usage{Input: input, Output: sample}, tier) - inputUSD
	return &storev1.ModelCall{Model: a.ref, InputTokens: input, InputUsd: inputUSD, OutputTokenUsd: outputUSD / sample}
}

// charge prices a call, and counts it against the monthly budgets at once. The caller must record it in the run's
// log. It returns nil if the call has used nothing.
func (m *models) charge(ref string, request *model.Request, reported, estimated model.Usage) *agent.Charge {
	used := reported
	used.Input += estimated.Input
	used.Output += estimated.Output
	if used.Input+used.Output == 0 {
		return nil
	}
	price := m.config.model(ref).Price
	tier := request.ServiceTier()
	charge := &agent.Charge{Model: ref, Usage: &runnelv1.Usage{
		InputTokens:      used.Input,
		OutputTokens:     used.Output,
		ReasoningTokens:  used.Reasoning,
		CacheReadTokens:  used.CacheRead,
		CacheWriteTokens: used.CacheWrite,
		CostUsd:          price.Cost(used, tier),
	}}
	if estimated != (model.Usage{}) {
		charge.Estimated = &runnelv1.Usage{
			InputTokens:  estimated.Input,
			OutputTokens: estimated.Output,
			CostUsd:      charge.Usage.GetCostUsd() - price.Cost(reported, tier),
		}
	}
	counts := ledger.OfCall(charge.Usage, nil)
	m.run.noteSpending(counts.Spent())
	return charge
}
