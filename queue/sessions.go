package queue

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Session returns one of a tenant's sessions.
func (q *Queue) Session(ctx context.Context, tenant, id string) (*runnelv1.Session, error) {
	r, err := q.place(tenant, id).call(ctx, "session", tenant, id)
	if err != nil {
		return nil, err
	}
	var record struct {
		User             string
		Created, Updated int64
	}
	if err := json.Unmarshal([]byte(r.text(0)), &record); err != nil {
		return nil, fmt.Errorf("session %q is damaged: %w", id, err)
	}
	return &runnelv1.Session{
		Id: id, User: record.User, RunCount: r.int(1), ActiveRunId: r.text(2),
		CreateTime: timestamp(record.Created), UpdateTime: timestamp(record.Updated),
	}, nil
}

func timestamp(millis int64) *timestamppb.Timestamp {
	if millis == 0 {
		return nil
	}
	return timestamppb.New(time.UnixMilli(millis))
}

// Sessions returns up to count of a tenant's sessions whose IDs follow after, and the cursor to go
// on from, which is empty at the end. With a user, it returns only that user's.
func (q *Queue) Sessions(
	ctx context.Context, tenant, user, after string, count int,
) (sessions []*runnelv1.Session, next string, err error) {
	owner := tenant
	if user != "" {
		owner += ":" + user
	}
	ids, err := q.gather(ctx, "sessions", owner, after, count+1)
	if err != nil {
		return nil, "", err
	}
	if len(ids) > count {
		ids, next = ids[:count], ids[count-1]
	}
	sessions, err = getAll(ctx, ids, func(ctx context.Context, id string) (*runnelv1.Session, error) {
		return q.Session(ctx, tenant, id)
	})
	return sessions, next, err
}

// DeleteSession deletes a session whose runs have all ended, and those runs.
func (q *Queue) DeleteSession(ctx context.Context, tenant, id string) error {
	_, err := q.place(tenant, id).call(ctx, "session_delete", tenant, id)
	return err
}

// Exchange is what one run added to its session.
type Exchange struct {
	RunID string
	*storev1.Exchange
}

// Exchanges yields a session's turns from a run's on, or from the first if from is empty.
func (q *Queue) Exchanges(ctx context.Context, tenant, session, from string) iter.Seq2[Exchange, error] {
	return q.walkTurns(ctx, tenant, session, from, 1)
}

// History returns the turns that a run builds on, oldest first: those before it, back to where
// the conversation was last trimmed. It leaves out that of retryOf, the failed run whose log it has.
func (q *Queue) History(ctx context.Context, tenant, session, runID, retryOf string) ([]*storev1.Exchange, error) {
	var turns []*storev1.Exchange
	most := math.MaxInt
	for turn, err := range q.walkTurns(ctx, tenant, session, runID, -1) {
		if err != nil {
			return nil, err
		}
		if turn.RunID == retryOf {
			continue
		}
		turns = append(turns, turn.Exchange)
		if turn.KeptExchanges != nil {
			most = min(most, len(turns)+int(turn.GetKeptExchanges()))
		}
		if len(turns) == most {
			break
		}
	}
	slices.Reverse(turns)
	return turns, nil
}

func (q *Queue) walkTurns(ctx context.Context, tenant, session, from string, step int) iter.Seq2[Exchange, error] {
	return func(yield func(Exchange, error) bool) {
		// Each page starts with the run that the one before ended with.
		for skip := 1; ; skip = 3 {
			r, err := q.place(tenant, session).call(ctx, "turns", tenant, session, from, step, 256)
			if err != nil {
				yield(Exchange{}, err)
				return
			}
			for i := skip; i < len(r); i += 2 {
				from = r.text(i)
				if r.text(i+1) == "" {
					continue
				}
				turn := Exchange{from, new(storev1.Exchange)}
				if err := proto.Unmarshal([]byte(r.text(i+1)), turn.Exchange); !yield(turn, err) || err != nil {
					return
				}
			}
			if r.int(0) == 0 {
				return
			}
		}
	}
}

// encodeGuards returns guards as a session's record keeps them, or nothing for nil.
func encodeGuards(guards *storev1.Guards) string {
	if guards == nil {
		return ""
	}
	data, _ := protojson.Marshal(guards) // its entry has the same texts
	return string(data)
}

// decodeGuards returns nil if the session's record has never had guards.
func decodeGuards(text string) *storev1.Guards {
	guards := new(storev1.Guards)
	if text == "" || (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(text), guards) != nil {
		return nil
	}
	return guards
}
