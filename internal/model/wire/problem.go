package wire

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// problem is what can be read from any provider's error body.
type problem struct {
	message string
	// wording is the part of message that the provider wrote itself. Only this may decide the kind of failure,
	// because the rest quotes the model or the request, and so may say anything.
	wording string
	code    string
	kind    string
	detail  string        // the nested codes, the names of Gemini's exceeded quotas, and a quoted error's codes
	window  int           // the context window, which llama.cpp gives in a field of its own
	delay   time.Duration // the wait that the body asks for
}

var (
	tryAgainIn = regexp.MustCompile(`(?i)(?:try again|retry) (?:in|after) ((?:[0-9.]+ ?(?:ms|s|m|h))+)`)
	// quotedField matches the start of a field in which an error repeats the model's output or the request.
	quotedField = regexp.MustCompile(`\b(failed_generation|flagged_input|input)\\*['"]:|\binput_value=`)
)

// readProblem reads an error body. If it is a gateway's and quotes the provider's error, both are read.
func readProblem(body []byte) problem {
	p := readOuterProblem(body)
	before, rest, _ := strings.Cut(p.message, "{")
	quotedBody := []byte("{" + rest)
	// gjson would also find an error within text that is not JSON, such as a Python dict that quotes the model.
	isJSON := strings.HasPrefix(strings.TrimSpace(rest), `"`)
	// JSON that starts after the provider's own wording is the model's or the request's, whatever it looks like.
	if isJSON && holdsError(quotedBody) && ownWording(before) == before {
		quoted := readOuterProblem(quotedBody)
		p.detail += " " + quoted.code + " " + quoted.kind + " " + quoted.detail
		p.window = cmp.Or(p.window, quoted.window)
		p.delay = cmp.Or(p.delay, quoted.delay)
	}
	return p
}

func readOuterProblem(body []byte) problem {
	root := gjson.ParseBytes(body)
	if root.IsArray() {
		root = root.Get("0")
	}
	e := root
	whole := string(body)
	if inner := root.Get("error"); inner.IsObject() {
		e = inner
		whole = inner.Raw // the event around it may hold some of the model's answer
	}
	p := problem{
		message: cmp.Or(e.Get("message").Str, e.Get("Message").Str, e.Get("error").Str, e.Get("detail").Str, whole),
		code:    e.Get("code").String(),
		kind:    cmp.Or(e.Get("type").Str, e.Get("status").Str),
		detail:  strings.Join(nestedCodes(root, maxCodeDepth), " ") + " " + e.Get("details.#.violations.#.quotaId").Raw,
		window:  int(e.Get("n_ctx").Int()),
	}
	if upstream := e.Get("metadata.raw").String(); upstream != "" { // OpenRouter's own message says little
		p.message += ": " + upstream
	}
	if param := e.Get("param").Str; !strings.Contains(p.message, param) {
		p.message += " (" + param + ")"
	}
	p.wording = ownWording(p.message)
	delay := e.Get("details.#.retryDelay|0").Str
	if m := tryAgainIn.FindStringSubmatch(p.wording); delay == "" && m != nil {
		delay = strings.ReplaceAll(m[1], " ", "")
	}
	d, _ := time.ParseDuration(delay) // a malformed duration is 0, which means no wait
	p.delay = min(max(d, 0), maxRetryAfter)
	return p
}

// ownWording returns a message up to the point where it may start to quote the model or the request.
func ownWording(message string) string {
	if at := badCallWords.FindStringIndex(message); at != nil {
		// The model's text follows the complaint. In an error that a gateway quotes, it may also come before it.
		message = message[:at[0]]
		message, _, _ = strings.Cut(message, "{")
	}
	if at := quotedField.FindStringIndex(message); at != nil {
		message = message[:at[0]]
	}
	return message
}

// maxCodeDepth bounds the work that a deeply nested body can cause.
const maxCodeDepth = 6

// nestedCodes returns the codes and types in an error and in the members where providers and gateways nest
// further ones. It enters no other member, since that may hold the model's output or the request.
func nestedCodes(e gjson.Result, depth int) (codes []string) {
	if depth == 0 || e.Type != gjson.JSON {
		return nil
	}
	for key, value := range e.ForEach {
		switch key.Str {
		case "code", "type", "error_code", "error_type", "provider_code", "provider_error_code":
			codes = append(codes, value.Str)
		case "", // an element of a list
			"error", "innererror", "inner_error", "details", "metadata", "raw", "provider_specific_fields":
			codes = append(codes, nestedCodes(value, depth-1)...)
		}
	}
	return codes
}
