package webhook

import (
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// refusal is an answer other than 2xx.
type refusal struct {
	status     int
	retryAfter time.Duration // 0 if the endpoint named no time
}

func (r *refusal) Error() string { return fmt.Sprintf("HTTP %d", r.status) }

// overloaded reports whether the answer is about the endpoint's load, and so about all its webhooks.
func (r *refusal) overloaded() bool {
	switch r.status {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

// retryAfter reads seconds or a date. It is capped, so that one wrong header cannot stop delivery for days.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if date, err := http.ParseTime(value); err == nil {
		return min(max(time.Until(date), 0), longestRetry)
	}
	seconds, _ := strconv.ParseUint(value, 10, 32) // too large a number gives the largest, and anything else 0
	return min(time.Duration(seconds)*time.Second, longestRetry)
}

// pace slows a worker's posts to an overloaded endpoint: none during a pause, then one at a time
// until one succeeds. The zero value is at full speed.
type pace struct {
	mu          sync.Mutex
	pausedUntil time.Time // zero at full speed
}

// limit returns how many posts may be in flight now.
func (p *pace) limit() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.pausedUntil.IsZero():
		return maxInFlight
	case time.Now().Before(p.pausedUntil):
		return 0
	default:
		return 1
	}
}

func (p *pace) slowed() bool { return p.limit() < maxInFlight }

func (p *pace) pause(length time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if until := time.Now().Add(length); until.After(p.pausedUntil) {
		p.pausedUntil = until
	}
}

// succeeded restores full speed. A post that was already in flight when a pause began does not end it.
func (p *pace) succeeded() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Now().After(p.pausedUntil) {
		p.pausedUntil = time.Time{}
	}
}
