package wire

import (
	"crypto/rand"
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

	text  strings.Builder
	calls []model.Call
}

// Text adds to the answer.
func (t *Turn) Text(s string) {
	if s != "" {
		t.text.WriteString(s)
		t.emit(model.Delta{Text: s})
	}
}

// Reasoning passes on a piece of the model's reasoning.
func (t *Turn) Reasoning(s string) {
	if s != "" {
		t.emit(model.Delta{Text: s, Reasoning: true})
	}
}

func (t *Turn) emit(d model.Delta) {
	if t.Emit != nil {
		t.Emit(d)
	}
}

// Call adds a whole call, named as the model named it.
func (t *Turn) Call(id, alias, arguments string) {
	if id == "" {
		id = "call_" + rand.Text()
	}
	if blank(arguments) || arguments == "null" {
		arguments = "{}"
	}
	t.calls = append(t.calls, model.Call{ID: id, Name: t.Request.RealName(alias), Arguments: arguments})
}

func (t *Turn) response() *model.Response {
	return &model.Response{Text: t.text.String(), Calls: t.calls, Native: t.Native, Usage: t.Usage}
}

func blank(s string) bool { return strings.TrimSpace(s) == "" }
