package wire

import (
	"strings"

	"github.com/runnel-dev/runnel/internal/model"
)

// MaxBlocks bounds the calls and other blocks of one turn.
const MaxBlocks = 1024

// TooManyBlocks is the error for a turn past [MaxBlocks].
func TooManyBlocks() error {
	return Fail(model.Rejected, "the turn has more than %d calls or blocks", MaxBlocks)
}

// Turn gathers a response as its events arrive.
type Turn struct {
	Request *model.Request
	Emit    func(model.Delta) // may be nil
	Usage   model.Usage
	Native  []byte
	// ThinkTags adds to the request's quirks when the stream shows which tags the model puts around its reasoning.
	ThinkTags model.Quirks

	text     strings.Builder
	think    thinkBlock
	calls    []StreamedCall
	begun    bool // some event has arrived
	streamed bool // some text or reasoning has been emitted
}

// Text adds to the answer. A think block at its start is passed on as reasoning instead.
func (t *Turn) Text(s string) {
	if s != "" {
		t.routeText(s)
	}
}

// answer emits text that is known to be part of the answer.
func (t *Turn) answer(s string) {
	t.think.phase = inAnswer
	t.text.WriteString(s)
	t.emit(model.Delta{Text: s})
}

// Reasoning passes on a piece of the model's reasoning.
func (t *Turn) Reasoning(s string) {
	if s != "" {
		t.think.reasoned = true
		t.emit(model.Delta{Text: s, Reasoning: true})
	}
}

func (t *Turn) emit(d model.Delta) {
	t.streamed = true
	if t.Emit != nil {
		t.Emit(d)
	}
}

func (t *Turn) response() *model.Response {
	t.endText()
	return &model.Response{Text: t.text.String(), Calls: t.finishedCalls(), Native: t.Native, Usage: t.Usage}
}

func blank(s string) bool { return strings.TrimSpace(s) == "" }
