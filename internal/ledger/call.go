package ledger

import (
	"math"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// No call counts as more than these, so that a provider's absurd figure cannot make a sum overflow.
const (
	mostTokens = 1e12
	mostUSD    = 1e5
)

// OfCall returns the counts for one model call. estimated is the part of used that is an estimate, or nil.
// The cost is rounded here and nowhere else, so every sum of calls is exact.
func OfCall(used, estimated *runnelv1.Usage) Counts {
	counts := Counts{
		Calls:            1,
		InputTokens:      tokens(used.GetInputTokens()),
		OutputTokens:     tokens(used.GetOutputTokens()),
		Cost:             nanoUSD(used.GetCostUsd()),
		CacheReadTokens:  tokens(used.GetCacheReadTokens()),
		CacheWriteTokens: tokens(used.GetCacheWriteTokens()),
		ReasoningTokens:  tokens(used.GetReasoningTokens()),
	}
	if estimated != nil {
		counts[EstimatedCalls] = 1
		counts[EstimatedInputTokens] = tokens(estimated.GetInputTokens())
		counts[EstimatedOutputTokens] = tokens(estimated.GetOutputTokens())
		counts[EstimatedCost] = nanoUSD(estimated.GetCostUsd())
	}
	return counts
}

func tokens(count int64) int64 { return min(max(count, 0), mostTokens) }

func nanoUSD(usd float64) int64 {
	if usd > 0 { // this is false for NaN too
		return int64(math.Round(min(usd, mostUSD) * 1e9))
	}
	return 0
}
