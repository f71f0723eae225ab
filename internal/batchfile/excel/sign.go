package excel

import "strings"

// This file picks the section of a format that shows a number, and decides on the number's sign.

// sectionFor returns the section that shows a number's magnitude, and the sign to put before it. A section for
// negative numbers may differ only by its colour, which a text cannot have. The number then keeps its minus.
func (f numberFormat) sectionFor(number float64) (_ section, sign string) {
	chosen, isForNegatives := f.choose(number)
	if number >= 0 {
		return chosen, ""
	}
	if positive, _ := f.choose(-number); isForNegatives && chosen.marksMoreThan(positive) {
		return chosen, ""
	}
	return chosen, "-"
}

// choose returns a number's section, and reports whether only negative numbers get it. Excel adds no sign to those.
func (f numberFormat) choose(number float64) (_ section, isForNegatives bool) {
	for i, s := range f.sections {
		isLast := i == len(f.sections)-1
		switch {
		case s.operator != "" && !s.admits(number):
		case s.operator != "":
			return s, s.operator[0] == '<' && s.operator != "<>" && s.operand <= 0 || s.operator == "=" && s.operand < 0
		case i == 0 && (isLast || number > 0 || number == 0 && len(f.sections) == 2):
			return s, false
		case i == 1 && number < 0 && (!isLast || f.sections[0].takesAllPositives()):
			return s, true
		case i > 0 && isLast:
			return s, false
		}
	}
	return section{tokens: []token{{text: valueSymbol}}}, false
}

// takesAllPositives reports whether a format's first section leaves no positive number to the second.
func (s section) takesAllPositives() bool {
	return s.operator == "" || s.operator[0] == '>' && s.operand == 0
}

func (s section) admits(number float64) bool {
	return number < s.operand && strings.Contains(s.operator, "<") ||
		number > s.operand && strings.Contains(s.operator, ">") ||
		number == s.operand && strings.Contains(s.operator, "=")
}

// marksMoreThan reports whether a section writes something that another does not, such as a minus or parentheses.
func (s section) marksMoreThan(other section) bool {
	own := s.marks()
	others := other.marks()
	return strings.ContainsFunc(own, func(c rune) bool {
		return strings.Count(own, string(c)) > strings.Count(others, string(c))
	})
}

// marks returns what a section writes besides the number, its separators and spaces.
func (s section) marks() string {
	var marks strings.Builder
	for _, t := range s.tokens {
		if t.isLiteral || !t.isDigit() && !t.is(valueSymbol) && !dateSymbol.MatchString(t.text) {
			marks.WriteString(strings.Trim(t.text, " \u00a0.,:"+fractionMark))
		}
	}
	return marks.String()
}
