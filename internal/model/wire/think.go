package wire

import (
	"strings"
	"unicode"

	"github.com/runnel-dev/runnel/internal/model"
)

type tagPair struct {
	open, close string
	quirk       model.Quirks // of the models that write the pair unasked; 0 if any may
}

const thinkClose = "</think>"

// thinkTags are what models put around their reasoning. A server without a parser for them sends
// the whole as the answer.
var thinkTags = []tagPair{
	{"<think>", thinkClose, 0},
	{"<thinking>", "</thinking>", model.ThinkingTag},
	{"<thought>", "</thought>", model.ThoughtTag},
	{"<reasoning>", "</reasoning>", model.ReasoningTag},
	{"[THINK]", "[/THINK]", model.ThinkTokens},
	{"◁think▷", "◁/think▷", model.ThinkTokens},
	{"<seed:think>", "</seed:think>", model.ThinkTokens},
	{"<mm:think>", "</mm:think>", model.ThinkTokens},
	{"<|START_THINKING|>", "<|END_THINKING|>", model.ThinkTokens},
	{"<|channel>thought", "<channel|>", model.ThinkTokens},
}

// marksReasoning reports whether a leading block in tags is reasoning. From a model that does not write them
// unasked, it is what the prompt asked for, unless the answer has to be JSON.
func (t *Turn) marksReasoning(tags tagPair) bool {
	return tags.quirk == 0 || (t.Request.Quirks | t.ThinkTags).Has(tags.quirk) || len(t.Request.OutputSchema) > 0
}

// textPhase is how far a turn's text has come.
type textPhase uint8

const (
	atStart    textPhase = iota // what has come could still be the start of a tag
	inBlock                     // within a leading think block
	maybeBlock                  // within text that is reasoning if a closing tag follows
	afterBlock                  // in the space before the answer, or before another block
	inAnswer
)

// thinkBlock finds the think blocks at the start of a turn's text, however the text is cut into pieces.
type thinkBlock struct {
	phase textPhase
	tags  tagPair
	held  []byte // text whose meaning is still open
	// opening and inside are the current block as it was written, from the space before its tag.
	opening string
	inside  strings.Builder
	closed  strings.Builder // the earlier blocks with their tags
	count   int             // of those
	parsed  bool            // some reasoning has come, so what follows is not more of it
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
		s = strings.TrimLeftFunc(s, unicode.IsSpace)
		if s != "" {
			b.phase = atStart
			t.findOpening(s)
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
	if b.count == MaxBlocks { // each block deepens the stack
		t.answer(s)
		return
	}
	start := strings.TrimLeftFunc(s, unicode.IsSpace)
	if rest, ok := strings.CutPrefix(start, thinkClose); ok { // the template opened it, and it is empty
		t.closeBlock(rest)
		return
	}
	undecided := strings.HasPrefix(thinkClose, start)
	for _, tags := range thinkTags {
		if !t.marksReasoning(tags) {
			continue
		}
		if rest, ok := strings.CutPrefix(start, tags.open); ok {
			b.phase, b.tags, b.opening = inBlock, tags, s[:len(s)-len(rest)]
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
		t.closeBlock(rest)
	}
}

// closeBlock ends the current block, and goes on with the text after it.
func (t *Turn) closeBlock(rest string) {
	b := &t.think
	b.closed.WriteString(b.current())
	b.inside.Reset()
	b.count++
	b.phase, b.parsed = afterBlock, true
	t.sortText(rest)
}

// current returns the current block with its tags, or "" if it is empty.
func (b *thinkBlock) current() string {
	if b.inside.Len() == 0 {
		return ""
	}
	return b.tags.open + b.inside.String() + b.tags.close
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

// endText passes on what is still held. A block that never closed was no block, and so is the answer,
// although it has been streamed as reasoning. But some models go from their reasoning straight to a call.
func (t *Turn) endText() {
	b := &t.think
	switch held := b.takeHeld(""); {
	case b.phase == inBlock && len(t.calls) > 0:
		t.Reasoning(held)
	case b.phase == inBlock:
		t.answer(b.opening + b.inside.String() + held)
	case held != "":
		t.answer(held)
	}
}

// ThinkBlock returns the turn's leading think blocks with their tags, or "" if it had none.
func (t *Turn) ThinkBlock() string { return t.think.closed.String() + t.think.current() }
