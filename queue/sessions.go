package queue

import (
	"context"
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Session returns one of a tenant's sessions.
func (q *Queue) Session(ctx context.Context, tenant, id string) (*runnelv1.Session, error) {
	reply, err := q.partitionFor(tenant, id).runner.Call(ctx, "read_session", tenant, id)
	if err != nil {
		return nil, err
	}
	var record []byte
	var runCount int64
	var activeRunID string
	reply.Scan(&record, &runCount, &activeRunID)
	session, err := DecodeSession(id, record)
	if err != nil {
		return nil, err
	}
	session.RunCount = runCount
	session.ActiveRunId = activeRunID
	return session, nil
}

// DecodeSession returns what a session's record says, which is nothing about its runs.
func DecodeSession(id string, recordJSON []byte) (*runnelv1.Session, error) {
	var record struct {
		User             string
		Created, Updated int64
	}
	if err := json.Unmarshal(recordJSON, &record); err != nil {
		return nil, fmt.Errorf("session %q is damaged: %w", id, err)
	}
	return &runnelv1.Session{
		Id:         id,
		User:       record.User,
		CreateTime: timestamp(record.Created),
		UpdateTime: timestamp(record.Updated),
	}, nil
}

// SessionIDs returns the first count of a tenant's sessions that follow after, in order, and perhaps some later
// ones. With a user, it returns only that user's.
func (q *Queue) SessionIDs(ctx context.Context, tenant, user, after string, count int) ([]string, error) {
	scope := tenant
	if user != "" {
		scope += ":" + user
	}
	return q.mergeLists(ctx, "list_sessions", scope, after, count)
}

// DeleteSession deletes a session whose runs have all ended, and those runs.
func (q *Queue) DeleteSession(ctx context.Context, tenant, id string) error {
	_, err := q.partitionFor(tenant, id).runner.Call(ctx, "delete_session", tenant, id)
	return err
}

// encodeGuards returns guards as a session's record keeps them, or "" for nil.
func encodeGuards(guards *storev1.Guards) string {
	if guards == nil {
		return ""
	}
	data, _ := protojson.Marshal(guards) // invalid text fails the commit anyway, when the entry with it is encoded
	return string(data)
}

// decodeGuards returns nil if the session's record has never had guards.
func decodeGuards(text string) *storev1.Guards {
	if text == "" {
		return nil
	}
	guards := new(storev1.Guards)
	if storedJSON.Unmarshal([]byte(text), guards) != nil {
		return nil
	}
	return guards
}
