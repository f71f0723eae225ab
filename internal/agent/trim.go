package agent

import (
	"fmt"
	"slices"
	"strings"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// minShownBytes is the least that trimming leaves of a tool's result.
const minShownBytes = 512

// A contextWindow chooses the messages that are sent to the model. Trimming only leaves things out of requests: the
// log and the session keep everything.
type contextWindow struct {
	history [][]*message // the session's earlier exchanges, oldest first
	// keptExchanges is how many of the latest exchanges are still sent.
	keptExchanges int
	// droppedSteps is how many messages are left out after the first message of the run's conversation.
	droppedSteps int
	// lastDropped is the message at index droppedSteps. It identifies the conversation that was trimmed, since a
	// flow may move on to another.
	lastDropped *message
}

func newContextWindow(history []*storev1.Exchange) contextWindow {
	w := contextWindow{keptExchanges: len(history)}
	for _, exchange := range history {
		w.history = append(w.history, loadExchange(exchange))
	}
	return w
}

// apply folds in a trim that was made for a conversation.
func (w *contextWindow) apply(trim *storev1.Trim, c conversation) {
	w.keptExchanges = min(int(trim.GetKeptExchanges()), len(w.history))
	w.droppedSteps = int(trim.GetDroppedSteps())
	if w.droppedSteps < len(c.messages) {
		w.lastDropped = c.messages[w.droppedSteps]
	}
}

// droppedFrom returns how many messages of a conversation are left out.
func (w *contextWindow) droppedFrom(c conversation) int {
	if w.droppedSteps < len(c.messages) && c.messages[w.droppedSteps] == w.lastDropped {
		return w.droppedSteps
	}
	return 0
}

// messages returns what is sent of the session's history and of a conversation.
func (w *contextWindow) messages(c conversation) []*message {
	own := dropMessages(c.messages, w.droppedFrom(c))
	if !c.inSession || w.keptExchanges == 0 {
		return own
	}
	kept := slices.Concat(w.history[len(w.history)-w.keptExchanges:]...)
	return append(kept, own...)
}

// dropMessages leaves out up to n messages after the first. The first and the last always stay.
func dropMessages(messages []*message, n int) []*message {
	n = min(n, len(messages)-2)
	if n <= 0 {
		return messages
	}
	return slices.Concat(messages[:1], messages[1+n:])
}

// Shrink returns the entry that trims later requests to about target tokens, or nil if nothing more can be left out.
// The session's oldest exchanges go first, and then the run's own oldest turns. The results of the latest turn are
// shortened only if the request would exceed limit tokens even without all of those.
func (r *ModelRequest) Shrink(target, limit int) *Entry { return r.shrink(target, limit, true) }

// shrink is [ModelRequest.Shrink]. Unless ownTurns is true, it leaves out only the session's history.
func (r *ModelRequest) shrink(target, limit int, ownTurns bool) *Entry {
	window := &r.machine.window
	own := r.machine.work.conversation
	trim := new(storev1.Trim)
	size := r.Tokens
	if ownTurns {
		size -= r.shortenResults(trim, own.messages, target, limit)
	}
	kept := window.keptExchanges
	for own.inSession && size > target && kept > 0 {
		size -= countTokens(window.history[len(window.history)-kept])
		kept--
	}
	dropped := window.droppedFrom(own)
	for ownTurns && size > target && dropped < len(own.messages)-2 {
		dropped++
		size -= own.messages[dropped].tokens()
	}
	if size == r.Tokens {
		return nil
	}
	trim.KeptExchanges = int32(kept)
	trim.DroppedSteps = int32(dropped)
	entry := Notice(runnelv1.NoticeKind_NOTICE_KIND_HISTORY_TRIMMED, "", describeTrim(trim, len(window.history)))
	entry.Trim = trim
	return entry
}

// shortenResults adds to a trim how much is sent of each result in the last of the run's own messages. It does so
// only if those results are what does not fit, and returns the tokens saved.
func (r *ModelRequest) shortenResults(trim *storev1.Trim, own []*message, target, limit int) int {
	calls := slices.Clone(own[len(own)-1].calls)
	resultBytes := 0
	for _, call := range calls {
		resultBytes += call.outcome.size()
	}
	resultTokens := resultBytes / bytesPerToken
	// This is the size of the request with every message left out that can be.
	smallest := r.Tokens - countTokens(r.messages) + countTokens(dropMessages(own, len(own)))
	if smallest <= limit || smallest-resultTokens > limit {
		return 0 // shortening the results is not needed, or would not be enough
	}

	// The results get the part of the target that the rest of the request leaves free, but at least half of it,
	// since older messages can be left out to make room. They lose at least a tenth, so that every trim helps.
	free := target - (r.Tokens - resultTokens)
	room := min(max(free, target/2), resultTokens*9/10) * bytesPerToken

	// Each result gets an equal share of the room. Short ones go first, and leave what they do not need to the rest.
	slices.SortStableFunc(calls, func(a, b *Call) int { return a.outcome.size() - b.outcome.size() })
	savedBytes := 0
	for i, call := range calls {
		size := call.outcome.size()
		share := max(room/(len(calls)-i), minShownBytes)
		room -= min(size, share)
		if size <= share {
			continue
		}
		if trim.ShownBytes == nil {
			trim.ShownBytes = map[string]int32{}
		}
		trim.ShownBytes[call.ID] = int32(share)
		savedBytes += size - share
	}
	return (savedBytes + bytesPerToken - 1) / bytesPerToken
}

// describeTrim says what a trim leaves out. exchanges is how many earlier ones the session has.
func describeTrim(trim *storev1.Trim, exchanges int) string {
	var parts []string
	switch kept := int(trim.GetKeptExchanges()); kept {
	case exchanges:
	case 0:
		parts = append(parts, "none of the earlier exchanges")
	default:
		parts = append(parts, fmt.Sprintf("only the last %d of %d earlier exchanges", kept, exchanges))
	}
	if dropped := trim.GetDroppedSteps(); dropped > 0 {
		parts = append(parts, fmt.Sprintf("all but the first %d of this run's steps", dropped))
	}
	if shortened := len(trim.GetShownBytes()); shortened > 0 {
		parts = append(parts, fmt.Sprintf("only the start of %d of the latest results", shortened))
	}
	return "to fit the context window, the model now gets " + strings.Join(parts, ", and ")
}
