package queue

import (
	"context"
	"time"
)

// TopicLimit is announced with "<provider>/<model> <node>" when there is room for that worker's calls, and
// with "<provider>/<model> *" when a cooldown begins.
const TopicLimit = "limit"

// Demand is a worker's report on its calls to one model. Its counts are absolute, so a report
// that is lost or repeated does no harm, and the next one corrects whatever a lost reply granted.
type Demand struct {
	Model  string `json:"model"`
	Serial int64  `json:"serial"` // rises with each report

	// The provider's limits for all workers and models together. Zero is none.
	Concurrency       int `json:"concurrency"`
	RequestsPerMinute int `json:"requests_per_minute"`
	TokensPerMinute   int `json:"tokens_per_minute"`

	Active      int64 `json:"active"`      // calls in flight
	Interactive int   `json:"interactive"` // calls that wait
	Batch       int   `json:"batch"`
	Size        int   `json:"size"` // the mean tokens of the calls that wait

	// Totals since the worker started. A call in flight counts with its estimate.
	Requests  int64 `json:"requests"`
	Tokens    int64 `json:"tokens"`
	Successes int64 `json:"successes"`

	Refusal *Refusal `json:"refusal,omitempty"`
}

// Refusal is a provider's 429.
type Refusal struct {
	Message    string `json:"message"` // the provider's words, redacted
	Struck     int64  `json:"struck"`  // the latest Grant.Struck when the call began
	Active     int64  `json:"active"`  // the worker's calls in flight, this one included
	WaitMillis int64  `json:"wait"`    // as the provider asked, or 0
}

// Grant is the answer to a [Demand].
type Grant struct {
	Interactive, Batch int           // how many of the waiting calls may start
	Wait               time.Duration // until a cooldown ends or a rate allows more; 0 if neither is in the way
	Struck             int64         // names the latest cooldown
	Cooldown           time.Duration // what is left of it
	Message            string        // the provider's words for the latest refusal, while that still slows calls down
	Paced              bool          // if not, calls need not ask until the next refusal
}

// Pace reports a worker's demand on a provider's model, and returns its share of what the fleet has room for.
func (q *Queue) Pace(ctx context.Context, provider string, demand Demand) (Grant, error) {
	r, err := q.partitions[0].call(ctx, "limit", provider, toJSON(demand))
	if err != nil {
		return Grant{}, err
	}
	return Grant{
		Interactive: int(r.int(0)), Batch: int(r.int(1)), Wait: fromMillis(r.int(2)),
		Struck: r.int(3), Paced: r.int(4) == 1, Cooldown: fromMillis(r.int(5)), Message: r.text(6),
	}, nil
}

// TopicRecovered is announced with "<provider>/<model>" when a model that was down has answered.
const TopicRecovered = "recovered"

// Probe asks for the fleet's one try at a model that is down. It returns 0 if the caller has it, and
// then keeps all others from trying for a pause. Otherwise it returns how long until anyone may try.
func (q *Queue) Probe(ctx context.Context, ref string, pause time.Duration) (time.Duration, error) {
	r, err := q.partitions[0].call(ctx, "probe", ref, millis(pause))
	if err != nil {
		return 0, err
	}
	return fromMillis(r.int(0)), nil
}
