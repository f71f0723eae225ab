package secret

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// forms returns the spellings in which a provider or a server may echo a value: as it is, escaped for a URL, and
// escaped for JSON. For a value such as "Bearer abc", it also returns those of the token alone.
func forms(value string) []string {
	value = strings.TrimSpace(value)
	if len(value) < MinLength {
		return nil
	}
	query := url.QueryEscape(value)
	all := []string{
		repair(value),
		query,
		strings.ReplaceAll(query, "+", "%20"),
		url.PathEscape(value),
		url.User(value).String(),
	}
	// Encoders differ in what they escape, and a tool's JSON often travels inside a JSON string.
	for _, escaped := range jsonForms(repair(value)) {
		all = append(all, escaped, jsonForms(escaped)[0])
	}
	scheme, token, hasScheme := strings.Cut(value, " ")
	if hasScheme && slices.Contains(schemes, strings.ToLower(scheme)) {
		all = append(all, forms(token)...)
	}
	// Repairing invalid UTF-8 can leave a form too short for the index.
	all = slices.DeleteFunc(all, func(form string) bool { return len(form) < MinLength })
	slices.Sort(all)
	return slices.Compact(all)
}

// schemes are the words that can come before the token in an Authorization header.
var schemes = []string{"bearer", "basic", "token"}

// jsonForms returns s as JavaScript, Go, Python and PHP write it inside a JSON string.
func jsonForms(s string) []string {
	encode := func(escapeHTML bool) string {
		var out strings.Builder
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(escapeHTML)
		_ = encoder.Encode(s) // a string always encodes
		return out.String()[1 : out.Len()-len("\"\n")]
	}
	minimal := encode(false)
	var ascii strings.Builder
	for _, unit := range utf16.Encode([]rune(minimal)) {
		if unit < utf8.RuneSelf {
			ascii.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&ascii, `\u%04x`, unit)
		}
	}
	return []string{minimal, encode(true), ascii.String(), strings.ReplaceAll(ascii.String(), "/", `\/`)}
}
