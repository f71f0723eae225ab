package queue

import (
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/store"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// storedJSON reads messages that are kept as JSON inside records. A later release may have added fields.
var storedJSON = protojson.UnmarshalOptions{DiscardUnknown: true}

// batchRecord is the part of a batch's record that Go writes: see lua/lib/batch_records.lua.
type batchRecord struct {
	Tenant      string `json:"tenant"`
	Agent       string `json:"agent"`
	Labels      string `json:"labels,omitempty"`
	Request     string `json:"request,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"`
	Deadline    int64  `json:"deadline,omitempty"`
	Retention   int64  `json:"retention,omitempty"`
	Linger      int64  `json:"linger,omitempty"`
	budgetRecord
}

// budgetRecord is a batch's budget. The script compares with the two numbers, but rounds them when it writes
// the record back. So the budget that callers see is read from Exact, which the script leaves alone.
type budgetRecord struct {
	MaxTokens float64 `json:"max_tokens,omitempty"`
	MaxCost   float64 `json:"max_cost,omitempty"`
	Exact     string  `json:"budget,omitempty"`
}

func newBudgetRecord(budget *runnelv1.Budget) budgetRecord {
	if budget.GetTokens() == 0 && budget.GetCostUsd() == 0 {
		return budgetRecord{}
	}
	exact, _ := protojson.Marshal(budget) // it holds only numbers
	return budgetRecord{MaxTokens: float64(budget.GetTokens()), MaxCost: budget.GetCostUsd(), Exact: string(exact)}
}

func (b budgetRecord) budget() *runnelv1.Budget {
	budget := new(runnelv1.Budget)
	if storedJSON.Unmarshal([]byte(b.Exact), budget) != nil {
		// Release 0.1.0 stored only the numbers.
		return &runnelv1.Budget{Tokens: store.Count(b.MaxTokens), CostUsd: b.MaxCost}
	}
	return budget
}

// wholeBatchRecord is a batch's record as it is read.
type wholeBatchRecord struct {
	batchRecord
	batchProgress
}

// isBudgetSpent agrees with is_over_budget in lua/lib/batches.lua, but leaves monthly budgets out.
func (r wholeBatchRecord) isBudgetSpent() bool {
	return r.MaxTokens > 0 && r.Input+r.Output >= r.MaxTokens || r.MaxCost > 0 && r.Cost >= r.MaxCost
}

// batchProgress is the part of the record that only the script writes.
type batchProgress struct {
	State                                        string
	Items, Succeeded, Failed, Cancelled, Waiting int64
	Unknown, Denied, Invalid, Running            int64
	Delayed                                      int64
	Suspended                                    int64
	Delay, Hold                                  string
	Input, Output, Cost                          float64
	Created, Ended                               int64
	Expired, Resting                             bool

	Unstarted  int64 `json:"held"`
	ShortSince int64 `json:"short_since"`
}

func (b batchProgress) batch(id string, spec *runnelv1.BatchSpec) *runnelv1.Batch {
	state := runnelv1.BatchState(runnelv1.BatchState_value["BATCH_STATE_"+strings.ToUpper(b.State)])
	if state == runnelv1.BatchState_BATCH_STATE_PAUSED && !b.Resting {
		state = runnelv1.BatchState_BATCH_STATE_RUNNING // the calls in flight may yet complete it
	}
	var monthlyBudget *runnelv1.MonthlyBudget
	if b.State == "paused" {
		monthlyBudget = showHold(b.Hold)
	}
	usage := &runnelv1.Usage{InputTokens: store.Count(b.Input), OutputTokens: store.Count(b.Output), CostUsd: b.Cost}
	return &runnelv1.Batch{
		Id:                  id,
		Spec:                spec,
		State:               state,
		StoredCount:         b.Items,
		SucceededCount:      b.Succeeded,
		FailedCount:         b.Failed,
		CancelledCount:      b.Cancelled,
		InvalidCount:        b.Invalid,
		RunningCount:        b.Running,
		WaitingCount:        b.Waiting,
		DelayedCount:        b.Delayed + b.Suspended,
		Delay:               decodeDelay(b.Delay),
		UnknownOutcomeCount: b.Unknown,
		DeniedCount:         b.Denied,
		Usage:               usage,
		MonthlyBudget:       monthlyBudget,
		CreateTime:          timestamp(b.Created),
		EndTime:             timestamp(b.Ended),
		DeadlineExceeded:    b.Expired,
	}
}

// encodeDelay returns a delay as a batch's record keeps it.
func encodeDelay(delay *runnelv1.Delay) string {
	data, _ := protojson.Marshal(delay) // its event has just been encoded, so it is valid
	return string(data)
}

// decodeDelay returns nil if there is none.
func decodeDelay(text string) *runnelv1.Delay {
	delay := new(runnelv1.Delay)
	if storedJSON.Unmarshal([]byte(text), delay) != nil {
		return nil
	}
	return delay
}

// timestamp converts a record's time, or returns nil if it has none.
func timestamp(millis int64) *timestamppb.Timestamp {
	if millis == 0 {
		return nil
	}
	return timestamppb.New(time.UnixMilli(millis))
}
