package queue

import (
	"math"
	"time"
)

// The script has only doubles, and writes 14 digits of them. That holds any duration in
// milliseconds exactly. Nothing here may wrap around, however large a caller's or a provider's number is.

// millis rounds up, so that a short time does not become none.
func millis(d time.Duration) int64 {
	whole := d.Milliseconds()
	if d%time.Millisecond > 0 {
		return whole + 1
	}
	return whole
}

func fromMillis(n int64) time.Duration {
	if n > int64(math.MaxInt64/time.Millisecond) {
		return math.MaxInt64
	}
	return time.Duration(n) * time.Millisecond
}

// toCount returns a sum that the script has kept.
func toCount(n float64) int64 {
	if n >= math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(n)
}

// mostSpent is where the script stops adding, too.
const mostSpent = 1e300

// addSpent adds tokens or money so that the sum never falls, and stays a number that JSON can hold.
func addSpent(sum, more float64) float64 {
	if more > 0 { // which NaN is not
		return min(sum+more, mostSpent)
	}
	return sum
}
