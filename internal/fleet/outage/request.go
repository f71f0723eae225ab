package outage

import (
	"context"
	"time"
)

const (
	// checkAfter is how long a request must keep failing, with no other call to compare it with,
	// before the model is checked.
	checkAfter = 10 * time.Second
	// checkSpacing is the least time between two of a worker's checks of one model.
	checkSpacing = 30 * time.Second
)

// Request is one request to one model, over all of its attempts. It is not safe for concurrent use.
type Request struct {
	health *health

	began        time.Time // of the latest attempt
	beganBefore  time.Time // of the one before
	pendingIn    *series   // the series that counts that attempt as pending
	countedIn    *series   // the latest series that counts this request
	firstFailure time.Time // when the first attempt that failed began
	lastFailure  time.Time // when the latest attempt that failed ended
	lost         bool      // see Lose
	waited       bool      // it has waited for an outage since its last failure
}

// Request begins a request to a "provider/model".
func (w *Watch) Request(ref string) *Request { return &Request{health: w.health(ref, false)} }

// ToolRequest begins a call of a tool. The name says whose connection it goes over, as well as which tool it is.
func (w *Watch) ToolRequest(name string) *Request { return &Request{health: w.health(name, true)} }

// Blocked returns the model's latest error if it is down, unless this request gets to probe it. It is for a
// request that has another model to fall back on.
func (r *Request) Blocked(ctx context.Context) error {
	down, latest := r.health.currentOutage()
	if down == nil || r.health.takeProbe(ctx, down) == 0 {
		return nil
	}
	return latest
}

// Wait returns once an attempt may be made: at once, unless the model is down. Before it waits, it calls
// waiting with the model's latest error. That returns when to give up, or zero for never. Wait gives up with
// the model's latest error.
func (r *Request) Wait(ctx context.Context, waiting func(error) (giveUp time.Time)) error {
	var expired <-chan time.Time
	for {
		down, latest := r.health.currentOutage()
		if down == nil {
			return nil
		}
		r.waited = true
		giveUp := waiting(latest)
		if expired == nil && !giveUp.IsZero() {
			expired = time.After(time.Until(giveUp))
		}
		own := &down.untried
		if !r.firstFailure.IsZero() {
			own = &down.tried
		}
		probe, err := r.health.await(ctx, down, own, expired)
		if probe || err != nil {
			return err
		}
	}
}

// Begin notes the start of an attempt. End must follow.
func (r *Request) Begin() {
	h := r.health
	h.mu.Lock()
	defer h.mu.Unlock()
	r.beganBefore = r.began
	r.began = time.Now()
	r.pendingIn = h.series
	if r.pendingIn != nil {
		r.pendingIn.pending++
	}
}

// Streaming notes that the attempt's answer has begun. That ends an outage, as the rest may take minutes.
func (r *Request) Streaming() {
	r.health.mu.Lock()
	defer r.health.mu.Unlock()
	r.health.answered(r.began)
}

// End notes the end of an attempt, and whether it gave a whole turn.
func (r *Request) End(succeeded bool) {
	h := r.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.pendingIn != nil {
		r.pendingIn.pending--
	}
	if succeeded {
		h.answered(r.began)
		if r.began.After(h.succeeded) {
			h.succeeded = r.began
		}
	}
}

// PassedOver reports whether the model has answered a call that began between this request's last two attempts.
func (r *Request) PassedOver() bool {
	r.health.mu.Lock()
	defer r.health.mu.Unlock()
	return !r.beganBefore.IsZero() && r.health.succeeded.After(r.beganBefore)
}

// Blame says whose fault a failure is, as far as anyone can tell.
type Blame uint8

// The kinds of blame.
const (
	// Unclear means that no other call says anything about the model.
	Unclear Blame = iota
	// Down means that other requests fail too, or did until just now.
	Down
	// OwnFault means that the model has answered others since this request last failed. An earlier answer
	// says nothing about this failure, since an outage may have begun in between.
	OwnFault
)

// Lose says, ahead of Failed, that the attempt may have had its effect and so cannot be made again.
func (r *Request) Lose() { r.lost = true }

// Failed takes the error of the attempt that has just ended, if an outage could have caused it. Its
// message must hold no secret, since other runs show it. retryAfter is the pause that the model wants, or 0.
func (r *Request) Failed(failed error, retryAfter time.Duration) Blame {
	h := r.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.firstFailure.IsZero() {
		r.firstFailure = r.began
	}
	waited := r.waited
	previous := r.lastFailure
	r.waited = false
	r.lastFailure = time.Now()
	if h.checkAnswered.After(r.firstFailure) {
		// The failure is not counted, or many such requests would again be taken for an outage.
		return OwnFault
	}
	r.count(failed, retryAfter)
	switch {
	case h.down != nil || waited:
		return Down
	case !previous.IsZero() && h.succeeded.After(previous):
		return OwnFault
	default:
		return Unclear
	}
}

// count adds a failure to the model's series. The mutex must be held.
func (r *Request) count(failed error, retryAfter time.Duration) {
	h := r.health
	if h.series == nil {
		h.series = &series{since: time.Now()}
	}
	if r.countedIn != h.series {
		r.countedIn = h.series
		h.series.requests++
	}
	if h.series.covers(r.began) {
		h.series.failures++
	}
	if h.down == nil && h.series.meansOutage(h.tool) {
		h.down = newDowntime(h.series.since)
		h.watch.log.Warn("calls keep failing, so they wait for the outage to end", "of", h.ref, "error", failed)
	}
	if h.down != nil {
		h.down.latest = failed
		h.down.retryAfter = retryAfter
		h.down.costly = r.lost
	}
}

// Check calls answers, if this request has been failing for long and no other check is recent. answers
// makes a minimal request and reports whether the model answered it. Without that, a request that fails
// by its own fault, with no other traffic, could not be told from an outage, and a batch's last item
// would wait for ever.
func (r *Request) Check(answers func() bool) {
	h := r.health
	began := time.Now()
	h.mu.Lock()
	due := !r.firstFailure.IsZero() && began.Sub(r.firstFailure) >= checkAfter &&
		began.Sub(h.checkBegan) >= checkSpacing
	if due {
		h.checkBegan = began
	}
	h.mu.Unlock()
	if !due || !answers() {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.checkAnswered = began
	h.answered(began)
}
