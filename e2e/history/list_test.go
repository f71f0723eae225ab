package history_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/testkit"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// nextMillisecond returns a time that lies after every run so far, and not after any later one.
func nextMillisecond(t *testing.T) *timestamppb.Timestamp {
	next := time.Now().Truncate(time.Millisecond).Add(time.Millisecond)
	testkit.Eventually(t, "the clock goes on", func() bool { return time.Now().After(next) })
	return timestamppb.New(next)
}

func TestEveryFilterSelectsTheSameRuns(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		red := map[string]string{"team": "red"}
		blue := map[string]string{"team": "blue"}
		redAndUrgent := map[string]string{"team": "red", "urgent": "yes"}
		apple := s.run(succeeded, &request{Agent: "a", Input: "Äpfel", User: "kim", Labels: red})
		held := s.run(waiting, &request{Agent: "a", Input: "call pay {}", User: "kim", Labels: redAndUrgent})
		early := nextMillisecond(t)
		pear := s.run(succeeded,
			&request{Agent: "b", Input: "pear", User: "lee", SessionId: "chat", Labels: redAndUrgent})
		broken := s.run(failed, &request{Agent: "a", Input: "fail", User: "lee", SessionId: "chat"})
		late := nextMillisecond(t)
		batch := s.runBatch(batchOf("pear tree"))
		item := s.results(batch)[0].GetRunId()
		wrote := s.run(succeeded, &request{Agent: "a", Input: "call write {}", Labels: blue})
		dropped := s.run(waiting, ask("call pay {}"))
		require.NoError(t, errorOf(s.cancel(dropped)))
		s.await(cancelled, dropped)

		check := func() {
			for f, want := range map[*filter][]string{
				{}:                                  {dropped, wrote, item, broken, pear, held, apple},
				{Agent: "b"}:                        {pear},
				{Agent: "nobody"}:                   nil,
				{SessionId: "chat"}:                 {broken, pear},
				{User: "kim"}:                       {held, apple},
				{Labels: red}:                       {pear, held, apple},
				{Labels: redAndUrgent}:              {pear, held},
				{State: succeeded}:                  {wrote, item, pear, apple},
				{State: failed}:                     {broken},
				{State: cancelled}:                  {dropped},
				{State: waiting}:                    {held},
				{BatchId: batch}:                    {item},
				{BatchId: batch, State: failed}:     nil,
				{Since: late}:                       {dropped, wrote, item},
				{Until: early}:                      {held, apple},
				{Since: early, Until: late}:         {broken, pear},
				{Search: "PEAR"}:                    {item, pear},
				{Search: "äPF"}:                     {apple},
				{Search: "called"}:                  {wrote}, // only its output has that
				{Search: "pay"}:                     {dropped, held},
				{Search: "pear", Until: late}:       {pear},
				{User: "lee", Agent: "a"}:           {broken},
				{Labels: red, State: succeeded}:     {pear, apple},
				{SessionId: "chat", User: "kim"}:    nil,
				{SessionId: "chat", Search: "fail"}: {broken},
			} {
				assert.Equal(t, want, s.runIDs(f), "%v", f)
			}
		}
		check()
		s.move(apple, pear, broken, item, wrote, dropped, "chat", batch)
		check()
	})
}

func TestPagesHoldEachRunOnceWhileRunsMove(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		// Every third run waits, and so stays in Redis between runs that move.
		var all, ended, held []string
		for i := range 24 {
			r := &request{Agent: "a", Input: "hello", RequestId: fmt.Sprint("spread-", i)}
			if i%3 == 0 {
				r.Input = "call pay {}"
				held = append(held, s.run(waiting, r))
			} else {
				ended = append(ended, s.run(succeeded, r))
			}
		}
		all = s.runIDs(&filter{})
		require.ElementsMatch(t, slices.Concat(ended, held), all)
		first, err := s.ListRuns(t.Context(), &filter{PageSize: 5})
		require.NoError(t, err)

		listUntilMoved := func(ids ...string) {
			testkit.Eventually(t, "the runs move", func() bool {
				hasMoved := !s.hasHistory || len(keysOf(t, s.redis, ids...)) == 0
				require.Equal(t, all, s.runIDs(&filter{}))
				return hasMoved
			})
		}
		s.startMoving()
		listUntilMoved(ended...)
		for _, id := range held {
			require.NoError(t, errorOf(s.cancel(id)))
			listUntilMoved(id)
		}

		s.run(succeeded, ask("a newer run does not shift the pages"))
		rest, err := s.ListRuns(t.Context(), &runnelv1.ListRunsRequest{PageToken: first.GetNextPageToken()})
		require.NoError(t, err)
		require.Equal(t, all, idsOf(slices.Concat(first.GetRuns(), rest.GetRuns())))
		require.Empty(t, rest.GetNextPageToken())
	})
}
