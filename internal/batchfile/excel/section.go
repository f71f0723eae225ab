package excel

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file splits a number format into its sections. excelize ignores conditions and the section for zero, so it is
// given one section at a time.

// numberFormat is a parsed format code. Its zero value is General.
type numberFormat struct {
	sections []section // for numbers
	text     *section
	// isDateOrTime marks a built-in format that is a date in some languages, and a time in others.
	isDateOrTime bool
}

func (f numberFormat) isGeneral() bool { return len(f.sections) == 0 && f.text == nil }

type sectionKind int

const (
	generalSection sectionKind = iota // the number in full, perhaps among literals
	literalSection                    // no number at all
	digitSection                      // a pattern of digits
	dateSection
	durationSection // one that counts hours, minutes or seconds without end, as [h]:mm does
	otherSection    // a fraction, or scientific notation
)

// section is one of the parts of a format code, which semicolons separate.
type section struct {
	kind     sectionKind
	code     string // without condition, colour and padding
	tokens   []token
	operator string // that of its condition, such as "<=", or ""
	operand  float64
	places   int // of the fraction of a second, which fractionMark stands for in the code and the tokens
}

// token is literal text, or else one of the symbols of a format.
type token struct {
	text      string
	isLiteral bool
}

const valueSymbol = "@" // General is read as this too

var (
	lexeme = regexp.MustCompile(`(?is)"[^"]*"?|(?:s+|\[s+\])\\?\.0{1,3}|d+|h+|m+|s+|` +
		`\[[^\]]*\]|[\\_*].|general|g/(?:標準|通用格式|표준)|e[-+]|.`)

	condition  = regexp.MustCompile(`^\[(<=|>=|<>|<|>|=)\s*(-?[0-9.]+)\]$`)
	currency   = regexp.MustCompile(`^\[\$([^-\]]*)`)
	dateSymbol = regexp.MustCompile(`(?i)^(y|d+|h+|m+|s+|\[(h+|m+|s+)\])$`)
	subsecond  = regexp.MustCompile(`(?i)^(s+|\[s+\])\\?\.(0+)$`)
	systemDate = regexp.MustCompile(`(?i)^\[\$-(f800|x-sysdate)\]`)
	systemTime = regexp.MustCompile(`(?i)^\[\$-(f400|x-systime)\]`)
)

func parseFormat(code string) (format numberFormat) {
	switch { // these stand for whatever the reader's region uses
	case systemDate.MatchString(code):
		code = isoDate
	case systemTime.MatchString(code):
		code = isoTime
	case code == "" || strings.EqualFold(code, "General"):
		return format
	}
	groups := [][]string{nil}
	for _, text := range lexeme.FindAllString(code, -1) {
		if text == ";" {
			groups = append(groups, nil)
			continue
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], text)
	}
	for _, lexemes := range groups {
		parsed := parseSection(lexemes)
		if slices.Contains(lexemes, valueSymbol) {
			format.text = &parsed
		} else if len(format.sections) < 3 {
			format.sections = append(format.sections, parsed)
		}
	}
	return format
}

func parseSection(lexemes []string) (s section) {
	for _, text := range lexemes {
		switch {
		case text[0] == '_' || text[0] == '*': // padding
			continue
		case text[0] == '"':
			s.tokens = append(s.tokens, token{strings.Trim(text, `"`), true})
		case text[0] == '\\':
			s.tokens = append(s.tokens, token{text[1:], true})
		case subsecond.MatchString(text):
			match := subsecond.FindStringSubmatch(text)
			s.tokens = append(s.tokens, token{text: match[1]}, token{fractionMark, true})
			s.places = len(match[2])
			text = match[1] + `"` + fractionMark + `"`
		case currency.MatchString(text):
			s.tokens = append(s.tokens, token{currency.FindStringSubmatch(text)[1], true})
		case condition.MatchString(text):
			match := condition.FindStringSubmatch(text)
			s.operator = match[1]
			s.operand, _ = strconv.ParseFloat(match[2], 64) // Excel saves no other, and 0 does no harm
			continue
		case text[0] == '[' && !dateSymbol.MatchString(text): // a colour, or a system of numerals
			continue
		case len(text) > 1 && strings.EqualFold(text[:1], "g"):
			s.tokens = append(s.tokens, token{text: valueSymbol})
		case text == " ":
			s.tokens = append(s.tokens, token{text, true})
			text = `\ ` // excelize loses a bare one between quotes and AM/PM
		default:
			s.tokens = append(s.tokens, token{text: text})
		}
		s.code += text
	}
	s.kind = s.classify()
	return s
}

// has reports whether one of the section's symbols matches.
func (s section) has(matches func(symbol string) bool) bool {
	return slices.ContainsFunc(s.tokens, func(t token) bool { return !t.isLiteral && matches(t.text) })
}

func (s section) classify() sectionKind {
	switch {
	case s.has(func(symbol string) bool { return symbol == valueSymbol }):
		return generalSection
	case s.has(elapsedSymbol.MatchString):
		return durationSection
	case s.has(dateSymbol.MatchString):
		return dateSection
	case !slices.ContainsFunc(s.tokens, token.isDigit):
		return literalSection
	case s.has(func(symbol string) bool {
		return symbol == "/" || strings.EqualFold(symbol[:1], "e") && len(symbol) == 2
	}):
		return otherSection
	}
	return digitSection
}

func (t token) is(symbol string) bool { return !t.isLiteral && t.text == symbol }

// isDigit reports whether a token is the place of a digit.
func (t token) isDigit() bool { return t.is("0") || t.is("#") || t.is("?") }

// showText returns a text as the format shows it.
func (f numberFormat) showText(text string) string {
	if f.text == nil {
		return text
	}
	return f.text.showLiterals(text)
}

// showLiterals returns the section's text, with a value in the place of @ or General.
func (s section) showLiterals(value string) string {
	var shown strings.Builder
	for _, t := range s.tokens {
		if t.is(valueSymbol) {
			shown.WriteString(value)
			value = "" // a format that repeats it must not multiply a cell's size
		} else {
			shown.WriteString(t.text)
		}
	}
	return shown.String()
}
