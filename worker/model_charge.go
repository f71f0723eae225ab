package worker

import (
	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/ledger"
	"github.com/runnel-dev/runnel/internal/model"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file says what a model call costs: what the provider has reported, and an estimate of what it has not.

// tariff returns the cost of one request in US dollars.
type tariff func(model.Usage) float64

func (m *models) tariff(ref string, request *model.Request) tariff {
	price := m.config.model(ref).Price
	tier := request.ServiceTier()
	return func(used model.Usage) float64 { return price.Cost(used, tier) }
}

// consumption is what some requests have used. Each total includes its estimated part.
type consumption struct {
	tokens, estimatedTokens model.Usage
	usd, estimatedUSD       float64
}

// add counts one request. Each is priced alone, because a long input has higher rates.
func (c *consumption) add(cost tariff, reported, estimated model.Usage) {
	used := reported.Plus(estimated)
	c.tokens = c.tokens.Plus(used)
	c.estimatedTokens = c.estimatedTokens.Plus(estimated)
	c.usd += cost(used)
	c.estimatedUSD += cost(used) - cost(reported)
}

func (c *consumption) isEstimated() bool { return c.estimatedTokens != model.Usage{} }

// consumptionOf adds up requests. input is the estimate for one whose input the provider has not reported.
func consumptionOf(cost tariff, input int64, receipts ...model.Receipt) (total consumption) {
	for _, receipt := range receipts {
		total.add(cost, receipt.Reported, unreported(receipt, input))
	}
	return total
}

// unreported estimates the tokens that a request has used besides those that the provider has reported.
func unreported(receipt model.Receipt, input int64) (missing model.Usage) {
	reported := receipt.Reported
	hasReportedAll := receipt.Whole && reported.Input+reported.Output != 0
	wasRefused := !receipt.Whole && !receipt.CutOff && receipt.Written == 0
	if hasReportedAll || wasRefused {
		return missing
	}
	if reported.Input == 0 {
		missing.Input = input
	}
	// Some providers report a token or two as a reply begins, and the true count only at its end.
	if output := agent.EstimateTokens(receipt.Written); reported.Output < (output+1)/2 {
		missing.Output = output - reported.Output
	}
	return missing
}

// consumed returns what an attempt has used. That is one request, or as many as a harness has made in its step.
func (a *attempt) consumed(deltas *stream, got reply) consumption {
	cost := a.round.models.tariff(a.ref, a.sent)
	if engine, ok := a.provider.(model.Engine); ok {
		return consumptionOf(cost, a.inputTokens(), engine.Receipts()...)
	}
	receipt := model.NewReceipt(got.response, got.err, deltas.textBytes+deltas.reasoningBytes)
	return consumptionOf(cost, a.inputTokens(), receipt)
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
	cost := a.round.models.tariff(a.ref, a.sent)
	input := a.inputTokens()
	inputUSD := cost(model.Usage{Input: input})
	// The price of output can depend on the size of the input.
	const sample = 1e6
	outputUSD := cost(model.Usage{Input: input, Output: sample}) - inputUSD
	return &storev1.ModelCall{Model: a.ref, InputTokens: input, InputUsd: inputUSD, OutputTokenUsd: outputUSD / sample}
}

// charge counts a call against the monthly budgets at once. The caller must record it in the run's log. It returns
// nil if the call has used nothing.
func (m *models) charge(ref string, spent consumption) *agent.Charge {
	used := spent.tokens
	if used == (model.Usage{}) {
		return nil
	}
	charge := &agent.Charge{Model: ref, Usage: &runnelv1.Usage{
		InputTokens:      used.Input,
		OutputTokens:     used.Output,
		ReasoningTokens:  used.Reasoning,
		CacheReadTokens:  used.CacheRead,
		CacheWriteTokens: used.CacheWrite,
		CostUsd:          spent.usd,
	}}
	if spent.isEstimated() {
		charge.Estimated = &runnelv1.Usage{
			InputTokens:  spent.estimatedTokens.Input,
			OutputTokens: spent.estimatedTokens.Output,
			CostUsd:      spent.estimatedUSD,
		}
	}
	counts := ledger.OfCall(charge.Usage, nil)
	m.run.noteSpending(counts.Spent())
	return charge
}
