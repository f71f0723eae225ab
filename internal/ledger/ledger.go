// Package ledger has the figures in which usage is counted, and adds them up. It stores nothing: package queue
// keeps the ledger in Redis, and package history keeps the days that are over.
package ledger

import (
	"cmp"
	"math"
	"time"
)

// The positions in [Counts]. Redis stores the counts in this order, so a new one goes last.
const (
	Runs = iota
	Calls
	InputTokens
	OutputTokens
	Cost // in billionths of a US dollar
	CacheReadTokens
	CacheWriteTokens
	ReasoningTokens
	// These say how much of the counts above is an estimate.
	EstimatedCalls
	EstimatedInputTokens
	EstimatedOutputTokens
	EstimatedCost
	// FailedRuns is how many of the runs have failed.
	FailedRuns

	countKinds
)

// Counts is an amount of usage. No count is negative.
type Counts [countKinds]int64

// Add adds other counts to these. A sum that would overflow stays at the largest integer.
func (c *Counts) Add(more Counts) {
	for i := range c {
		c[i] += min(more[i], math.MaxInt64-c[i])
	}
}

// Key says whose usage something is, and when and on what it was spent.
type Key struct {
	Day    string // see [Day]
	Tenant string
	User   string // empty for a run without an end user, and for one who has been erased
	Agent  string
	Model  string // empty for a run that called no model
}

// Compare orders keys by the bytes of their fields, in the order in which those are declared.
func (k Key) Compare(other Key) int {
	return cmp.Or(
		cmp.Compare(k.Day, other.Day),
		cmp.Compare(k.Tenant, other.Tenant),
		cmp.Compare(k.User, other.User),
		cmp.Compare(k.Agent, other.Agent),
		cmp.Compare(k.Model, other.Model),
	)
}

// Row is the usage under one key.
type Row struct {
	Key
	Counts Counts
}

// Day returns the UTC day of a time as YYYY-MM-DD. Days sort as text.
func Day(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// Month returns the UTC month of a time as YYYY-MM.
func Month(t time.Time) string { return t.UTC().Format("2006-01") }
