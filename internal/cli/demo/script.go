package demo

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model/scripted"
)

// The script is a few rules, not a model. What it says comes from the tools' real results.

var (
	ticketID  = regexp.MustCompile(`\bT-\d+\b`)
	wantsNote = regexp.MustCompile(`(?i)\bnote\b`)
	noNote    = regexp.MustCompile(`(?i)(\b(not|no|never|without)|n['’]t)\b[^.:]*\bnote\b`)
)

// wordPause lets a person see the answer stream.
const wordPause = 25 * time.Millisecond

func script(_ context.Context, c scripted.Conversation) scripted.Reply {
	input, results := c.Input(), c.Results()
	ticket := cmp.Or(ticketID.FindString(input), "T-100")
	call := func(tool string, arguments map[string]string) scripted.Reply {
		if !slices.Contains(c.ToolNames(), tool) {
			return say(c, "I would need the tool "+tool+" for that.", "")
		}
		return scripted.Call(tool, object(arguments))
	}
	if len(results) == 0 {
		for _, tool := range c.ToolNames() {
			if !strings.Contains(tool, "__") && strings.Contains(input, tool) {
				return scripted.Call(tool, "{}")
			}
		}
		if order, note, _ := strings.Cut(input, ":"); wantsNote.MatchString(input) && !noNote.MatchString(order) {
			return call("support__save_note", map[string]string{
				"ticket_id": ticket,
				"note":      cmp.Or(strings.TrimSpace(note), input),
			})
		}
		return call("support__get_ticket", map[string]string{"ticket_id": ticket})
	}

	last := results[len(results)-1]
	field := func(name string) string { return gjson.Get(last.Text, name).String() }
	switch {
	case last.IsError || strings.HasPrefix(last.Name, "support__") && !gjson.Valid(last.Text):
		return say(c, "That did not work. "+last.Text, "")
	case last.Name == "support__get_ticket":
		return call("support__get_order", map[string]string{"order_id": field("order_id")})
	case last.Name == "support__get_order":
		return say(c,
			fmt.Sprintf("Order %s on ticket %s has %s and will arrive %s.",
				field("order_id"), ticket, field("status"), field("delivery")), last.Text)
	case last.Name == "support__save_note":
		return say(c, fmt.Sprintf("I saved the note %q on ticket %s.", field("note"), field("ticket_id")), last.Text)
	}
	return say(c, "Your tool said: "+last.Text, "")
}

// say answers in words or, when a schema asks for JSON, with the record's fields that it names.
func say(c scripted.Conversation, text, record string) scripted.Reply {
	if schema := string(c.OutputSchema); schema != "" {
		answer := map[string]string{}
		for name := range gjson.Get(schema, "properties").ForEach {
			answer[name.Str] = cmp.Or(gjson.Get(record, gjson.Escape(name.Str)).String(), text)
		}
		return scripted.Say(object(answer))
	}
	reply := scripted.Say(strings.SplitAfterN(text, " ", 40)...)
	reply.After = func(int) { time.Sleep(wordPause) }
	return reply
}

func object(fields map[string]string) string {
	data, _ := json.Marshal(fields) // text always encodes
	return string(data)
}
