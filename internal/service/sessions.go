package service

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// GetSession returns a session.
func (s *Service) GetSession(
	ctx context.Context, principal Principal, request *runnelv1.GetSessionRequest,
) (_ *runnelv1.Session, err error) {
	defer s.translate(ctx, "GetSession", &err)
	if err := principal.authorize(mayRead); err != nil {
		return nil, err
	}
	return s.readSession(ctx, principal, request.GetSessionId())
}

// ListSessions returns a page of the principal's sessions, ordered by ID.
func (s *Service) ListSessions(
	ctx context.Context, principal Principal, request *runnelv1.ListSessionsRequest,
) (_ *runnelv1.ListSessionsResponse, err error) {
	defer s.translate(ctx, "ListSessions", &err)
	if err := principal.authorize(mayRead); err != nil {
		return nil, err
	}
	page, err := newPage(request.GetPageSize(), request.GetPageToken(), "sessions")
	if err != nil {
		return nil, err
	}
	sessions, next, err := s.queue.Sessions(ctx, principal.Tenant, principal.User, page.cursor, page.size)
	if err != nil {
		return nil, err
	}
	return &runnelv1.ListSessionsResponse{Sessions: sessions, NextPageToken: page.token(next)}, nil
}

// ListMessages returns a page of the messages of a session's ended runs, oldest first.
func (s *Service) ListMessages(
	ctx context.Context, principal Principal, request *runnelv1.ListMessagesRequest,
) (_ *runnelv1.ListMessagesResponse, err error) {
	defer s.translate(ctx, "ListMessages", &err)
	if err := principal.authorize(mayRead); err != nil {
		return nil, err
	}
	id := request.GetSessionId()
	page, err := newPage(request.GetPageSize(), request.GetPageToken(), "messages", id)
	if err != nil {
		return nil, err
	}
	if _, err := s.readSession(ctx, principal, id); err != nil {
		return nil, err
	}
	return load(ctx, func(ctx context.Context) (*runnelv1.ListMessagesResponse, error) {
		return s.readMessages(ctx, principal.Tenant, id, *page)
	})
}

// readMessages takes its own copy of the page, since it may be called again.
func (s *Service) readMessages(
	ctx context.Context, tenant, id string, page page,
) (*runnelv1.ListMessagesResponse, error) {
	// The cursor names the page's first message: a run's ID, a space, and an index into that run's exchange.
	firstRun, indexText, _ := strings.Cut(page.cursor, " ")
	firstIndex, _ := strconv.Atoi(indexText) // the first page has no cursor, and starts at 0
	reply := new(runnelv1.ListMessagesResponse)
	for exchange, err := range s.queue.Exchanges(ctx, tenant, id, firstRun) {
		if errors.Is(err, queue.ErrNotFound) && firstRun != "" {
			return nil, invalid("page_token", "points at a run that has been deleted; start again")
		}
		if err != nil {
			return nil, nameMissingSession(err, id)
		}
		for i, stored := range exchange.GetMessages() {
			if exchange.RunID == firstRun && i < firstIndex {
				continue
			}
			message := showMessage(exchange.RunID, stored)
			if len(reply.Messages) == page.size || !page.makeRoom(message) {
				reply.NextPageToken = page.token(exchange.RunID + " " + strconv.Itoa(i))
				return reply, nil
			}
			reply.Messages = append(reply.Messages, message)
		}
	}
	return reply, nil
}

// showMessage turns a stored message into the API's form.
func showMessage(runID string, stored *storev1.Message) *runnelv1.Message {
	message := &runnelv1.Message{RunId: runID, Role: runnelv1.Role_ROLE_USER, Text: stored.GetText()}
	if stored.GetAssistant() {
		message.Role = runnelv1.Role_ROLE_ASSISTANT
	}
	for _, attachment := range stored.GetAttachments() {
		message.AttachmentTypes = append(message.AttachmentTypes, attachment.GetMediaType())
	}
	for _, call := range stored.GetCalls() {
		message.ToolCalls = append(message.ToolCalls, call.GetCall())
	}
	if proto.Size(message) > maxReply {
		for _, call := range message.GetToolCalls() {
			shortenCall(call, listedText, &message.Abridged)
		}
	}
	return message
}

// DeleteSession deletes a session with its runs, all of which must have ended.
func (s *Service) DeleteSession(
	ctx context.Context, principal Principal, request *runnelv1.DeleteSessionRequest,
) (_ *emptypb.Empty, err error) {
	defer s.translate(ctx, "DeleteSession", &err)
	if err := principal.authorize(mayAdmin); err != nil {
		return nil, err
	}
	id := request.GetSessionId()
	if _, err := s.readSession(ctx, principal, id); err != nil {
		return nil, err
	}
	err = s.queue.DeleteSession(ctx, principal.Tenant, id)
	return deletionReply(nameUnended(err, "session_id", "a run of the session"))
}

// readSession returns a session that the principal may see.
func (s *Service) readSession(ctx context.Context, principal Principal, id string) (*runnelv1.Session, error) {
	if err := checkRequired("session_id", id); err != nil {
		return nil, err
	}
	session, err := s.queue.Session(ctx, principal.Tenant, id)
	if err != nil {
		return nil, nameMissingSession(err, id)
	}
	if !principal.sees(session.GetUser()) {
		return nil, nameMissingSession(queue.ErrNotFound, id)
	}
	return session, nil
}
