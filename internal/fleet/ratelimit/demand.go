package ratelimit

import (
	"context"
	"embed"
	"encoding/json"
	"time"

	"github.com/runnel-dev/runnel/internal/fleet/peers"
	"github.com/runnel-dev/runnel/internal/store"
)

// This file is the limiter's exchange with Redis: a gate sends a demand, and gets a grant.

//go:embed lua
var luaFiles embed.FS

var script = store.NewScript(store.Source{
	Dir:       "internal/fleet/ratelimit",
	Files:     luaFiles,
	Constants: map[string]any{"HINT_TOPIC": string(hints)},
	Libraries: []string{"lua/record.lua", "lua/buckets.lua", "lua/window.lua", "lua/rotation.lua"},
})

// hints come from the script. They tell a gate to send its demand now, and not at its next poll.
const hints peers.Announcement[hint] = "limit"

type hint struct {
	Ref string `json:"ref"` // "provider/model"
	// Worker is the one whose calls there is room for. If it is empty, a cooldown has begun, which concerns all.
	Worker string `json:"worker"`
}

// demand is a worker's report on its calls to one model. Its counts are absolute, so a report that is
// lost or repeated does no harm, and the next one corrects whatever a lost reply granted.
type demand struct {
	Model  string `json:"model"`
	Serial int64  `json:"serial"` // rises with each report
	Limits

	Active      int64 `json:"active"`      // calls in flight
	Interactive int   `json:"interactive"` // interactive calls that wait
	Batch       int   `json:"batch"`       // calls of batch items that wait
	MeanTokens  int   `json:"size"`        // of the calls that wait

	// Totals since the worker started. A call in flight counts with its estimate.
	Requests  int64 `json:"requests"`
	Tokens    int64 `json:"tokens"`
	Successes int64 `json:"successes"`

	Refusal *refusal `json:"refusal,omitempty"`
}

// refusal is a provider's HTTP 429.
type refusal struct {
	Message string `json:"message"` // the provider's words, redacted
	// KnownCooldown is the latest cooldownStart that the worker had been told of when the call began.
	KnownCooldown int64 `json:"known_cooldown"`
	Active        int64 `json:"active"` // the worker's calls in flight, this one included
	WaitMillis    int64 `json:"wait"`   // the provider's Retry-After, or 0
}

// grant is the answer to a demand.
type grant struct {
	interactive, batch int // how many of the waiting calls may start

	// paced is false if the gate may let all calls through until the next refusal.
	paced bool
	// wait is the time until a cooldown ends or a rate allows more. It is 0 if neither is in the way.
	wait time.Duration

	cooldownStart int64 // of the model's latest cooldown, by Redis's clock
	cooldownLeft  time.Duration
	message       string // the provider's words for the latest refusal, while that still slows calls down
}

// send reports a demand on one of a provider's models, and returns the worker's share of the fleet's room.
func (d demand) send(ctx context.Context, runner *store.Runner, provider string) (g grant, _ error) {
	data, _ := json.Marshal(d) // it holds only text and integers
	reply, err := runner.Call(ctx, "report_demand", provider, data)
	reply.Scan(&g.interactive, &g.batch, &g.paced, &g.wait, &g.cooldownStart, &g.cooldownLeft, &g.message)
	return g, err
}
