package queue

import (
	"time"

	"github.com/runnel-dev/runnel/internal/store"
)

// Situation is what the queue knows of a run that has not ended, and its log does not say.
type Situation struct {
	// BlockedBy is the run that a queued one is behind in its session, if any.
	BlockedBy string
	// HasAsks says that some of the run's calls may await an answer. A run that waits can lack it: see asks.go.
	HasAsks bool
	// BatchDeadline is when the run's batch is cancelled, if ever. It is set only if the run waits or has asks.
	BatchDeadline time.Time
	// HasClaims says that a client has claimed one of the run's own calls. It is set like BatchDeadline.
	HasClaims bool
	// WaitsInPlace says that the run waits, and keeps its worker meanwhile.
	WaitsInPlace bool
}

// decodeSituation reads what views.situation in lua/lib/views.lua returns.
func decodeSituation(reply store.Reply) (situation Situation) {
	if len(reply) == 0 {
		return situation
	}
	var deadline int64
	reply.Scan(&situation.BlockedBy, &situation.HasAsks, &deadline, &situation.HasClaims, &situation.WaitsInPlace)
	if deadline > 0 {
		situation.BatchDeadline = time.UnixMilli(deadline)
	}
	return situation
}
