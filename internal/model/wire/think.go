package wire

import (
	"strings"
	"unicode"

	"github.com/runnel-dev/runnel/internal/model"
)

// tagPair is the tags around a think block: reasoning that a model writes into the text of its answer.
type tagPair struct {
	open, close string
	quirk       model.Quirks // marks the models that write these tags unasked; 0 if any model may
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

// marksReasoning reports whether a leading block in these tags is reasoning. If the model does not write them
// unasked, the prompt must have asked for them, and the block is part of the answer. But an answer that has to be
// JSON cannot start with a tag, so there it is always reasoning.
func (t *Turn) marksReasoning(tags tagPair) bool {
	return tags.quirk == 0 || (t.Request.Quirks | t.ThinkTags).Has(tags.quirk) || len(t.Request.OutputSchema) > 0
}

// onlyMarksReasoning reports whether tags cannot be ones that a prompt asked for: they are <think>, a model's
// special tokens, or tags that the stream itself has marked as reasoning.
func (t *Turn) onlyMarksReasoning(tags tagPair) bool {
	return tags.quirk == 0 || (model.ThinkTokens | t.ThinkTags).Has(tags.quirk)
}

// textPhase says where in a turn's text the next piece falls.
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
	phase   textPhase
	tags    tagPair
	pending []byte // text that is not emitted yet, because what follows decides whether it is reasoning
	// opening is the current block's opening tag with any space before it, and inside is the text after that.
	opening  string
	inside   strings.Builder
	closed   strings.Builder // the earlier blocks with their tags
	count    int             // the number of earlier blocks
	reasoned bool            // some reasoning has come already, so text without an opening tag is the answer
}

// routeText emits a piece of text as reasoning or as answer, or keeps it pending until that is clear.
func (t *Turn) routeText(s string) {
	switch b := &t.think; b.phase {
	case atStart:
		t.findOpening(s)
	case inBlock:
		t.findClosing(s)
	case maybeBlock:
		searched := max(0, len(b.pending)-len(thinkClose))
		b.pending = append(b.pending, s...)
		if latest := string(b.pending[searched:]); strings.Contains(latest, thinkTags[0].open) {
			t.answer(b.takePending("")) // a block that opens after some text is part of the answer
		} else if strings.Contains(latest, thinkClose) {
			b.phase = inBlock
			b.tags = thinkTags[0]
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

// takePending returns the pending text with s after it, and leaves nothing pending.
func (b *thinkBlock) takePending(s string) string {
	if len(b.pending) > 0 {
		s = string(b.pending) + s
		b.pending = b.pending[:0]
	}
	return s
}

// findOpening takes text at the start of the turn, and finds out whether a think block opens there.
func (t *Turn) findOpening(s string) {
	b := &t.think
	if blank(s) && blank(string(b.pending[max(0, len(b.pending)-1):])) {
		// White space decides nothing. Returning early keeps a long run of it from being copied for each piece.
		b.pending = append(b.pending, s...)
		return
	}
	s = b.takePending(s)
	if b.count == MaxBlocks { // this bounds the recursion, which goes deeper with each block
		t.answer(s)
		return
	}
	start := strings.TrimLeftFunc(s, unicode.IsSpace)
	if rest, ok := strings.CutPrefix(start, thinkClose); ok {
		// The chat template opened a block, and the model closes it at once.
		t.closeBlock(rest)
		return
	}
	undecided := strings.HasPrefix(thinkClose, start)
	for _, tags := range thinkTags {
		if !t.marksReasoning(tags) {
			continue
		}
		if rest, ok := strings.CutPrefix(start, tags.open); ok {
			b.phase = inBlock
			b.tags = tags
			b.opening = s[:len(s)-len(rest)]
			t.findClosing(rest)
			return
		}
		undecided = undecided || strings.HasPrefix(tags.open, start)
	}
	switch {
	case undecided:
		b.pending = append(b.pending, s...)
	case t.mayLackOpening(start):
		b.phase = maybeBlock
		t.routeText(s)
	default:
		t.answer(s)
	}
}

// mayLackOpening reports whether text may be reasoning whose opening tag was part of the prompt.
// Such text cannot be streamed until a closing tag or its end has come. So this is assumed only for models with
// the quirk OpensThinking, and for prose where the answer has to be JSON.
func (t *Turn) mayLackOpening(start string) bool {
	if t.think.reasoned {
		return false
	}
	if len(t.Request.OutputSchema) > 0 {
		return !strings.ContainsAny(start[:1], "{[\"`")
	}
	return t.Request.Quirks.Has(model.OpensThinking)
}

// findClosing takes text within a think block, and emits it as reasoning up to the closing tag.
func (t *Turn) findClosing(s string) {
	b := &t.think
	s = b.takePending(s)
	thought, rest, closed := strings.Cut(s, b.tags.close)
	if !closed {
		// The end of s may be the first part of the closing tag.
		sure := len(s) - partialSuffix(s, b.tags.close)
		thought = s[:sure]
		b.pending = append(b.pending, s[sure:]...)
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
	b.phase = afterBlock
	b.reasoned = true
	t.routeText(rest)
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

// endText emits what is still pending at the end of the turn. A block that never closed stays reasoning if its
// tags can mean nothing else, which leaves the turn without an answer. It also does in a turn with calls, because
// some models go from their reasoning straight to a call. Any other such block becomes the answer, although it
// has been streamed as reasoning, because the prompt may have asked for its tag.
func (t *Turn) endText() {
	b := &t.think
	pending := b.takePending("")
	switch {
	case b.phase == inBlock && (len(t.calls) > 0 || t.onlyMarksReasoning(b.tags)):
		t.Reasoning(pending)
	case b.phase == inBlock:
		t.answer(b.opening + b.inside.String() + pending)
	case pending != "":
		t.answer(pending)
	}
}

// ThinkBlock returns the turn's leading think blocks with their tags, or "" if it had none.
func (t *Turn) ThinkBlock() string { return t.think.closed.String() + t.think.current() }
