package history_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// answer is what the API said to one question, in a form that can be compared and kept in a file.
type answer struct {
	Messages []any  `json:"messages,omitempty"`
	Refusal  string `json:"refusal,omitempty"` // the code and the reason
}

// answers are filed by question.
type answers map[string]answer

func one[T proto.Message](message T, err error) answer {
	if err != nil {
		return many([]T{}, err)
	}
	return many([]T{message}, nil)
}

func many[T proto.Message](messages []T, err error) (a answer) {
	if err != nil {
		a.Refusal = fmt.Sprint(status.Code(err), " ", reasonOf(err))
	}
	for _, message := range messages {
		var plain any
		if err := json.Unmarshal([]byte(protojson.Format(message)), &plain); err != nil {
			panic(err)
		}
		a.Messages = append(a.Messages, plain)
	}
	return a
}

func requireSameAnswers(t *testing.T, want, got answers) {
	t.Helper()
	questions := slices.Sorted(maps.Keys(want))
	require.Equal(t, questions, slices.Sorted(maps.Keys(got)))
	for _, question := range questions {
		assert.Equal(t, want[question], got[question], question)
	}
	if t.Failed() {
		t.FailNow()
	}
}

// subjects are the IDs of things to ask about. The runs have ended, and the batches have ended or paused.
type subjects struct {
	Runs, Sessions, Batches []string
}

func (s subjects) ids() []string { return slices.Concat(s.Runs, s.Sessions, s.Batches) }

// askAbout asks every question about the subjects that changes nothing.
func (c *caller) askAbout(about subjects) answers {
	a := answers{}
	for _, id := range about.Runs {
		c.askAboutRun(a, id)
	}
	for _, id := range about.Sessions {
		a["GetSession "+id] = one(c.getSession(id))
		a["ListMessages "+id] = many(c.listMessages(id))
		a["ListRuns of session "+id] = many(c.listRuns(&filter{SessionId: id}))
	}
	for _, id := range about.Batches {
		a["GetBatch "+id] = one(c.getBatch(id))
		a["WatchBatch "+id] = many(drain(c.WatchBatch(c.t.Context(), &runnelv1.WatchBatchRequest{BatchId: id})))
		for _, first := range []int64{0, 1, 1000} {
			a[fmt.Sprint("StreamBatchResults ", id, " from ", first)] = many(c.streamResults(id, first))
		}
	}
	return a
}

func (c *caller) askAboutRun(a answers, id string) {
	ctx := c.t.Context()
	a["GetRun "+id] = one(c.getRun(id))
	a["WaitRun "+id] = one(c.WaitRun(ctx, &runnelv1.WaitRunRequest{RunId: id}))
	a["CancelRun "+id] = one(c.cancel(id))
	a["WatchRun "+id] = many(c.watch(id, 0))
	a["ReadToolResult "+id] = many(c.readResult(id))
	a["approve "+id] = one(c.approve(id))
	a["deny "+id] = one(c.deny(id))
	a["UpdateRunBudget "+id] = one(c.UpdateRunBudget(ctx,
		&runnelv1.UpdateRunBudgetRequest{RunId: id, Budget: &runnelv1.Budget{Tokens: 1000}}))
}

// askForLists adds the lists of all that the caller can see.
func (c *caller) askForLists(a answers) answers {
	a["ListRuns"] = many(c.listRuns(&filter{}))
	a["ListSessions"] = many(c.listSessions())
	a["ListBatches"] = many(c.listBatches())
	return a
}

// requireUnknown requires that the caller can learn nothing of the subjects, and change nothing in them.
func (c *caller) requireUnknown(about subjects) {
	c.t.Helper()
	a := c.askAbout(about)
	for _, id := range about.Runs {
		a["RetryRun "+id] = one(c.retry(id))
		a["DeleteRun "+id] = many([]proto.Message{}, c.deleteRun(id))
	}
	for _, id := range about.Sessions {
		require.Equal(c.t, answer{}, a["ListRuns of session "+id])
		delete(a, "ListRuns of session "+id)
		a["DeleteSession "+id] = many([]proto.Message{}, c.deleteSession(id))
	}
	for _, id := range about.Batches {
		require.Empty(c.t, c.runIDs(&filter{BatchId: id}))
		a["UpdateBatch "+id] = one(c.setBatchBudget(id, 1))
		a["RetryBatch "+id] = one(c.retryBatch(id))
		a["CancelBatch "+id] = one(c.CancelBatch(c.t.Context(), &runnelv1.CancelBatchRequest{BatchId: id}))
		a["DeleteBatch "+id] = many([]proto.Message{}, c.deleteBatch(id))
	}
	for question, got := range a {
		assert.Equal(c.t, answer{Refusal: "NotFound NOT_FOUND"}, got, question)
	}
	listed := slices.Concat(c.runIDs(&filter{}), c.sessionIDs(), c.batchIDs())
	for _, id := range about.ids() {
		require.NotContains(c.t, listed, id)
	}
}

// moveUnnoticed moves the subjects, and requires the same answers about them as before. It returns those.
func (s *scene) moveUnnoticed(about subjects) answers {
	s.t.Helper()
	before := s.askForLists(s.askAbout(about))
	for question, got := range before {
		require.NotRegexp(s.t, "^(Internal|Unavailable|Unauthenticated|PermissionDenied)", got.Refusal, question)
	}
	s.move(about.ids()...)
	requireSameAnswers(s.t, before, s.askForLists(s.askAbout(about)))
	return before
}
