package openai

import "github.com/runnel-dev/runnel/internal/base/rawjson"

// This file writes the events of a response's stream.

// beginEvent numbers an event, and returns a builder for its members, or nil if it is not to be sent.
func (r *response) beginEvent(kind string, size int) *rawjson.Builder {
	sequence := r.sequence
	r.sequence++
	if r.stream == nil || sequence <= r.startingAfter {
		return nil
	}
	b := rawjson.NewBuilder(size + 256).Raw("event: ").Raw(kind)
	return b.Raw("\ndata: {\"type\":\"").Raw(kind).Raw(`","sequence_number":`).Int(sequence)
}

func (r *response) send(b *rawjson.Builder) { r.stream.send(b.Raw("}\n\n").Bytes()) }

func (r *response) sendStatus(kind string) {
	if b := r.beginEvent(kind, 1<<10); b != nil {
		r.send(r.write(b.Raw(`,"response":`)))
	}
}

func (r *response) sendItem(kind string, it *item, withContent bool) {
	if b := r.beginEvent(kind, it.text.Len()); b != nil {
		r.send(r.writeItem(b.Raw(`,"output_index":`).Int(it.index).Raw(`,"item":`), it, withContent))
	}
}

// itemEvents says how the content of one kind of item is streamed.
type itemEvents struct {
	partAdded, delta, done, partDone string // the kinds of event; a call has no part
	partIndex                        string // the member that names the one part
	doneMember                       string
	extra                            string // members that the events about text must have
}

var eventsOf = map[string]*itemEvents{
	messageKind: {
		partAdded: "response.content_part.added", partDone: "response.content_part.done",
		delta: "response.output_text.delta", done: "response.output_text.done",
		partIndex: `,"content_index":0`, doneMember: `,"text":`, extra: `,"logprobs":[]`,
	},
	// The specification and the SDKs agree on the names of a summary's events, and not on those of reasoning itself.
	reasoningKind: {
		partAdded: "response.reasoning_summary_part.added", partDone: "response.reasoning_summary_part.done",
		delta: "response.reasoning_summary_text.delta", done: "response.reasoning_summary_text.done",
		partIndex: `,"summary_index":0`, doneMember: `,"text":`,
	},
	functionKind: {
		delta: "response.function_call_arguments.delta", done: "response.function_call_arguments.done",
		doneMember: `,"arguments":`,
	},
	approvalKind: {},
}

// beginContentEvent also returns nil for a kind of event that the item does not have.
func (r *response) beginContentEvent(kind string, it *item, size int) *rawjson.Builder {
	if kind == "" {
		return nil
	}
	b := r.beginEvent(kind, size)
	if b != nil {
		b.Raw(`,"item_id":"`).Raw(it.id).Raw(`","output_index":`).Int(it.index).Raw(eventsOf[it.kind].partIndex)
	}
	return b
}

func (r *response) sendPart(kind string, it *item) {
	if b := r.beginContentEvent(kind, it, it.text.Len()); b != nil {
		r.send(writePart(b.Raw(`,"part":`), it))
	}
}

func (r *response) sendAdded(it *item) {
	r.sendItem("response.output_item.added", it, false)
	r.sendPart(eventsOf[it.kind].partAdded, it)
}

func (r *response) sendDelta(it *item, text string) {
	events := eventsOf[it.kind]
	if b := r.beginContentEvent(events.delta, it, len(text)); b != nil {
		r.send(b.Raw(`,"delta":`).String(text).Raw(events.extra))
	}
}

// sendDone ends an item. A void one ends empty, which takes its text back from a client that keeps the final values.
func (r *response) sendDone(it *item) {
	if it.isVoid {
		it.text.Reset()
	}
	events := eventsOf[it.kind]
	if b := r.beginContentEvent(events.done, it, it.text.Len()); b != nil {
		text := it.text.String()
		if it.kind == functionKind {
			text = it.call.arguments()
			b.Raw(`,"name":`).String(r.note.clientName(it.call.GetName()))
		}
		r.send(b.Raw(events.doneMember).String(text).Raw(events.extra))
	}
	r.sendPart(events.partDone, it)
	r.sendItem("response.output_item.done", it, true)
}
