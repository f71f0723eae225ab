package secret

import "strings"

// maskJSON masks the found parts of a valid JSON text, and keeps the text valid. Punctuation stays, an escape
// sequence is masked whole or not at all, and a number or literal that a secret touches becomes a string.
func maskJSON(s string, found []span) string {
	var out strings.Builder
	out.Grow(len(s))
	inString := false
	masking := false // the mask for the current secret has been written
	for start := 0; start < len(s); {
		end, mask := nextUnit(s, start, inString)
		if s[start] == '"' {
			inString = !inString
		}
		for len(found) > 0 && found[0].end <= start {
			found = found[1:]
			masking = false
		}
		isSecret := len(found) > 0 && found[0].start < end
		switch {
		case mask == "" || !isSecret:
			out.WriteString(s[start:end])
			masking = false
		case !masking:
			out.WriteString(mask)
			masking = true
		}
		start = end
	}
	return out.String()
}

// nextUnit returns the end of the smallest piece of JSON at start that can be masked by itself, and the text that
// would mask it. The mask is empty for a piece that must stay.
func nextUnit(s string, start int, inString bool) (end int, mask string) {
	switch c := s[start]; {
	case c == '"':
		return start + 1, ""
	case inString && c == '\\' && s[start+1] == 'u':
		return start + len(`\u0000`), Mask
	case inString && c == '\\':
		return start + len(`\n`), Mask
	case inString:
		return start + 1, Mask
	case strings.IndexByte(punctuation, c) >= 0:
		return start + 1, ""
	}
	// This is a number, true, false or null.
	length := strings.IndexAny(s[start:], punctuation)
	if length < 0 {
		length = len(s) - start
	}
	return start + length, `"` + Mask + `"`
}

const punctuation = "{}[],: \t\r\n"
