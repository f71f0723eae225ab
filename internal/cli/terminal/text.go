package terminal

import (
	"fmt"
	"strings"
	"unicode"
)

// printable spells out the characters that move a cursor, start an escape sequence or reorder text.
// It writes them as JSON does, such as \u001b, so that escaped JSON still has the same value.
func printable(text string) string {
	var b strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		reorders := r >= 0x202a && r <= 0x202e || r >= 0x2066 && r <= 0x2069
		controls := unicode.IsControl(r) && r != '\n' && r != '\t'
		if reorders || controls {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// OneLine turns each stretch of white space into one space, and escapes control characters.
func OneLine(text string) string { return printable(strings.Join(strings.Fields(text), " ")) }

// Shorten is [OneLine] in at most limit characters, which must be more than 0. An ellipsis marks a cut.
func Shorten(text string, limit int) string {
	line := []rune(OneLine(text))
	if len(line) > limit {
		return string(line[:limit-1]) + "…"
	}
	return string(line)
}

// Indent indents every line of text, so that none of them can pass for a line of the program's own.
func Indent(text, indent string) string {
	return indent + strings.ReplaceAll(strings.TrimRight(text, "\r\n"), "\n", "\n"+indent)
}
