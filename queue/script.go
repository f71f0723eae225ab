package queue

import (
	"embed"
	"encoding/json"

	"github.com/runnel-dev/runnel/internal/agent/runsignal"
	"github.com/runnel-dev/runnel/internal/ledger"
	"github.com/runnel-dev/runnel/internal/store"
)

//go:embed lua
var luaFiles embed.FS

var script = store.NewScript(luaSource)

var luaSource = store.Source{
	Dir:      "queue",
	Files:    luaFiles,
	Refusals: refusals,
	Constants: map[string]any{
		"UNSTARTED":      stateUnstarted,
		"DELEGATING":     stateDelegating,
		"ENDED_STATES":   endedStates(),
		"DEFAULT_TENANT": defaultTenant,
		"EXCHANGE_FIELD": exchangeField,
		"CHUNK_SIZE":     chunkSize,
		"PACKED_SUFFIX":  packedSuffix,
		"MOVED_BITS":     movedBits,
		"MOST_SPENT":     mostSpent,
		"ASKING_INDEX":   askingIndex,
		"RUNS_QUOTA":     runsQuota,
		"ITEMS_QUOTA":    itemsQuota,

		"FIRST_ITEM_SIZE": firstItemSize,
		"LEAST_ITEM_SIZE": leastItemSize,

		"CANCEL_KEY":   runsignal.CancelKey,
		"MESSAGE_KEY":  runsignal.MessageKeyPrefix,
		"CLAIM_SUFFIX": runsignal.CallClaimSuffix,
		"BY_INTERRUPT": runsignal.ByInterrupt,
		"BY_BATCH":     runsignal.ByBatch,
		"BY_PARENT":    runsignal.ByParent,

		"REPORT_KEY":    runsignal.ReportKeyPrefix,
		"ENDED_KEY":     runsignal.EndedKeyPrefix,
		"REFUSED_KEY":   runsignal.RefusedKeyPrefix,
		"BLOCKED_KEY":   runsignal.BlockedKeyPrefix,
		"UNBLOCKED_KEY": runsignal.UnblockedKeyPrefix,
		"REPORT_SIZE":   reportSize,
		"REPORT_DELAY":  reportDelay.Milliseconds(),

		"SUSPECT":         classSuspect,
		"ALONE":           classAlone,
		"SUSPECT_CRASHES": suspectCrashes,
		"ALONE_CRASHES":   aloneCrashes,
		"QUARANTINE":      quarantine.Milliseconds(),
		"SHARED_BLAME":    sharedBlame,

		"INPUT_COUNT":  ledger.InputTokens + 1, // Lua counts from 1
		"OUTPUT_COUNT": ledger.OutputTokens + 1,
		"COST_COUNT":   ledger.Cost + 1,

		"ENTRY_FRAME":  entryFrame,
		"SIGNAL_FRAME": signalFrame,
		"WORK_FRAME":   workFrame,
		"PERMIT_FRAME": permitFrame,
		"WORK_TOPIC":   workTopic,

		"TIMER_TOPIC": timerTopic,
		"SILENCE":     silence.Milliseconds(),
		"SOON":        soon.Milliseconds(),
	},
	// Each may use those before it.
	Libraries: []string{
		"lua/lib/keys.lua",
		"lua/lib/writes.lua",
		"lua/lib/ledger.lua",
		"lua/lib/records.lua",
		"lua/lib/moves.lua",
		"lua/lib/hints.lua",
		"lua/lib/batch_records.lua",
		"lua/lib/indexes.lua",
		"lua/lib/runs.lua",
		"lua/lib/logs.lua",
		"lua/lib/sessions.lua",
		"lua/lib/later.lua",
		"lua/lib/views.lua",
		"lua/lib/lanes.lua",
		"lua/lib/signals.lua",
		"lua/lib/trees.lua",
		"lua/lib/tree_repairs.lua",
		"lua/lib/endings.lua",
		"lua/lib/quotas.lua",
		"lua/lib/batches.lua",
		"lua/lib/deletion.lua",
	},
	Finish: []string{
		"lua/finish/ledger.lua", "lua/finish/batches.lua", "lua/finish/flush.lua", "lua/finish/publish.lua",
	},
}

// toJSON encodes one of this package's records, which cannot fail.
func toJSON(v any) []byte {
	data, _ := json.Marshal(v)
	return data
}
