package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// maxPayloadsPerPage ends a page of messages whose runs have large payloads, which are read for what they hold.
const maxPayloadsPerPage = 32 << 20

// ListMessages returns a page of what a chat page shows of a session, with its runs that have not ended.
func (s *Service) ListMessages(
	ctx context.Context, principal Principal, request *runnelv1.ListMessagesRequest,
) (_ *runnelv1.ListMessagesResponse, err error) {
	defer s.translate(ctx, "ListMessages", &err)
	if err := principal.authorize(mayRead); err != nil {
		return nil, err
	}
	id := request.GetSessionId()
	direction := queue.Forwards
	if request.GetNewestFirst() {
		direction = queue.Backwards
	}
	page, err := newPage(request.GetPageSize(), request.GetPageToken(), "messages", direction, id)
	if err != nil {
		return nil, err
	}
	if _, err := s.readSession(ctx, principal, id); err != nil {
		return nil, err
	}
	return load(ctx, func(ctx context.Context) (*runnelv1.ListMessagesResponse, error) {
		return s.readMessages(ctx, principal, id, direction, *page)
	})
}

// readMessages takes its own copy of the page, since it may be called again.
func (s *Service) readMessages(
	ctx context.Context, principal Principal, id string, direction queue.Direction, page page,
) (*runnelv1.ListMessagesResponse, error) {
	// The cursor names the last message of the page before: a run's ID, a space, and a position in that run.
	// It does not name the next one, because a run in progress may yet add a message in front of that.
	lastRun, positionText, _ := strings.Cut(page.cursor, " ")
	lastPosition, _ := strconv.ParseInt(positionText, 10, 64) // the first page has no cursor
	cursor := page.cursor
	payloads := 0
	reply := new(runnelv1.ListMessagesResponse)
	for log, err := range s.queue.SessionLogs(ctx, principal.Tenant, id, lastRun, direction) {
		if errors.Is(err, queue.ErrNotInSession) {
			return nil, invalid("page_token", "points at a run that has been deleted; start again")
		}
		if err != nil {
			return nil, nameMissingSession(err, id)
		}
		// Since the session was read, it may have been deleted, and another user may have taken its ID.
		if !principal.sees(log.Entries[0].GetOrigin().GetRequest().GetUser()) {
			return nil, nameMissingSession(queue.ErrNotFound, id)
		}
		messages, err := agent.ChatMessages(log.Entries, log.Signals, log.State)
		if err != nil {
			return nil, err
		}
		if direction == queue.Backwards {
			slices.Reverse(messages)
		}
		for _, message := range messages {
			if message.GetRunId() == lastRun && (message.Position-lastPosition)*int64(direction) <= 0 {
				continue
			}
			applyOuterDeadlines(message.GetToolCalls(), summaryOf(log))
			abridgeMessage(message.Message)
			if len(reply.Messages) == page.size || payloads > maxPayloadsPerPage || !page.makeRoom(message.Message) {
				reply.NextPageToken = page.token(cursor)
				return reply, nil
			}
			reply.Messages = append(reply.Messages, message.Message)
			cursor = fmt.Sprint(message.GetRunId(), " ", message.Position)
		}
		payloads += len(log.Entries[0].GetPayload())
	}
	return reply, nil
}

// abridgeMessage makes a message fit a reply, and a request's history. It cuts arguments last, because they are then
// no longer JSON, and never those of a call that someone may still have to approve.
func abridgeMessage(message *runnelv1.Message) {
	shorten(&message.Text, agent.MaxText, &message.Abridged)
	for limit := 256 << 10; limit >= listedText && proto.Size(message) > maxReply; limit /= 2 {
		for _, call := range message.GetToolCalls() {
			if result := call.GetResult(); len(result.GetText()) > limit {
				shorten(&result.Text, limit, &message.Abridged)
				result.Truncated = true
			}
			shorten(&call.InputRequestJson, limit, &message.Abridged)
		}
	}
	if proto.Size(message) <= maxReply {
		return
	}
	for _, call := range message.GetToolCalls() {
		if call.GetResult() != nil {
			shortenCall(call, listedText, &message.Abridged)
		}
	}
}
