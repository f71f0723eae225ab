package store

import (
	"math"
	"time"
)

// Lua's only numbers are doubles, and cjson writes 14 digits of them. That holds any duration in
// milliseconds exactly. The conversions here never overflow, however large a caller's or a provider's number is.

// Millis returns a duration as a script takes it. It rounds up, so that a short time does not become none.
func Millis(d time.Duration) int64 {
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

// Count returns a sum that a script has kept as an integer, or the largest integer if the sum is larger.
func Count(sum float64) int64 {
	if sum >= math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(sum)
}
