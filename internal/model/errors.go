package model

import "time"

// Failure is a kind of [Error].
type Failure uint8

// The kinds of failure.
const (
	Rejected    Failure = iota + 1 // the same request would fail again: a bad key, model or body, or no quota
	Transient                      // a network fault, an overload, a stall or a cut stream
	RateLimited                    // too many requests or tokens just now
	TooLong                        // the input does not fit the context window
	Truncated                      // the output limit cut the answer
	Refused                        // the model or a filter declined
)

// Error is a failed attempt. It never holds the request or its headers.
type Error struct {
	Failure Failure
	// Unavailable marks a Transient failure of the kind that an outage causes: the provider could not be
	// reached, fell silent or reported a fault of its own. A malformed reply does not count.
	Unavailable bool
	// NoQuota marks a Rejected failure whose cause is a spending cap, a lack of credit or a daily quota.
	NoQuota bool
	// Streamed says that some of the turn's text or reasoning had been emitted before the failure.
	Streamed bool
	// CutOff says that the provider had begun its reply, and that the stream then broke or fell silent.
	CutOff bool
	// Window is the most tokens that a request may have, if a TooLong failure says so; otherwise 0.
	Window     int
	Status     int // HTTP status, if there was a reply
	Message    string
	RetryAfter time.Duration // the wait that the provider asked for; 0 if it named none
	Usage      Usage         // what the attempt cost, if known
}

func (e *Error) Error() string { return e.Message }

// Interrupted is the error of an attempt whose context ended after the provider had begun to answer.
type Interrupted struct { //nolint:errname // it says how an attempt ended, and Cause is the error
	Cause error
	Usage Usage // what the provider had reported by then
}

func (i *Interrupted) Error() string { return i.Cause.Error() }

func (i *Interrupted) Unwrap() error { return i.Cause }
