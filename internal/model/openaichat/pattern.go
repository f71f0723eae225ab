package openaichat

import "bytes"

// pattern saves decoding most of a stream. Its chunks usually differ only in their text, so the pattern keeps
// the bytes before and after the text of the latest chunk that was decoded. If the next chunk has the same bytes
// there, only its text is copied, which is many times cheaper than decoding it.
type pattern struct {
	field         *string // the field of the decoded chunk that holds the text; nil if there is no pattern
	before, after []byte
	padded        bool // after is followed by random padding and the chunk's end
}

const (
	// OpenAI ends each chunk with a member of random length, to hide the length of its token.
	paddingKey = `,"obfuscation":"`
	paddingEnd = `"}`
	maxPattern = 2 << 10 // the largest chunk that is kept as a pattern
)

// learn takes the pattern from data, which has just been decoded into d.
func (p *pattern) learn(data []byte, d *delta) {
	p.field = nil
	key, field := `"content"`, &d.Content
	if d.ReasoningContent != nil && *d.ReasoningContent != "" {
		key, field = `"reasoning_content"`, d.ReasoningContent
	} else if d.Reasoning != "" {
		key, field = `"reasoning"`, &d.Reasoning
	}
	if *field == "" || len(data) > maxPattern {
		return
	}
	_, rest, _ := bytes.Cut(data, []byte(key))
	rest, ok := bytes.CutPrefix(bytes.TrimLeft(rest, ": "), []byte(`"`))
	text, after := cutPlain(rest)
	// With the key twice in the chunk, there is no telling which one the decoder used.
	if !ok || string(text) != *field || bytes.Contains(after, []byte(key)) {
		return
	}
	p.field = field
	p.before = append(p.before[:0], data[:len(data)-len(rest)]...)
	p.padded = false
	if at := bytes.Index(after, []byte(paddingKey)); at >= 0 && isPadding(after[at+len(paddingKey):]) {
		after = after[:at+len(paddingKey)]
		p.padded = true
	}
	p.after = append(p.after[:0], after...)
}

// fill reports whether data fits the pattern. If so, it puts the text of data into the decoded chunk, which
// is then just what decoding data would give.
func (p *pattern) fill(data []byte) bool {
	rest, ok := bytes.CutPrefix(data, p.before)
	if !ok || p.field == nil {
		return false
	}
	text, rest := cutPlain(rest)
	rest, ok = bytes.CutPrefix(rest, p.after)
	if !ok || p.padded && !isPadding(rest) || !p.padded && len(rest) > 0 {
		return false
	}
	*p.field = string(text)
	return true
}

func isPadding(b []byte) bool {
	_, end := cutPlain(b)
	return string(end) == paddingEnd
}

// cutPlain splits b before its first quote, backslash or control character. The part before needs no unescaping.
func cutPlain(b []byte) (plain, rest []byte) {
	for i, c := range b {
		if c == '"' || c == '\\' || c < ' ' {
			return b[:i], b[i:]
		}
	}
	return b, nil
}
