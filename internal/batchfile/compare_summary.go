package batchfile

import (
	"slices"
	"time"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// The kinds of Difference.
const (
	DifferentAnswers = "different"
	AnsweredInA      = "answered_only_in_a"
	AnsweredInB      = "answered_only_in_b"
	OnlyInA          = "only_in_a"
	OnlyInB          = "only_in_b"
)

// Comparison is what [Compare] finds.
type Comparison struct {
	A BatchFigures `json:"a"`
	B BatchFigures `json:"b"`

	// InBoth counts the rows that both batches have. It is the sum of the next five.
	InBoth      int `json:"in_both"`
	Same        int `json:"same"`
	Different   int `json:"different"`
	AnsweredInA int `json:"answered_only_in_a"`
	AnsweredInB int `json:"answered_only_in_b"`
	Unanswered  int `json:"answered_in_neither"`
	OnlyInA     int `json:"only_in_a"`
	OnlyInB     int `json:"only_in_b"`
	// OtherInputs counts the rows in both whose inputs differ.
	OtherInputs int `json:"different_inputs"`

	// Fields counts, for each field of the answers, the rows that differ in it.
	Fields map[string]int `json:"fields"`
	// First has the first differences, as many as the options ask for.
	First []Difference `json:"first_differences"`
	// Warnings say why the figures may mislead, and what did not fit the format of the rows.
	Warnings []string `json:"warnings"`
}

// Differences returns the number of rows in which the batches differ.
func (c *Comparison) Differences() int {
	return c.Different + c.AnsweredInA + c.AnsweredInB + c.OnlyInA + c.OnlyInB
}

// Difference is a row in which two batches differ.
type Difference struct {
	CustomID string            `json:"custom_id"`
	Kind     string            `json:"difference"`
	A        Outcome           `json:"a,omitzero"`
	B        Outcome           `json:"b,omitzero"`
	Fields   []FieldDifference `json:"fields,omitempty"`
}

// Outcome is what came of a row in one batch. It is zero if the batch lacks the row.
type Outcome struct {
	State   string `json:"state"`
	Output  string `json:"output"`
	Error   string `json:"error,omitempty"`
	Correct *bool  `json:"correct,omitempty"`
}

func outcomeOf(item *joinedItem) Outcome {
	result := item.result
	if result == nil {
		return Outcome{}
	}
	return Outcome{State: stateOf(result), Output: result.GetOutput(), Error: errorOf(result), Correct: item.correct}
}

// BatchFigures describe one of two compared batches, with all of its rows.
type BatchFigures struct {
	ID           string         `json:"id"`
	Agent        string         `json:"agent"`
	Models       map[string]int `json:"models"` // the number of rows of each
	Rows         int            `json:"rows"`
	Succeeded    int            `json:"succeeded"`
	Failed       int            `json:"failed"`
	Cancelled    int            `json:"cancelled"`
	Unfinished   int            `json:"unfinished"`
	InputTokens  int64          `json:"input_tokens"`
	OutputTokens int64          `json:"output_tokens"`
	CostUSD      float64        `json:"cost_usd"`
	// Seconds is the time from the batch's creation to its end, and nil before that.
	Seconds *float64 `json:"seconds"`
	// MedianSeconds is the median time of an item that has run to its end, and nil without one.
	MedianSeconds *float64  `json:"median_item_seconds"`
	Accuracy      *Accuracy `json:"accuracy,omitempty"`

	durations []time.Duration
}

func figuresOf(batch *runnelv1.Batch) BatchFigures {
	figures := BatchFigures{
		ID:           batch.GetId(),
		Agent:        batch.GetSpec().GetRun().GetAgent(),
		Models:       map[string]int{},
		InputTokens:  batch.GetUsage().GetInputTokens(),
		OutputTokens: batch.GetUsage().GetOutputTokens(),
		CostUSD:      batch.GetUsage().GetCostUsd(),
	}
	if end := batch.GetEndTime(); end != nil {
		figures.Seconds = new(end.AsTime().Sub(batch.GetCreateTime().AsTime()).Seconds())
	}
	return figures
}

func (f *BatchFigures) add(result *runnelv1.BatchResult) {
	f.Rows++
	switch result.GetState() {
	case runnelv1.RunState_RUN_STATE_SUCCEEDED:
		f.Succeeded++
	case runnelv1.RunState_RUN_STATE_FAILED:
		f.Failed++
	case runnelv1.RunState_RUN_STATE_CANCELLED:
		f.Cancelled++
	default:
		f.Unfinished++
	}
	if model := result.GetModel(); model != "" {
		f.Models[model]++
	}
	if duration := result.GetDuration(); duration != nil {
		f.durations = append(f.durations, duration.AsDuration())
	}
}

func (f *BatchFigures) setMedian() {
	if n := len(f.durations); n > 0 {
		slices.Sort(f.durations)
		f.MedianSeconds = new(((f.durations[(n-1)/2] + f.durations[n/2]) / 2).Seconds())
	}
}
