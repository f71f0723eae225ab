package agent

import (
	"fmt"
	"slices"
	"strings"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file fits a conversation into a model's context window. What is stored stays whole.

// leastShown is the least that a cut leaves of a result.
const leastShown = 512

func tokens(messages []*message) (sum int) {
	for _, m := range messages {
		sum += m.tokens()
	}
	return sum
}

func (m *Machine) keptTurns() int {
	if m.trim == nil {
		return len(m.history)
	}
	return min(int(m.trim.GetKeptExchanges()), len(m.history))
}

// droppedSteps is the latest trim's, for as long as the chain stays in the conversation it was made for.
func (m *Machine) droppedSteps() int {
	if n := int(m.trim.GetDroppedSteps()); n < len(m.input.messages) && m.input.messages[n] == m.lastDropped {
		return n
	}
	return 0
}

// sendable returns the chat task's conversation with the session's last kept turns before it, and
// without its own first dropped steps. Its first and last messages always stay.
func (m *Machine) sendable(kept, dropped int) []*message {
	own := m.input.messages
	dropped = min(dropped, len(own)-2)
	if dropped > 0 {
		own = append([]*message{own[0]}, own[1+dropped:]...)
	}
	if !m.input.rooted || kept == 0 {
		return own
	}
	return append(slices.Concat(m.history[len(m.history)-kept:]...), own...)
}

// Shrink returns the entry that trims the conversation to about target tokens, or nil if nothing more can
// go. The oldest turns go first. The latest results are cut only if, without all of those, more than limit
// tokens would be left.
func (a *ModelRequest) Shrink(target, limit int) *Entry { return a.shrink(target, limit, true) }

func (a *ModelRequest) shrink(target, limit int, ownSteps bool) *Entry {
	m := a.m
	if m.task.Handler != Chat {
		return nil
	}
	trim := new(storev1.Trim)
	kept, dropped, size := m.keptTurns(), m.droppedSteps(), a.Tokens
	if ownSteps {
		size -= a.cutResults(trim, target, limit)
	}
	for ; size > target && kept > 0 && m.input.rooted; kept-- {
		size -= tokens(m.history[len(m.history)-kept])
	}
	for ; size > target && ownSteps && dropped < len(m.input.messages)-2; dropped++ {
		size -= m.input.messages[1+dropped].tokens()
	}
	if size == a.Tokens {
		return nil
	}
	trim.KeptExchanges, trim.DroppedSteps = int32(kept), int32(dropped)
	entry := Notice(runnelv1.NoticeKind_NOTICE_KIND_HISTORY_TRIMMED, "", describeTrim(trim, len(m.history)))
	entry.Trim = trim
	return entry
}

// describeTrim names only the parts that are cut. turns is how many earlier ones the session has.
func describeTrim(trim *storev1.Trim, turns int) string {
	var parts []string
	switch kept := int(trim.GetKeptExchanges()); kept {
	case turns:
	case 0:
		parts = append(parts, "none of the earlier turns")
	default:
		parts = append(parts, fmt.Sprintf("only the last %d of %d earlier turns", kept, turns))
	}
	if dropped := trim.GetDroppedSteps(); dropped > 0 {
		parts = append(parts, fmt.Sprintf("all but the first %d of this run's steps", dropped))
	}
	if cut := len(trim.GetShownBytes()); cut > 0 {
		parts = append(parts, fmt.Sprintf("only the start of %d of the latest results", cut))
	}
	return "to fit the context window, the model now gets " + strings.Join(parts, ", and ")
}

// cutResults shortens the longest results of the latest step, if that step is what does not fit. It returns
// the tokens saved.
func (a *ModelRequest) cutResults(trim *storev1.Trim, target, limit int) int {
	calls := slices.Clone(a.m.input.last().calls)
	size := 0
	for _, call := range calls {
		size += call.resultSize()
	}
	results := size / bytesPerToken
	least := a.Tokens - tokens(a.conversation) + tokens(a.m.sendable(0, len(a.m.input.messages)))
	if least <= limit || least-results > limit {
		return 0
	}
	// The results get what the rest leaves of the target. Where that is little, older turns go instead.
	room := min(max(target-(a.Tokens-results), target/2), results*9/10) * bytesPerToken
	slices.SortStableFunc(calls, func(x, y *Call) int { return x.resultSize() - y.resultSize() })
	saved := 0
	for i, call := range calls {
		shown := min(call.resultSize(), max(room/(len(calls)-i), leastShown))
		room -= shown
		if shown < call.resultSize() {
			if trim.ShownBytes == nil {
				trim.ShownBytes = map[string]int32{}
			}
			trim.ShownBytes[call.ID] = int32(shown)
			saved += call.resultSize() - shown
		}
	}
	return (saved + bytesPerToken - 1) / bytesPerToken
}
