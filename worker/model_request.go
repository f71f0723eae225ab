package worker

import (
	"fmt"
	"slices"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file fits a request to the model that gets it.

// A conversation is trimmed when it fills this much of a context window, and then down to much less.
// That way the start of the prompt, and so the provider's cache of it, stays the same for many turns.
const (
	trimAtPercent = 85
	trimToPercent = 60
)

// emptyRepliesByChance is how many empty replies are simply tried again. Some models then stay silent
// unless they are told to answer.
const emptyRepliesByChance = 2

// build returns the request for a model, and gives notice of the tools that the model cannot take.
func (r *round) build(c *candidate, provider model.Provider) *model.Request {
	request := r.request.Build(c.ref)
	if request.Tools != nil {
		for _, omission := range model.Omitted(provider, request) {
			if r.models.isNewNotice(omission.Tool) {
				notice := agent.Notice(runnelv1.NoticeKind_NOTICE_KIND_TOOL_OMITTED, omission.Tool, omission.Reason)
				r.run.journal.stage(notice)
			}
		}
	}
	if r.models.textOnly == c.ref {
		dropMedia(request)
	}
	if c.emptyReplies >= emptyRepliesByChance {
		r.request.DemandAnswer(request)
	}
	return request
}

// nearlyFills reports whether a conversation should be trimmed. window is 0 if it is not known.
func nearlyFills(tokens, window int) bool {
	return window > 0 && tokens > window*trimAtPercent/100
}

// trim shortens the conversation for a context window, and reports whether it could.
func (r *round) trim(window int) bool {
	// If the window is not known, or the provider has refused what our estimate says would fit, the
	// conversation's own size is all there is to go by.
	tokens := r.request.Tokens
	target := tokens * trimToPercent / 100
	limit := tokens - 1
	if nearlyFills(tokens, window) {
		target = window * trimToPercent / 100
		limit = window * trimAtPercent / 100
	}
	log := r.run.journal.lock()
	defer log.unlock()
	trimmed := r.request.Shrink(target, limit)
	if trimmed == nil {
		return false
	}
	log.commit(trimmed)
	return true
}

// dropMedia replaces images and documents by their names, and reports whether there were any. It
// spares those of the user's latest message, since an answer without them would be useless.
func dropMedia(request *model.Request) (dropped bool) {
	spared := false
	for i := range slices.Backward(request.Messages) {
		message := &request.Messages[i]
		if message.Role == model.User && !spared {
			spared = true
			continue
		}
		for _, media := range message.Media {
			message.Text += fmt.Sprintf("\n[Not shown, since this model cannot take it: %s %s]", media.Type, media.Name)
			dropped = true
		}
		message.Media = nil
	}
	return dropped
}
