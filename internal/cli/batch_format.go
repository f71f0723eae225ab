package cli

import (
	"fmt"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file puts a batch into words.

func endedItems(batch *runnelv1.Batch) int64 {
	return batch.GetSucceededCount() + batch.GetFailedCount() + batch.GetCancelledCount()
}

func spentTokens(batch *runnelv1.Batch) int64 {
	return batch.GetUsage().GetInputTokens() + batch.GetUsage().GetOutputTokens()
}

func batchRow(batch *runnelv1.Batch) []any {
	return []any{
		batch.GetId(),
		batchStateText(batch.GetState()),
		batch.GetSpec().GetRun().GetAgent(),
		batch.GetStoredCount(),
		batch.GetSucceededCount(),
		batch.GetFailedCount(),
		timeText(batch.GetCreateTime()),
	}
}

// printBatch prints a batch for a person to read.
func (inv *invocation) printBatch(batch *runnelv1.Batch) error {
	table := inv.stdout.NewTable()
	table.Field("ID", batch.GetId())
	table.Field("State", batchStateText(batch.GetState()))
	table.Field("Agent", batch.GetSpec().GetRun().GetAgent())
	table.Field("Request", batch.GetSpec().GetRequestId())
	table.Field("Items", fmt.Sprint(batch.GetStoredCount()))
	table.Field("Succeeded", fmt.Sprint(batch.GetSucceededCount()))
	table.Field("Failed", fmt.Sprint(batch.GetFailedCount()))
	table.Field("Cancelled", fmt.Sprint(batch.GetCancelledCount()))
	table.Field("Waiting", fmt.Sprint(batch.GetWaitingCount()))
	table.Field("Spent", batchSpendingText(batch))
	if budget := batch.GetMonthlyBudget(); budget != nil {
		table.Field("Paused", monthlyBudgetText(budget))
	}
	if batch.GetBudgetSpent() && batch.GetEndTime() == nil {
		table.Field("Budget", "spent; the batch goes on only with a higher total")
	}
	if delay := batch.GetDelay(); delay != nil {
		table.Field("Delayed", fmt.Sprintf("%d, %s", batch.GetDelayedCount(), delayText(delay)))
	}
	if n := batch.GetUnknownOutcomeCount(); n > 0 {
		table.Field("Unknown outcomes", fmt.Sprint(n))
	}
	if n := batch.GetDeniedCount(); n > 0 {
		table.Field("With denied calls", fmt.Sprint(n))
	}
	table.Field("Created", timeText(batch.GetCreateTime()))
	table.Field("Ended", timeText(batch.GetEndTime()))
	return table.Flush()
}

// batchSpendingText says what a batch has spent, and of what budget.
func batchSpendingText(batch *runnelv1.Batch) string {
	budget := batch.GetSpec().GetBudget()
	tokens := fmt.Sprintf("%d tokens", spentTokens(batch))
	if budget.GetTokens() > 0 {
		tokens = fmt.Sprintf("%d of %d tokens", spentTokens(batch), budget.GetTokens())
	}
	cost := batch.GetUsage().GetCostUsd()
	switch {
	case budget.GetCostUsd() > 0:
		return fmt.Sprintf("$%.4f of $%g, %s", cost, budget.GetCostUsd(), tokens)
	case cost > 0:
		return fmt.Sprintf("$%.4f, %s", cost, tokens)
	}
	return tokens
}

// batchDetailsText is the end of a progress line, such as "2 failed, 1 waiting, 5120 tokens".
func batchDetailsText(batch *runnelv1.Batch) string {
	text := fmt.Sprintf("%d failed, ", batch.GetFailedCount())
	if n := batch.GetCancelledCount(); n > 0 {
		text += fmt.Sprintf("%d cancelled, ", n)
	}
	if n := batch.GetWaitingCount(); n > 0 {
		text += fmt.Sprintf("%d waiting, ", n)
	}
	if n := batch.GetDelayedCount(); n > 0 {
		text += fmt.Sprintf("%d delayed, ", n)
	}
	return text + batchSpendingText(batch)
}
