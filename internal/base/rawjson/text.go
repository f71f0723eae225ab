package rawjson

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// escapes holds the escape sequence of each ASCII character that gets one, and plain marks the other ASCII characters.
//
// JSON does not require <, > and & to be escaped. They must stay escaped all the same, because stored turns hold
// checksums of the request bodies that they answered.
var escapes, plain = escapeTables()

func escapeTables() (escapes [utf8.RuneSelf]string, plain [256]bool) {
	escapes = [utf8.RuneSelf]string{
		'"': `\"`, '\\': `\\`, '\b': `\b`, '\f': `\f`, '\n': `\n`, '\r': `\r`, '\t': `\t`,
		'<': `\u003c`, '>': `\u003e`, '&': `\u0026`,
	}
	for c := range escapes {
		if c < ' ' && escapes[c] == "" {
			escapes[c] = fmt.Sprintf(`\u%04x`, c)
		}
		plain[c] = escapes[c] == ""
	}
	return escapes, plain
}

// escaped appends s as it is written between the quotes of a JSON string. All the text of a conversation passes
// through here for each request, so the stretches between escapes are copied whole.
func (b *Builder) escaped(s string) *Builder {
	buf := slices.Grow(b.buf, len(s)+len(`"`))
	for {
		n := 0
		for n < len(s) && plain[s[n]] {
			n++
		}
		buf = append(buf, s[:n]...)
		switch {
		case n == len(s):
			b.buf = buf
			return b
		case s[n] == '"': // by far the commonest escape, since the results of tools are often JSON
			buf = append(buf, '\\', '"')
			s = s[n+1:]
		default:
			written, size := escapeFirst(s[n:])
			buf = append(buf, written...)
			s = s[n+size:]
		}
	}
}

// escapeFirst returns how the first character of s is written, and its size in s. It must not be a plain one.
func escapeFirst(s string) (written string, size int) {
	if s[0] < utf8.RuneSelf {
		return escapes[s[0]], 1
	}
	r, size := utf8.DecodeRuneInString(s)
	switch r {
	case utf8.RuneError:
		return "\uFFFD", size
	case '\u2028':
		return `\u2028`, size
	case '\u2029':
		return `\u2029`, size
	}
	return s[:size], size
}

// Quote returns text as a JSON string.
func Quote(text string) string { return string(new(Builder).String(text).buf) }

// Escape returns text as it is written between the quotes of a JSON string.
func Escape(text string) string { return string(new(Builder).escaped(text).buf) }

// Repair replaces invalid UTF-8 with U+FFFD. It returns valid input without copying it.
func Repair(data []byte) []byte {
	if utf8.Valid(data) {
		return data
	}
	return bytes.ToValidUTF8(data, []byte("\uFFFD"))
}

// WellEncoded reports whether raw, which must be valid JSON, is also valid Unicode: it has no invalid UTF-8, and no
// escape for one half of a surrogate pair without the other.
func WellEncoded(raw string) bool {
	const escapeSize = len("uXXXX")
	if !utf8.ValidString(raw) {
		return false
	}
	for {
		_, escape, found := strings.Cut(raw, `\`)
		if !found {
			return true
		}
		first := escapedRune(escape)
		if !utf16.IsSurrogate(first) {
			raw = escape[1:]
			continue
		}
		second, found := strings.CutPrefix(escape[escapeSize:], `\`)
		if !found || utf16.DecodeRune(first, escapedRune(second)) == utf8.RuneError {
			return false
		}
		raw = second[escapeSize:]
	}
}

// escapedRune reads uXXXX at the start of s, and returns 0 for anything else.
func escapedRune(s string) rune {
	if len(s) < 5 || s[0] != 'u' {
		return 0
	}
	n, _ := strconv.ParseUint(s[1:5], 16, 16)
	return rune(n)
}
