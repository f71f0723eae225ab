package config

import (
	"regexp"
	"slices"
	"strings"
)

// These are the judgements of names and values that [finder] goes by.

var (
	// A word ends where the case changes, as in apiKey, or at anything but a letter or digit.
	nameWord = regexp.MustCompile(`[A-Z]?[a-z0-9]+|[A-Z0-9]+`)
	run      = regexp.MustCompile(`[A-Za-z0-9]+`)
	// A word, a few joined as in GitHubTools, or a date; perhaps with a version, as in python312.
	plainRun = regexp.MustCompile(
		`^(?:(?:[a-z]{1,20}|[A-Z]{1,20}|[a-z]{0,12}(?:[A-Z][a-z]{2,12}){1,4})\d{0,4}|\d{1,8}|\w{1,7})$`)
	secretWord  = regexp.MustCompile(`(?:key|token|secret|password|passwd|passphrase|canary|credential|cookie|signature)s?\d*$|^(?:auth|authorization|bearer|pass|pat|sig|jwt|session)$`)
	issuedToken = regexp.MustCompile(`^(?:(?:sk|rk|xox[a-z]|glpat)-|(?:sk|rk|gh[pousr]|github_pat|hf|ntn|whsec)_|AKIA|AIza|eyJ)[\w.+/=-]{12,}$|^(?i:bearer) \S+$`)
	pathStart   = regexp.MustCompile(`^(?:\.{0,2}|~)/`)

	// The last word of a name that describes a secret, or something else, and does not hold one.
	neutralWords = strings.Fields(
		`accept agent beta branch bucket database db dir directory domain email encoding endpoint
		env environment file folder format header home host hostname id ids lang language level locale method mode model name
		namespace options org organization path port profile project referer region repo root scope scopes timeout title
		ttl type tz uri url user username version workspace zone`)
	// A word before "key" or "tokens" that makes it no secret.
	harmlessKinds = strings.Fields(`cache idempotency issue max partition primary project public sort space`)
	// What people type where software demands a key that nothing checks, and default passwords.
	placeholderWords = strings.Fields(
		`anything api bearer changeme dummy empty false here key lm lmstudio needed no none not
		null ollama password placeholder postgres required sk studio true unused used xxx your`)
)

func words(name string) []string {
	all := nameWord.FindAllString(name, -1)
	for i := range all {
		all[i] = strings.ToLower(all[i])
	}
	return all
}

// secretName reports whether a variable, header or flag is named like one that holds a secret.
func secretName(name string) bool {
	all := words(name)
	for i, word := range all {
		harmless := i > 0 && slices.Contains(harmlessKinds, all[i-1]) && (word == "key" || word == "tokens") ||
			i == 1 && all[0] == "no" // --no-auth takes no value
		// MYSQL_PWD is a password and PWD a folder.
		if secretWord.MatchString(word) && !harmless || word == "pwd" && i > 0 {
			return !neutralName(name) || all[len(all)-1] == "id" || all[len(all)-1] == "header"
		}
	}
	return false
}

func neutralName(name string) bool {
	all := words(name)
	return len(all) > 0 && slices.Contains(neutralWords, all[len(all)-1])
}

func placeholder(value string) bool {
	parts := strings.FieldsFunc(strings.ToLower(value), func(r rune) bool { return strings.ContainsRune(" -_<>", r) })
	return !slices.ContainsFunc(parts, func(part string) bool { return !slices.Contains(placeholderWords, part) })
}

// isPath tells a path from a key in base64, which may start with a slash too but never with
// a word between two slashes.
func isPath(value string) bool {
	first, _, _ := strings.Cut(pathStart.ReplaceAllString(value, ""), "/")
	return pathStart.MatchString(value) && ordinaryWords(first) &&
		(first == strings.ToLower(first) && len(first) > 2 || ordinaryWords(value))
}

// ordinaryWords reports whether text is made of words and short numbers.
func ordinaryWords(text string) bool {
	return !slices.ContainsFunc(run.FindAllString(text, -1), func(part string) bool {
		return !plainRun.MatchString(part)
	})
}

// ordinary reports whether a piece of text is plainly no secret: a word or two, a number, a host,
// a file or a date.
func ordinary(piece string) bool {
	parts := run.FindAllString(piece, -1)
	switch {
	case strings.Trim(piece, "0123456789.:-") == "" && len(piece) <= 15:
		return true
	case !ordinaryWords(piece) || strings.ContainsAny(piece, "!#$%^&"):
		return false
	case strings.ContainsAny(piece, "./=") || strings.HasPrefix(piece, "-"):
		return true
	}
	// Words strung together may be a passphrase; "us-east-1" is too short for one.
	return len(parts) < 2 || !secretName(piece) && (len(parts) == 2 || len(piece) < 16)
}
