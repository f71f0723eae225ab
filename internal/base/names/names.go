// Package names says which names are safe in a file path, a header and a Redis key.
package names

// Rule says what [Valid] accepts, in words for an error message.
const Rule = `1 to 64 letters, digits, ".", "_" or "-", and not "." or ".."`

// Valid reports whether a name follows the [Rule].
func Valid(name string) bool {
	for _, c := range []byte(name) {
		if !isAlphanumeric(c) && c != '.' && c != '_' && c != '-' {
			return false
		}
	}
	return name != "" && len(name) <= 64 && name != "." && name != ".."
}

func isAlphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}
