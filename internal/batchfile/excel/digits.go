package excel

import (
	"math/big"
	"slices"
	"strings"
)

// This file fills a pattern of digits, such as #,##0.00 or (000) 000-0000. It works in decimal, as Excel does.
// excelize rounds in binary, so that 1.005 becomes 1.00, and misplaces the digits of patterns with text among them.

// showDigits shows a decimal number that is not negative.
func (s section) showDigits(number string) string {
	value, _ := new(big.Rat).SetString(number)
	var pattern []token // without the commas that are instructions
	grouped := false
	for i, t := range s.tokens {
		switch {
		case t.is("%"):
			value.Mul(value, big.NewRat(100, 1))
		case t.is(",") && len(pattern) > 0 && pattern[len(pattern)-1].isDigit():
			if i+1 < len(s.tokens) && s.tokens[i+1].isDigit() {
				grouped = true
			} else {
				value.Quo(value, big.NewRat(1000, 1))
			}
			continue
		}
		pattern = append(pattern, t)
	}
	point := slices.IndexFunc(pattern, func(t token) bool { return t.is(".") })
	if point < 0 {
		point = len(pattern)
	}
	whole, fraction, _ := strings.Cut(value.FloatString(countDigits(pattern[point:])), ".")
	return fillWhole(pattern[:point], strings.TrimLeft(whole, "0"), grouped) + fillFraction(pattern[point:], fraction)
}

func countDigits(pattern []token) (n int) {
	for _, t := range pattern {
		if t.isDigit() {
			n++
		}
	}
	return n
}

// fillWhole fills the places before the point from the right. The leftmost takes all digits that are left.
func fillWhole(pattern []token, digits string, grouped bool) string {
	var reversed []string
	written := 0
	put := func(digit string) {
		if grouped && written > 0 && written%3 == 0 {
			reversed = append(reversed, ",")
		}
		reversed = append(reversed, digit)
		written++
	}
	leftmost := slices.IndexFunc(pattern, token.isDigit)
	if leftmost < 0 {
		pattern = append(slices.Clone(pattern), token{text: "#"})
		leftmost = len(pattern) - 1
	}
	for i, t := range slices.Backward(pattern) {
		if !t.isDigit() {
			reversed = append(reversed, t.text)
			continue
		}
		if digits == "" && t.is("0") {
			put("0")
		}
		for more := true; more && digits != ""; more = i == leftmost {
			put(digits[len(digits)-1:])
			digits = digits[:len(digits)-1]
		}
	}
	slices.Reverse(reversed)
	return strings.Join(reversed, "")
}

// fillFraction fills the point and the places after it. Zeros at the end are shown only in places marked 0.
func fillFraction(pattern []token, digits string) string {
	digits = strings.TrimRight(digits, "0")
	var shown strings.Builder
	for _, t := range pattern {
		switch {
		case t.isDigit() && digits != "":
			shown.WriteByte(digits[0])
			digits = digits[1:]
		case !t.isDigit() || t.is("0"):
			shown.WriteString(t.text)
		}
	}
	return shown.String()
}
