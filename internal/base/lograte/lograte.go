// Package lograte keeps a loop that fails again and again from flooding the log.
package lograte

import (
	"regexp"
	"time"
)

// numbers are removed from an error's text before it is compared. Ports, process IDs and times differ from one attempt
// to the next although the cause is the same.
var numbers = regexp.MustCompile(`\d+`)

// Limiter lets each cause through once a minute. The zero value is ready for one goroutine to use.
type Limiter struct {
	since time.Time       // when the current minute began
	seen  map[string]bool // the causes that have been logged in it
}

// Allow reports whether the failure is to be logged.
func (l *Limiter) Allow(failure error) bool {
	if time.Since(l.since) > time.Minute {
		l.since = time.Now()
		l.seen = map[string]bool{}
	}
	cause := numbers.ReplaceAllString(failure.Error(), "")
	if l.seen[cause] {
		return false
	}
	l.seen[cause] = true
	return true
}
