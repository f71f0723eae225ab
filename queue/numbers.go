package queue

// mostSpent is where the script stops adding, too.
const mostSpent = 1e300

// addSpent adds tokens or money so that the sum never falls, and stays a number that JSON can hold.
func addSpent(sum, more float64) float64 {
	if more > 0 { // which NaN is not
		return min(sum+more, mostSpent)
	}
	return sum
}
