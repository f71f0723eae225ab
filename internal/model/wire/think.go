package wire

import (
	"strings"
	"unicode"

	"github.com/runnel-dev/runnel/internal/model"
)

type tagPair struct{ open, close string }

const (
	thinkClose    = "</think>"
	reasoningOpen = "<reasoning>"
)

// thinkTags are what models put around their reasoning. A server without a parser for them sends
// the whole as the answer.
var thinkTags = []tagPair{
	{"<think>", thinkClose},
	{"<thinking>", "</thinking>"},
	{"<thought>", "</thought>"},
	{reasoningOpen, "</reasoning>"},
	{"[THINK]", "[/THINK]"},
	{"◁think▷", "◁/think▷"},
	{"<seed:think>", "</seed:think>"},
	{"<mm:think>", "</mm:think>"},
	{"<|START_THINKING|>", "<|END_THINKING|>"},
	{"<|channel>thought", "<channel|>"},
}

// textPhase is how far a turn's text has come.
type textPhase uint8

const (
	atStart    textPhase = iota // what has come could still be the start of a tag
	inBlock                     // within a leading think block
	maybeBlock                  // within text that is reasoning if a closing tag follows
	afterBlock                  // in the space between the block and the answer
	inAnswer
)

// thinkBlock finds a think block at the start of a turn's text, however the text is cut into pieces.
type thinkBlock struct {
	phase  textPhase
	tags   tagPair
	held   []byte // text whose meaning is still open
	inside strings.Builder
	parsed bool // the server sends reasoning apart from the answer
}

// sortText passes on a piece of text that may belong to a leading think block.
func (t *Turn) sortText(s string) {
	switch b := &t.think; b.phase {
	case atStart:
		t.findOpening(s)
	case inBlock:
		t.findClosing(s)
	case maybeBlock:
		searched := max(0, len(b.held)-len(thinkClose))
		b.held = append(b.held, s...)
		if latest := string(b.held[searched:]); strings.Contains(latest, thinkTags[0].open) {
			t.answer(b.takeHeld("")) // a block that opens after some text is part of the answer
		} else if strings.Contains(latest, thinkClose) {
			b.phase, b.tags = inBlock, thinkTags[0]
			t.findClosing("")
		}
	case afterBlock:
		if s = strings.TrimLeftFunc(s, unicode.IsSpace); s != "" {
			t.answer(s)
		}
	case inAnswer:
		t.answer(s)
	}
}

// takeHeld returns the held text with s after it.
func (b *thinkBlock) takeHeld(s string) string {
	if len(b.held) > 0 {
		s = string(b.held) + s
		b.held = b.held[:0]
	}
	return s
}

func (t *Turn) findOpening(s string) {
	b := &t.think
	if blank(s) && blank(string(b.held[max(0, len(b.held)-1):])) { // so that long space is not copied again and again
		b.held = append(b.held, s...)
		return
	}
	s = b.takeHeld(s)
	start := strings.TrimLeftFunc(s, unicode.IsSpace)
	if rest, ok := strings.CutPrefix(start, thinkClose); ok { // the template opened it, and it is empty
		b.phase = afterBlock
		t.sortText(rest)
		return
	}
	undecided := strings.HasPrefix(thinkClose, start)
	for _, tags := range thinkTags {
		if tags.open == reasoningOpen && t.Request.Quirks.Has(model.ReasoningTagIsText) {
			continue
		}
		if rest, ok := strings.CutPrefix(start, tags.open); ok {
			b.phase, b.tags = inBlock, tags
			t.findClosing(rest)
			return
		}
		undecided = undecided || strings.HasPrefix(tags.open, start)
	}
	switch {
	case undecided:
		b.held = append(b.held, s...)
	case t.mayLackOpening(start):
		b.phase = maybeBlock
		t.sortText(s)
	default:
		t.answer(s)
	}
}

// mayLackOpening reports whether text may be reasoning whose opening tag was part of the prompt.
// Such text is held to its end, so this is assumed only of some models, and of prose where JSON is due.
func (t *Turn) mayLackOpening(start string) bool {
	if t.think.parsed {
		return false
	}
	if len(t.Request.OutputSchema) > 0 {
		return !strings.ContainsAny(start[:1], "{[\"`")
	}
	return t.Request.Quirks.Has(model.OpensThinking)
}

func (t *Turn) findClosing(s string) {
	b := &t.think
	s = b.takeHeld(s)
	thought, rest, closed := strings.Cut(s, b.tags.close)
	if !closed {
		sure := len(s) - partialSuffix(s, b.tags.close)
		thought, b.held = s[:sure], append(b.held, s[sure:]...)
	}
	b.inside.WriteString(thought)
	t.Reasoning(thought)
	if closed {
		b.phase = afterBlock
		t.sortText(rest)
	}
}

// partialSuffix returns the length of the longest end of s that tag starts with.
func partialSuffix(s, tag string) int {
	for n := min(len(s), len(tag)-1); n > 0; n-- {
		if strings.HasSuffix(s, tag[:n]) {
			return n
		}
	}
	return 0
}

// endText passes on what is still held. A block that never closed is reasoning to its end.
func (t *Turn) endText() {
	switch held := t.think.takeHeld(""); {
	case held == "":
	case t.think.phase == inBlock:
		t.Reasoning(held)
	default:
		t.answer(held)
	}
}

// ThinkBlock returns the turn's leading think block with its tags, or "" if it had none.
func (t *Turn) ThinkBlock() string {
	if b := &t.think; b.inside.Len() > 0 {
		return b.tags.open + b.inside.String() + b.tags.close
	}
	return ""
}
