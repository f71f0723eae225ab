package wire

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// An overflow is an input that does not fit the context window. Every provider words it differently, so
// overflowWords matches the phrases that their messages have in common.
var overflowWords = regexp.MustCompile(`(?i)` + strings.Join([]string{
	`context[ _-]?(length|window|size|limit|overflow)`,
	`\b(prompt|input|inputs|messages?|conversation|request|context)( is| was| are)? too (long|large|big)`,
	`\b(prompt|input|request|messages|conversation)\b[^.]{0,80}\b(exceed|(long|larg|great)er than)[^.]{0,60}` +
		`(token|context|max(imum)? (\w+ ){0,2}(length|size))`,
	`\b(prompt|input|total)[ _](token|length)[^.]{0,60}(exceed|(long|larg|great)er than|must be|should be)`,
	`max(imum)?[ _](allowed )?(prompt|model|input|seq|sequence)[ _](len|token)`,
	`exceed\w* (the )?(model'?s? )?(max(imum)? )?(message )?(context\b[^ ]* ?\(|tokens?\b)`,
	`too many (input |prompt |total text )?(tokens|bytes)|token limit exceeded`,
	`(request|payload)_too_large|tokens_limit_reached|string_above_max_length.*\.(content|output)`,
	`reduce the length of the (messages|prompt|input)`,
	`tokens \+ .?max_new_tokens|no room to answer|current length is \d+ while limit`,
}, "|"))

// outputLimitWords matches messages that sound like an overflow but concern only the output limit. Trimming
// the input would not help those.
var outputLimitWords = regexp.MustCompile(`(?i)maximum value for .?max_|allowed number of output tokens|` +
	`(output|completion) token limit|max(imum)?[ _](output|completion)[ _]tokens (of|is) \d`)

// A message such as "at most 8192 tokens" is taken to be about the input, unless it also mentions the output.
var (
	tokenBound = regexp.MustCompile(`(?i)(?:(?:less|fewer|no more) than|at most|up to|maximum of) ` + number +
		` (?:input |prompt |total )?tokens`)
	outputWords = regexp.MustCompile(`(?i)max_?(new_|completion_|output_?)?tokens|output|completion|budget`)
)

// A limit on tokens over time is worded much like an overflow, and not every gateway keeps its HTTP 429.
var throttleWords = regexp.MustCompile(`(?i)please wait|wait before|rate[ _]?limit|throttl|slow down|` +
	`per[ _-]?(sec|min|hour|day)|(try again|retry) (later|in \d|after \d)`)

// certainWords leave no doubt of an overflow. With HTTP 502, 503 or 504 only these count, because mistaking an
// outage for an overflow would trim a session for good.
var certainWords = regexp.MustCompile(`(?i)context_length_exceeded|exceed_context_size|maximum context length|` +
	`ContextWindowExceeded|(prompt|input) is too long|exceeds the (available )?context (window|size)`)

// throttlesTokens reports whether text is about a limit on tokens over time.
func throttlesTokens(text string) bool {
	return throttleWords.MatchString(text) && soundsTooLong(text)
}

func soundsTooLong(text string) bool {
	return overflowWords.MatchString(text) && !outputLimitWords.MatchString(text) ||
		tokenBound.MatchString(text) && !outputWords.MatchString(text)
}

func certainlyOverflows(text string) bool {
	return certainWords.MatchString(text) && soundsTooLong(text)
}

// overflows reports whether an error says that the input does not fit the context window.
func overflows(text string, status int) bool {
	switch status {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return certainlyOverflows(text)
	}
	return soundsTooLong(text)
}

const number = `(\d[\d,]*\d)`

// windowWords find the window in a message. The first that matches counts.
var windowWords = []*regexp.Regexp{
	regexp.MustCompile(`(?i)\d(?: tokens)? > ` + number),
	regexp.MustCompile(`(?i)` + number + ` maximum context`),
	regexp.MustCompile(`(?i)(?:context|(?:maximum|max)[ _](?:allowed )?(?:prompt|model|input|sequence))` +
		`(?:[ _](?:length|len|window|size|limit))?(?: is| of| only|:| )*\(?` + number),
	regexp.MustCompile(`(?i)(?:limit|tokens allowed|max size|must be <=|should be \[1,)(?: is| of|:| )*\(?` + number),
	regexp.MustCompile(`max_model_len=(?:\w+=)?` + number),
	tokenBound,
}

// notAWindow matches messages whose number is not a count of tokens: a size in other units, or MiniMax's error code.
var notAWindow = regexp.MustCompile(`bytes|characters|\(2013\)`)

// statedWindow returns the most tokens that an overflow's message says a request may have, or 0.
func statedWindow(message string) int {
	if notAWindow.MatchString(message) {
		return 0
	}
	for _, words := range windowWords {
		if m := words.FindStringSubmatch(message); m != nil {
			window, err := strconv.ParseInt(strings.ReplaceAll(m[1], ",", ""), 10, 32)
			if err == nil {
				return int(window)
			}
		}
	}
	return 0
}
