package history

import (
	"encoding/hex"
	"strings"
	"unicode"
	"unicode/utf8"
)

// HasText reports whether query is part of text, in upper or lower case. No character is special.
func HasText(text, query string) bool {
	return strings.Contains(foldCase(text), foldCase(query))
}

// foldCase goes through upper case, because some letters have two lower cases, such as σ and ς.
func foldCase(text string) string {
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, text)
}

// Postgres refuses text that holds NUL or is not UTF-8. So on both databases such a byte is stored as escapeMark and
// two hexadecimal digits, and so is escapeMark itself. That keeps the byte order of valid text.
const escapeMark = "\x01"

func isPlain(text string) bool {
	return !strings.Contains(text, "\x00") && !strings.Contains(text, escapeMark) && utf8.ValidString(text)
}

func escape(text string) string {
	if isPlain(text) {
		return text
	}
	var escaped strings.Builder
	for text != "" {
		_, size := utf8.DecodeRuneInString(text)
		character := text[:size]
		if !isPlain(character) {
			character = escapeMark + hex.EncodeToString([]byte(character))
		}
		escaped.WriteString(character)
		text = text[size:]
	}
	return escaped.String()
}

func unescape(text string) string {
	if !strings.Contains(text, escapeMark) {
		return text
	}
	var plain []byte
	for {
		before, after, _ := strings.Cut(text, escapeMark)
		plain = append(plain, before...)
		if len(after) < 2 {
			return string(plain)
		}
		plain, _ = hex.AppendDecode(plain, []byte(after[:2]))
		text = after[2:]
	}
}
