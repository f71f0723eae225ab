// Package agent decides what a run does next. It does no I/O and reads no clock.
//
// A [Record] is the fold of a run's log. A [Machine] adds the run's [Plan] and its place in the
// chain: entries go in through Apply, and Next says which step to carry out. Carrying out a step
// yields more entries. Live execution and recovery are the same fold, so whatever Apply uses must
// come from the entries, the plan or the session's earlier turns.
package agent
