package api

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

type sessionService struct {
	runnelv1.UnsafeSessionServiceServer
	*Server
}

func (s *sessionService) find(ctx context.Context, id string) (*runnelv1.Session, error) {
	if err := require("session_id", id); err != nil {
		return nil, err
	}
	who := caller(ctx)
	session, err := s.queue.Session(ctx, who.Tenant, id)
	if err == nil && !who.sees(session.GetUser()) {
		session, err = nil, queue.ErrNotFound
	}
	return session, missing(err, "session_id", "session", id)
}

func (s *sessionService) GetSession(
	ctx context.Context, request *runnelv1.GetSessionRequest,
) (*runnelv1.Session, error) {
	return s.find(ctx, request.GetSessionId())
}

func (s *sessionService) ListSessions(
	ctx context.Context, request *runnelv1.ListSessionsRequest,
) (*runnelv1.ListSessionsResponse, error) {
	page, err := newPage(request.GetPageSize(), request.GetPageToken(), "sessions")
	if err != nil {
		return nil, err
	}
	who := caller(ctx)
	sessions, next, err := s.queue.Sessions(ctx, who.Tenant, who.User, page.cursor, page.size)
	if err != nil {
		return nil, err
	}
	return &runnelv1.ListSessionsResponse{Sessions: sessions, NextPageToken: page.token(next)}, nil
}

func (s *sessionService) ListMessages(
	ctx context.Context, request *runnelv1.ListMessagesRequest,
) (*runnelv1.ListMessagesResponse, error) {
	id := request.GetSessionId()
	page, err := newPage(request.GetPageSize(), request.GetPageToken(), "messages", id)
	if err != nil {
		return nil, err
	}
	if _, err := s.find(ctx, id); err != nil {
		return nil, err
	}
	// The cursor is a run and the index of one of its messages.
	from, index, _ := strings.Cut(page.cursor, " ")
	skip, _ := strconv.Atoi(index)
	reply := new(runnelv1.ListMessagesResponse)
	for turn, err := range s.queue.Exchanges(ctx, caller(ctx).Tenant, id, from) {
		if errors.Is(err, queue.ErrNotFound) && from != "" {
			return nil, invalid("page_token", "points at a run that has been deleted; start again")
		} else if err != nil {
			return nil, missing(err, "session_id", "session", id)
		}
		for i, stored := range turn.GetMessages() {
			if turn.RunID == from && i < skip {
				continue
			}
			message := showMessage(turn.RunID, stored)
			if len(reply.Messages) == page.size || !page.fits(message) {
				reply.NextPageToken = page.token(turn.RunID + " " + strconv.Itoa(i))
				return reply, nil
			}
			reply.Messages = append(reply.Messages, message)
		}
	}
	return reply, nil
}

func showMessage(runID string, stored *storev1.Message) *runnelv1.Message {
	message := &runnelv1.Message{RunId: runID, Role: runnelv1.Role_ROLE_USER, Text: stored.GetText()}
	if stored.GetAssistant() {
		message.Role = runnelv1.Role_ROLE_ASSISTANT
	}
	for _, attachment := range stored.GetAttachments() {
		message.AttachmentTypes = append(message.AttachmentTypes, attachment.GetMediaType())
	}
	for _, exchange := range stored.GetCalls() {
		message.ToolCalls = append(message.ToolCalls, exchange.GetCall())
	}
	if proto.Size(message) > maxReply {
		for _, call := range message.GetToolCalls() {
			cutCall(call, listedText, &message.Abridged)
		}
	}
	return message
}

func (s *sessionService) DeleteSession(
	ctx context.Context, request *runnelv1.DeleteSessionRequest,
) (*emptypb.Empty, error) {
	id := request.GetSessionId()
	if _, err := s.find(ctx, id); err != nil {
		return nil, err
	}
	return deleted(notEnded(s.queue.DeleteSession(ctx, caller(ctx).Tenant, id), "session_id", "a run of the session"))
}
