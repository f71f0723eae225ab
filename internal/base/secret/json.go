package secret

import "strings"

// maskJSON masks the found parts of a valid JSON text and keeps it valid: punctuation stays, an
// escape goes or stays whole, and a number or literal that a secret touches becomes a string.
func maskJSON(s string, found []span) string {
	var out strings.Builder
	out.Grow(len(s))
	inString, masking := false, false
	for i := 0; i < len(s); {
		end := i + 1
		mask := Mask
		switch c := s[i]; {
		case c == '"':
			inString, mask = !inString, ""
		case inString && c == '\\':
			end = i + 2
			if s[i+1] == 'u' {
				end = i + 6
			}
		case inString:
		case strings.IndexByte(punctuation, c) >= 0:
			mask = ""
		default:
			for end < len(s) && strings.IndexByte(punctuation, s[end]) < 0 {
				end++
			}
			mask = `"` + Mask + `"`
		}
		for len(found) > 0 && found[0].end <= i {
			found, masking = found[1:], false
		}
		switch {
		case mask == "" || len(found) == 0 || end <= found[0].start:
			out.WriteString(s[i:end])
			masking = false
		case !masking:
			out.WriteString(mask)
			masking = true
		}
		i = end
	}
	return out.String()
}

const punctuation = "{}[],: \t\r\n"
