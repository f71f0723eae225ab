package schema

import (
	"regexp"
	"regexp/syntax"
	"strings"
)

// portablePatterns moves into the description each pattern that OpenAI might not compile. It reads
// them as Python does, and fails a whole request for one that only JavaScript or Go accepts.
func portablePatterns(o *object) {
	if pattern := o.get("pattern"); pattern != "" && !portable(unquote(pattern)) {
		describe(o, "pattern")
	}
	for _, named := range parse(o.get("patternProperties")) {
		if !portable(named.key) {
			describe(o, "patternProperties")
			o.remove("additionalProperties") // it would now apply to the properties that the patterns matched
			return
		}
	}
}

var (
	sharedEscape = regexp.MustCompile(`^\\([dDwWsSbBnrtfv]|x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|[^[:alnum:]])`)
	// classRest matches the rest of a character class, after its opening bracket.
	classRest = regexp.MustCompile(`^\^?(\\.|[^\]\\])+\]`)
	// oddInClass matches what engines disagree on within a class: a range such as \w-x, or a name such as [:alpha:].
	oddInClass    = regexp.MustCompile(`\\[dDwWsS]-[^\]]|[^^]-\\[dDwWsS]|\[:`)
	unicodeEscape = regexp.MustCompile(`\\u([[:xdigit:]]{4})`)
)

// portable reports whether a pattern keeps to the syntax that all engines share.
func portable(pattern string) bool {
	classEnd := 0
	for i := 0; i < len(pattern); i++ {
		rest := pattern[i:]
		inClass := i < classEnd
		switch {
		case rest[0] == '\\':
			if !sharedEscape.MatchString(rest) {
				return false
			}
			i++
		case inClass:
		case rest[0] == '[':
			class := classRest.FindString(rest[1:])
			if class == "" || strings.HasPrefix(class, "^]") || oddInClass.MatchString(class) {
				return false
			}
			classEnd = i + 1 + len(class)
		case strings.HasPrefix(rest, "(?") && !strings.HasPrefix(rest, "(?:"):
			return false
		}
	}
	_, err := syntax.Parse(unicodeEscape.ReplaceAllString(pattern, `\x{$1}`), syntax.Perl)
	return err == nil
}
