package batchfile

import (
	"regexp"
	"strings"

	"golang.org/x/text/currency"
)

// amount is a number as a spreadsheet shows it, such as -$1,234.50, (5.00) or 12.5%.
type amount struct {
	value    decimal
	currency string // a sign or a code; empty if it has none
}

var (
	currencyMark = regexp.MustCompile(`[A-Z]{0,3}\p{Sc}|[A-Z]{3}`)
	// amountSyntax is what is left of an amount without its currency: the signs before it, its digits, and what
	// follows them.
	amountSyntax = regexp.MustCompile(`^([-+(\s]*)([0-9][0-9.,eE+-]*?)(\s*%)?([-)\s]*)$`)
	thousands    = regexp.MustCompile(`^[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}(\.[0-9]+)?$`) // India groups by two
)

// sameAmount reports whether two texts are the same number, and are not in different currencies.
func sameAmount(a, b string) bool {
	x, isAmount := parseAmount(a)
	if !isAmount {
		return false
	}
	y, isAmount := parseAmount(b)
	return isAmount && x.value == y.value && (x.currency == y.currency || x.currency == "" || y.currency == "")
}

func parseAmount(text string) (a amount, ok bool) {
	a.currency = currencyMark.FindString(text)
	if isCode := strings.TrimLeft(a.currency, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == ""; isCode && a.currency != "" {
		if _, err := currency.ParseISO(a.currency); err != nil {
			return a, false
		}
	}
	// A space takes the currency's place, so that the digits on its two sides do not become one number.
	text = strings.Join(strings.Fields(strings.Replace(text, a.currency, " ", 1)), " ")
	if text == "-" && a.currency != "" { // the accounting formats show zero so
		return a, true
	}
	parts := amountSyntax.FindStringSubmatch(text)
	if parts == nil {
		return a, false
	}
	digits := parts[2]
	if thousands.MatchString(digits) {
		digits = strings.ReplaceAll(digits, ",", "")
	}
	switch strings.ReplaceAll(parts[1]+"0"+parts[4], " ", "") {
	case "0", "+0":
	case "-0", "0-", "(0)":
		digits = "-" + digits
	default:
		return a, false
	}
	a.value, ok = parseDecimal(digits)
	if parts[3] != "" && a.value.digits != "" {
		a.value.exponent -= 2
	}
	return a, ok
}
