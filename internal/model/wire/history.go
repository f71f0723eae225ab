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

// Providers reject empty content and a conversation that does not start and end with the user.
const (
	emptyInput  = "(empty message)"
	emptyResult = "(no output)"
	carryOn     = "Continue."
	resultMedia = "The attachments of the tool results above:"
	resultsSeen = "I have the results."
	errorPrefix = "Error: "
	maxCallID   = 40
)

// Rules say what a protocol accepts in a conversation.
type Rules struct {
	Takes       func(model.Media) bool
	ResultTakes func(model.Media) bool // which of those a tool result may hold; the rest follow in a user message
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
// What it makes of the messages before an assistant turn never depends on those after, because
// prompt caches and signatures need a stable prefix.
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

type history struct {
	Rules
	out  []model.Message
	ids  map[string]bool
	open []model.Call // calls yet to be answered

	// Consecutive user messages become one, as many chat templates insist that roles alternate.
	texts   []string
	media   []model.Media
	hasUser bool
}

func (h *history) user(m model.Message) {
	text, media := h.sortMedia(m)
	if !blank(text) {
		h.texts = append(h.texts, text)
	}
	h.media, h.hasUser = append(h.media, media...), true
}

// endUserSide closes what stands between two assistant turns, which is never nothing.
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
		h.texts, h.media, h.hasUser = h.texts[:0], nil, false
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
	h.out, h.open = append(h.out, m), m.Calls
}

func (h *history) result(m model.Message) {
	if len(h.open) > 0 {
		m.CallID, m.Name, h.open = h.open[0].ID, h.open[0].Name, h.open[1:]
	}
	var media []model.Media
	m.Text, media = h.sortMedia(m)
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
		h.media, h.hasUser = append(h.media, one), true
	}
	if blank(m.Text) {
		m.Text = emptyResult
	}
	if m.IsError && !h.ErrorFlag {
		m.Text = errorPrefix + m.Text
	}
	h.out = append(h.out, m)
}

// sortMedia returns the media that the provider takes, and the text with the others added or named.
func (h *history) sortMedia(m model.Message) (text string, taken []model.Media) {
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

// callID keeps an ID that is acceptable and new. Others, which come from other providers, are
// replaced by nine letters and digits, the form that the strictest server asks for.
func (h *history) callID(id string) string {
	if h.ids == nil {
		h.ids = map[string]bool{}
	}
	ok := id != "" && len(id) <= maxCallID && (h.AnyCallID || !strings.ContainsFunc(id, notInCallID))
	if h.ShortCallIDs {
		ok = len(id) == 9 && !strings.ContainsFunc(id, notInCallID) && !strings.ContainsAny(id, "_-")
	}
	for n := len(h.ids); !ok || h.ids[id]; n++ {
		id, ok = fmt.Sprintf("c%08d", n), true
	}
	h.ids[id] = true
	return id
}

func notInCallID(c rune) bool {
	return c != '_' && c != '-' && (c < '0' || c > '9') && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z')
}

// objectArguments wraps arguments that are not a JSON object in one. Even where the protocol
// carries them as a string, servers parse them for the chat template.
func objectArguments(arguments string) string {
	if blank(arguments) {
		return "{}"
	}
	if strings.TrimSpace(arguments)[0] == '{' && json.Valid([]byte(arguments)) && rawjson.WellEncoded(arguments) {
		return arguments
	}
	return string(new(rawjson.Builder).Raw(`{"invalid_arguments":`).String(arguments).Raw("}").Bytes())
}

// IsImage reports whether m is in one of the formats that OpenAI and Anthropic take.
func IsImage(m model.Media) bool {
	return m.Type == "image/png" || m.Type == "image/jpeg" || m.Type == "image/gif" || m.Type == "image/webp"
}

// IsPDF reports whether m is a PDF.
func IsPDF(m model.Media) bool { return m.Type == "application/pdf" }
