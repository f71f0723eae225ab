package openai

import (
	"context"
	"strings"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/api/segment"
	"github.com/runnel-dev/runnel/internal/service"
)

const (
	maxMetadata = 16
	// maxReferred is how many runs a request's references can name. Each costs a read of its log.
	maxReferred = 500
)

func (x *exchange) readResponseRequest(ctx context.Context) (*request, error) {
	r, body, err := x.readRequest()
	if err != nil {
		return nil, err
	}
	r.instructions = body.get("instructions").text()
	if r.instructions != "" && !r.traits.TakesInstructions {
		body.get("instructions").unsupported(noInstructions)
	}
	r.note.Approves = x.principal.HasScope(service.ScopeApprove)
	r.note.Previous = body.get(previousField).text()
	r.note.Background = body.get("background").boolean()
	store := body.get("store")
	r.note.Stored = !store.isSet() || store.boolean()
	if r.note.Background && !r.note.Stored {
		store.invalid("must be true for a response in the background, which could otherwise not be retrieved")
	}
	r.note.Metadata = body.get("metadata").texts()
	if len(r.note.Metadata) > maxMetadata {
		body.get("metadata").invalid("has more than %d entries", maxMetadata)
	}

	text := body.get("text").object()
	described := text.get("format").object()
	r.readFormat(described.get("type"), described)
	if verbosity := text.get("verbosity"); !verbosity.isNeutral("medium") {
		verbosity.unsupported(setByAgent)
	}
	if effort := body.get("reasoning").object().get("effort"); !effort.isNeutral("") {
		effort.unsupported(setByAgent)
	}
	for included := range body.get("include").list() {
		if included.text() == "message.output_text.logprobs" {
			included.unsupported(notOffered)
		}
	}
	input := inputReader{exchange: x, request: r}
	input.read(ctx, body.get("input"))
	return r, body.err
}

// inputReader adds a request's input to its transcript.
type inputReader struct {
	*exchange
	request *request
	// referred has the items of the runs that have been read for a reference, by ID.
	referred      map[string]entry
	referredBytes int
	readRuns      map[string]bool
	isUnpacking   bool
}

func (in *inputReader) read(ctx context.Context, input field) {
	if input.isText() {
		in.request.transcript.add(entry{kind: userMessage, text: input.text(), path: input.path})
		return
	}
	for element := range input.list() {
		in.readItem(ctx, element.object())
	}
}

func (in *inputReader) readItem(ctx context.Context, item object) {
	t := &in.request.transcript
	kind := item.get("type").text()
	switch {
	case kind == "message", kind == "" && (item.get("role").isSet() || !item.get("id").isSet()):
		t.addMessage(item)
	case kind == "item_reference", kind == "":
		in.readReference(ctx, item.get("id"))
	case kind == "function_call":
		name := aliasOf(item.get("name").requiredText())
		t.add(callEntry(item.get("call_id").requiredText(), name, item.get("arguments").text(), item.path))
	case kind == "function_call_output":
		id := item.get("call_id").requiredText()
		t.add(entry{kind: toolResult, callID: id, text: readText(item.get("output")), path: item.path})
	case kind == "mcp_approval_request":
		name := item.get("server_label").text() + "__" + item.get("name").requiredText()
		t.add(callEntry(item.get("id").requiredText(), name, item.get("arguments").text(), item.path))
	case kind == "mcp_approval_response":
		t.add(readApproval(item))
	case kind == "compaction":
		in.unpack(ctx, item.get("encrypted_content"))
	case kind == "reasoning", kind == "mcp_list_tools": // neither is part of what was said or done
	default:
		item.get("type").unsupported(notOffered)
	}
}

func callEntry(id, name, arguments, path string) entry {
	return entry{kind: toolCall, callID: id, name: name, text: arguments, path: path}
}

func readApproval(item object) entry {
	answer := entry{kind: toolDenial, text: item.get("reason").text(), path: item.path}
	answer.callID = item.get("approval_request_id").requiredText()
	approve := item.get("approve")
	if !approve.isSet() {
		approve.invalid("is required")
	}
	if approve.boolean() {
		answer.kind = toolApproval
	}
	return answer
}

// readReference adds an item of a stored response.
func (in *inputReader) readReference(ctx context.Context, reference field) {
	id := reference.requiredText()
	kind, _, _ := strings.Cut(id, "_")
	at, isOwn := parseID(kind, id)
	if kind == reasoningKind {
		return
	}
	if isOwn && !in.readRuns[at.runID] {
		reference.fail(in.readRun(ctx, at.runID, reference))
	}
	referred, ok := in.referred[id]
	if !ok {
		reference.fail(refuse(service.NotFound, "NOT_FOUND", reference.path, "there is no stored item %.100q", id))
		return
	}
	// Each use counts, since the run stores a copy for each.
	in.referredBytes += len(referred.text)
	if in.referredBytes > httpcall.MaxBody {
		reference.invalid("the request refers to too much text; use %s", previousField)
	}
	referred.path = reference.path
	in.request.transcript.add(referred)
}

// readRun makes the items of a run's responses known, if they are stored and the client may see them.
func (in *inputReader) readRun(ctx context.Context, runID string, reference field) error {
	if in.readRuns == nil {
		in.readRuns = map[string]bool{}
		in.referred = map[string]entry{}
	}
	in.readRuns[runID] = true
	log, err := in.readLog(ctx, runID, in.request.user)
	if hasReason(err, "NOT_FOUND") || err == nil && !log.note.Stored {
		return nil
	}
	for before := (*segment.Segment)(nil); err == nil; {
		r := newResponse(log.soFar(before))
		err = r.read()
		in.addItems(r)
		if r.Waiting == nil {
			break
		}
		before = r.Segment
	}
	if len(in.readRuns) > maxReferred {
		reference.invalid("the request refers to more than %d runs; use %s", maxReferred, previousField)
	}
	return err
}

func (in *inputReader) addItems(r *response) {
	for _, it := range r.items {
		referred := entry{kind: assistantMessage, text: it.text.String()}
		if it.call.ToolCall != nil {
			referred = callEntry(it.call.publicID(), it.call.GetName(), it.call.arguments(), "")
		}
		if !it.isVoid && it.kind != reasoningKind {
			in.referred[it.id] = referred
			in.referredBytes += len(referred.text)
		}
	}
}
