package agent

import (
	"cmp"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// endOfChain is the branch of a task that has none of its own.
var endOfChain = &Branch{Operator: Default}

// chooseBranch returns the current task's first branch that matches an outcome, or else its first default branch,
// or nil.
func (c *chainFlow) chooseBranch(outcome string) *Branch {
	branches := c.task.Branches
	if len(branches) == 0 {
		return endOfChain
	}
	var firstDefault *Branch
	for i := range branches {
		branch := &branches[i]
		if branch.Operator == Default {
			firstDefault = cmp.Or(firstDefault, branch)
		} else if branch.matches(outcome, c.edges) {
			return branch
		}
	}
	return firstDefault
}

var rangePattern = regexp.MustCompile(`^\s*(-?[\d.]+)\s*-\s*(-?[\d.]+)\s*$`)

// matches reports whether the branch's condition is met. edges counts how often the chain has gone "from->to".
func (b *Branch) matches(outcome string, edges map[string]int) bool {
	switch b.Operator {
	case Equals:
		return outcome == b.When
	case Contains:
		return strings.Contains(outcome, b.When)
	case StartsWith:
		return strings.HasPrefix(outcome, b.When)
	case EndsWith:
		return strings.HasSuffix(outcome, b.When)
	case Greater:
		return parseNumber(outcome) > parseNumber(b.When)
	case Less:
		return parseNumber(outcome) < parseNumber(b.When)
	case InRange:
		ends := rangePattern.FindStringSubmatch(b.When)
		number := parseNumber(outcome)
		return ends != nil && parseNumber(ends[1]) <= number && number <= parseNumber(ends[2])
	case EdgeAtLeast:
		return float64(edges[b.Edge]) >= parseNumber(b.When)
	default:
		return false
	}
}

// parseNumber returns NaN for a text that is not a number, so that every comparison with it is false.
func parseNumber(text string) float64 {
	number, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil {
		return math.NaN()
	}
	return number
}
