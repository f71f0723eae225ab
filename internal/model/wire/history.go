package wire

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
)

// Repair fills gaps with these texts, because providers reject empty content and a conversation that does not
// start and end on the user's side.
const (
	emptyInput  = "(empty message)"
	emptyResult = "(no output)"
	carryOn     = "Continue."
	resultMedia = "The attachments of the tool results above:"
	resultsSeen = "I have the results."
	errorPrefix = "Error: "
)

// maxCallID is the longest ID of a call that every provider accepts.
const maxCallID = 40

// Rules say what a protocol accepts in a conversation.
type Rules struct {
	Takes       func(model.Media) bool // the media that the protocol can carry
	ResultTakes func(model.Media) bool // the media that a tool result may hold; others follow in a user message
	ErrorFlag   bool                   // a tool result can be marked as an error; if not, its text says so
	AnyCallID   bool                   // a call's ID may hold any character

	ShortCallIDs    bool // see [model.ShortCallIDs]
	NoUserAfterTool bool // see [model.NoUserAfterTool]
}

// With returns the rules with a model's own added.
func (r Rules) With(quirks model.Quirks) Rules {
	r.ShortCallIDs = r.ShortCallIDs || quirks.Has(model.ShortCallIDs)
	r.NoUserAfterTool = r.NoUserAfterTool || quirks.Has(model.NoUserAfterTool)
	return r
}

// Repair returns messages in a form that the provider accepts, with tools named by their aliases.
// A later turn never changes how the earlier messages are repaired, because prompt caches and signatures
// need the start of the conversation to stay the same.
func (r Rules) Repair(messages []model.Message) []model.Message {
	h := history{Rules: r, out: make([]model.Message, 0, len(messages)+1)}
	for _, m := range messages {
		switch m.Role {
		case model.User:
			h.user(m)
		case model.Assistant:
			h.assistant(m)
		case model.ToolResult:
			h.result(m)
		}
	}
	h.endUserSide()
	return h.out
}

// history is the state of one call of [Rules.Repair].
type history struct {
	Rules
	out        []model.Message
	ids        map[string]bool // the call IDs that are in use
	unanswered []model.Call    // the latest turn's calls whose results have not come yet

	// These gather the next user message. Consecutive user messages become one, because many chat
	// templates insist that roles alternate.
	texts   []string
	media   []model.Media
	hasUser bool
}

func (h *history) user(m model.Message) {
	text, media := h.splitMedia(m)
	if !blank(text) {
		h.texts = append(h.texts, text)
	}
	h.media = append(h.media, media...)
	h.hasUser = true
}

// endUserSide writes the user message that has been gathered. If there is none and no tool result comes before
// the next turn either, it makes one up, because a turn must answer something.
func (h *history) endUserSide() {
	switch n := len(h.out); {
	case h.hasUser:
		text := strings.Join(h.texts, "\n\n")
		if text == "" && len(h.media) == 0 {
			text = emptyInput
		}
		if h.NoUserAfterTool && n > 0 && h.out[n-1].Role == model.ToolResult {
			h.out = append(h.out, model.Message{Role: model.Assistant, Text: resultsSeen})
		}
		h.out = append(h.out, model.Message{Role: model.User, Text: text, Media: h.media})
		h.texts = h.texts[:0]
		h.media = nil
		h.hasUser = false
	case n == 0 || h.out[n-1].Role == model.Assistant:
		h.out = append(h.out, model.Message{Role: model.User, Text: carryOn})
	}
}

func (h *history) assistant(m model.Message) {
	if blank(m.Text) {
		m.Text = ""
		if len(m.Calls) == 0 {
			return
		}
	}
	h.endUserSide()
	m.Calls = slices.Clone(m.Calls)
	for i, c := range m.Calls {
		m.Calls[i] = model.Call{ID: h.callID(c.ID), Name: model.Alias(c.Name), Arguments: objectArguments(c.Arguments)}
	}
	h.out = append(h.out, m)
	h.unanswered = m.Calls
}

func (h *history) result(m model.Message) {
	if len(h.unanswered) > 0 {
		// Results are in the order of their calls, whose IDs and names may have been repaired.
		m.CallID = h.unanswered[0].ID
		m.Name = h.unanswered[0].Name
		h.unanswered = h.unanswered[1:]
	}
	var media []model.Media
	m.Text, media = h.splitMedia(m)
	m.Media = nil
	if len(media) > 0 && blank(m.Text) {
		m.Text = "(see the attachments)"
	}
	for _, one := range media {
		if h.ResultTakes(one) {
			m.Media = append(m.Media, one)
			continue
		}
		if !h.hasUser {
			h.texts = append(h.texts, resultMedia)
		}
		h.media = append(h.media, one)
		h.hasUser = true
	}
	if blank(m.Text) {
		m.Text = emptyResult
	}
	if m.IsError && !h.ErrorFlag {
		m.Text = errorPrefix + m.Text
	}
	h.out = append(h.out, m)
}

// splitMedia returns the media of m that the provider takes, and the text of m. Any other media are added to
// the text: in full if they are text themselves, and otherwise as a note that names them.
func (h *history) splitMedia(m model.Message) (text string, taken []model.Media) {
	if len(m.Media) == 0 {
		return m.Text, nil
	}
	var texts []string
	if m.Text != "" {
		texts = append(texts, m.Text)
	}
	for _, media := range m.Media {
		kind, _, _ := strings.Cut(media.Type, ";")
		media.Type = strings.ToLower(strings.TrimSpace(kind))
		label := strings.TrimSpace(media.Name + " (" + media.Type + ")")
		switch {
		case len(media.Data) > 0 && h.Takes(media):
			taken = append(taken, media)
		case (strings.HasPrefix(media.Type, "text/") || media.Type == "application/json") && utf8.Valid(media.Data):
			texts = append(texts, fmt.Sprintf("[Attachment %s]\n%s", label, media.Data))
		default:
			texts = append(texts,
				fmt.Sprintf("[Attachment %s of %d bytes, which this model cannot be shown]", label, len(media.Data)))
		}
	}
	return strings.Join(texts, "\n\n"), taken
}

// callID returns id if the provider accepts it and no earlier call has it. Otherwise, as for some IDs of other
// providers, it makes one of nine letters and digits, which is the form that the strictest server asks for.
func (h *history) callID(id string) string {
	if h.ids == nil {
		h.ids = map[string]bool{}
	}
	ok := id != "" && len(id) <= maxCallID && (h.AnyCallID || !strings.ContainsFunc(id, notInCallID))
	if h.ShortCallIDs {
		ok = len(id) == 9 && !strings.ContainsFunc(id, notInCallID) && !strings.ContainsAny(id, "_-")
	}
	for n := len(h.ids); !ok || h.ids[id]; n++ {
		id = fmt.Sprintf("c%08d", n)
		ok = true
	}
	h.ids[id] = true
	return id
}

func notInCallID(c rune) bool {
	return c != '_' && c != '-' && (c < '0' || c > '9') && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z')
}

// objectArguments returns arguments as a JSON object, wrapping them in one if they are anything else. Even where
// the protocol carries them as a string, servers parse them for the chat template and reject what is no object.
func objectArguments(arguments string) string {
	if blank(arguments) {
		return "{}"
	}
	if strings.TrimSpace(arguments)[0] == '{' && json.Valid([]byte(arguments)) && rawjson.WellEncoded(arguments) {
		return arguments
	}
	return string(new(rawjson.Builder).Raw(`{"invalid_arguments":`).String(arguments).Raw("}").Bytes())
}
