package batchfile

import (
	"regexp"
	"strconv"
	"strings"
)

// decimal is a number of any size, in a form that is the same however the number was written.
type decimal struct {
	negative bool
	digits   string // without zeros at either end, and so empty for 0
	exponent int    // the value is 0.digits times ten to this power
}

// decimalSyntax is JSON's, with an optional plus sign. So 007 is not a number, but an identifier.
var decimalSyntax = regexp.MustCompile(`^([-+]?)(0|[1-9][0-9]*)(?:\.([0-9]+))?(?:[eE]([-+]?[0-9]{1,9}))?$`)

func parseDecimal(text string) (d decimal, ok bool) {
	parts := decimalSyntax.FindStringSubmatch(text)
	if parts == nil {
		return d, false
	}
	fraction := parts[3]
	digits := strings.TrimLeft(parts[2]+fraction, "0")
	if digits == "" {
		return d, true
	}
	power, _ := strconv.Atoi(parts[4]) // 0 if there is none
	d.negative = parts[1] == "-"
	d.digits = strings.TrimRight(digits, "0")
	d.exponent = len(digits) - len(fraction) + power
	return d, true
}
