package queue

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/store"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Session returns one of a tenant's sessions.
func (q *Queue) Session(ctx context.Context, tenant, id string) (*runnelv1.Session, error) {
	reply, err := q.partitionFor(tenant, id).runner.Call(ctx, "read_session", tenant, id)
	if err != nil {
		return nil, err
	}
	session := &runnelv1.Session{Id: id}
	var recordJSON []byte
	reply.Scan(&recordJSON, &session.RunCount, &session.ActiveRunId)

	var record struct {
		User             string
		Created, Updated int64
	}
	if err := json.Unmarshal(recordJSON, &record); err != nil {
		return nil, fmt.Errorf("session %q is damaged: %w", id, err)
	}
	session.User = record.User
	session.CreateTime = timestamp(record.Created)
	session.UpdateTime = timestamp(record.Updated)
	return session, nil
}

// Sessions returns up to count of a tenant's sessions whose IDs follow after, and the cursor to go
// on from, which is empty at the end. With a user, it returns only that user's.
func (q *Queue) Sessions(
	ctx context.Context, tenant, user, after string, count int,
) (sessions []*runnelv1.Session, next string, err error) {
	scope := tenant
	if user != "" {
		scope += ":" + user
	}
	ids, err := q.mergeLists(ctx, "list_sessions", scope, after, count+1)
	if err != nil {
		return nil, "", err
	}
	ids, next = cutPage(ids, count)
	sessions, err = getAll(ctx, ids, func(ctx context.Context, id string) (*runnelv1.Session, error) {
		return q.Session(ctx, tenant, id)
	})
	return sessions, next, err
}

// DeleteSession deletes a session whose runs have all ended, and those runs.
func (q *Queue) DeleteSession(ctx context.Context, tenant, id string) error {
	_, err := q.partitionFor(tenant, id).runner.Call(ctx, "delete_session", tenant, id)
	return err
}

// Exchange is the messages that one run added to its session.
type Exchange struct {
	RunID string
	*storev1.Exchange
}

// The directions in which a session's exchanges can be read.
const forwards, backwards = 1, -1

// Exchanges yields a session's exchanges from a run's on, or from the first if from is empty.
func (q *Queue) Exchanges(ctx context.Context, tenant, session, from string) iter.Seq2[Exchange, error] {
	return q.walkExchanges(ctx, tenant, session, from, forwards)
}

// History returns the exchanges that a run builds on, oldest first: those before it, back to where
// the conversation was last trimmed. It leaves out that of retryOf, the failed run whose log it has.
func (q *Queue) History(ctx context.Context, tenant, session, runID, retryOf string) ([]*storev1.Exchange, error) {
	var history []*storev1.Exchange
	most := math.MaxInt
	for exchange, err := range q.walkExchanges(ctx, tenant, session, runID, backwards) {
		if err != nil {
			return nil, err
		}
		if exchange.RunID == retryOf {
			continue
		}
		history = append(history, exchange.Exchange)
		if exchange.KeptExchanges != nil {
			most = min(most, len(history)+int(exchange.GetKeptExchanges()))
		}
		if len(history) == most {
			break
		}
	}
	slices.Reverse(history)
	return history, nil
}

// walkExchanges skips the runs that have added nothing, or have not ended.
func (q *Queue) walkExchanges(
	ctx context.Context, tenant, session, from string, direction int,
) iter.Seq2[Exchange, error] {
	const pageSize = 256
	runner := q.partitionFor(tenant, session).runner
	return func(yield func(Exchange, error) bool) {
		firstRow := 0
		for more := true; more; {
			reply, err := runner.Call(ctx, "read_exchanges", tenant, session, from, direction, pageSize)
			if err != nil {
				yield(Exchange{}, err)
				return
			}
			var rows store.Reply
			reply.Scan(&more, &rows)
			for i := firstRow; i < len(rows); i++ {
				var data []byte
				rows.Row(i).Scan(&from, &data)
				if len(data) == 0 {
					continue
				}
				exchange := Exchange{RunID: from, Exchange: new(storev1.Exchange)}
				err := proto.Unmarshal(data, exchange.Exchange)
				if !yield(exchange, err) || err != nil {
					return
				}
			}
			firstRow = 1 // each further page begins with the run that the one before ended with
		}
	}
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
