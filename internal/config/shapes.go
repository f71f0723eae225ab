package config

import (
	"regexp"
	"slices"
	"strings"
)

// This file judges, for [secretFinder], whether a name or a value looks like that of a secret.

var (
	// A word ends where the case changes, as in apiKey, or at anything but a letter or digit.
	nameWord      = regexp.MustCompile(`[A-Z]?[a-z0-9]+|[A-Z0-9]+`)
	alphanumerics = regexp.MustCompile(`[A-Za-z0-9]+`)
	// Letters and digits that a person may have chosen: a word or a few, as in GitHubTools, perhaps with a version,
	// as in python312; a date; or anything of at most seven characters.
	ordinaryWord = regexp.MustCompile(
		`^(?:(?:[a-z]{1,20}|[A-Z]{1,20}|[a-z]{0,12}(?:[A-Z][a-z]{2,12}){1,4})\d{0,4}|\d{1,8}|\w{1,7})$`)
	// A word in the name of a secret.
	secretWord = regexp.MustCompile(
		`(?:key|token|secret|password|passwd|passphrase|canary|credential|cookie|signature)s?\d*$` +
			`|^(?:auth|authorization|bearer|pass|pat|sig|jwt|session)$`)
	// A key with the prefix of a well-known issuer, or a bearer token.
	issuedToken = regexp.MustCompile(
		`^(?:(?:sk|rk|xox[a-z]|glpat)-|(?:sk|rk|gh[pousr]|github_pat|hf|ntn|whsec)_|AKIA|AIza|eyJ)[\w.+/=-]{12,}$` +
			`|^(?i:bearer) \S+$`)
	pathStart = regexp.MustCompile(`^(?:\.{0,2}|~)/`)

	// A name that ends in one of these holds no secret, even if it is about one, as TOKEN_FILE is.
	neutralWords = strings.Fields(`accept agent beta branch bucket database db dir directory domain email encoding
		endpoint env environment file folder format header home host hostname id ids lang language level locale method
		mode model name namespace options org organization path port profile project referer region repo root scope
		scopes timeout title ttl type tz uri url user username version workspace zone`)
	// A word before "key" or "tokens" that makes it no secret.
	harmlessKinds = strings.Fields(`cache idempotency issue max partition primary project public sort space`)
	// What people type where software demands a key that nothing checks, and default passwords.
	placeholderWords = strings.Fields(
		`anything api bearer changeme dummy empty false here key lm lmstudio needed no none not
		null ollama password placeholder postgres required sk studio true unused used xxx your`)
)

// nameWords splits a name such as API_KEY or apiKey into words in lower case.
func nameWords(name string) []string {
	all := nameWord.FindAllString(name, -1)
	for i := range all {
		all[i] = strings.ToLower(all[i])
	}
	return all
}

// secretName reports whether a variable, header or flag is named like one that holds a secret.
func secretName(name string) bool {
	all := nameWords(name)
	for i, word := range all {
		if isSecretWord(all[:i], word) {
			// SESSION_ID and AUTH_HEADER do hold secrets, though their last words are neutral elsewhere.
			last := all[len(all)-1]
			return !neutralName(name) || last == "id" || last == "header"
		}
	}
	return false
}

// isSecretWord reports whether a word of a name, after the words before it, means a secret.
func isSecretWord(before []string, word string) bool {
	if len(before) == 0 {
		return secretWord.MatchString(word)
	}
	previous := before[len(before)-1]
	switch {
	case word == "pwd": // MYSQL_PWD is a password, but PWD alone is a folder
		return true
	case len(before) == 1 && previous == "no": // a flag such as --no-auth takes no value
		return false
	case word == "key" || word == "tokens":
		return !slices.Contains(harmlessKinds, previous)
	}
	return secretWord.MatchString(word)
}

func neutralName(name string) bool {
	all := nameWords(name)
	return len(all) > 0 && slices.Contains(neutralWords, all[len(all)-1])
}

// placeholder reports whether a value is made only of placeholderWords, as "not-needed" and "<your api key>" are.
func placeholder(value string) bool {
	parts := strings.FieldsFunc(strings.ToLower(value), func(r rune) bool { return strings.ContainsRune(" -_<>", r) })
	return !slices.ContainsFunc(parts, func(part string) bool { return !slices.Contains(placeholderWords, part) })
}

// isPath reports whether a value is a file's path. A key in base64 may start with a slash too, so the first folder
// must be a word: in lower case and of some length, unless the whole path is made of words.
func isPath(value string) bool {
	if !pathStart.MatchString(value) {
		return false
	}
	first, _, _ := strings.Cut(pathStart.ReplaceAllString(value, ""), "/")
	looksLikeFolder := first == strings.ToLower(first) && len(first) > 2
	return ordinaryWords(first) && (looksLikeFolder || ordinaryWords(value))
}

// ordinaryWords reports whether text is made of words and short numbers.
func ordinaryWords(text string) bool {
	return !slices.ContainsFunc(alphanumerics.FindAllString(text, -1), func(part string) bool {
		return !ordinaryWord.MatchString(part)
	})
}

// ordinary reports whether a piece of text is plainly no secret: a word or two, a number, a host,
// a file or a date.
func ordinary(piece string) bool {
	parts := alphanumerics.FindAllString(piece, -1)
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
