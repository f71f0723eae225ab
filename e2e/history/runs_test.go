package history_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestAnEndedRunAnswersAsBefore(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		approved := s.run(waiting, ask("call pay {}"))
		require.NoError(t, errorOf(s.approve(approved)))
		s.await(succeeded, approved)
		denied := s.run(waiting, ask("call pay {}"))
		require.NoError(t, errorOf(s.deny(denied)))
		s.await(succeeded, denied)
		dropped := s.run(waiting, ask("call pay {}"))
		require.NoError(t, errorOf(s.cancel(dropped)))
		s.await(cancelled, dropped)
		plain := s.run(succeeded, &request{
			Agent: "b", Input: "hello", User: "kim", RequestId: "r", Labels: map[string]string{"team": "desk"},
			Budget: &runnelv1.Budget{Tokens: 500},
		})
		broken := s.run(failed, ask("fail"))
		long := s.run(succeeded, ask(numberedLines(3000)))

		got := s.moveUnnoticed(subjects{Runs: []string{approved, denied, dropped, plain, broken, long}})
		require.Equal(t, got["GetRun "+plain], got["WaitRun "+plain])
		require.Equal(t, got["GetRun "+plain], got["CancelRun "+plain])
		require.Equal(t, got["GetRun "+approved], got["approve "+approved], "the same answer again succeeds")
		require.Equal(t, "FailedPrecondition CALL_ALREADY_ANSWERED", got["deny "+approved].Refusal)
		require.Equal(t, "FailedPrecondition RUN_ENDED", got["UpdateRunBudget "+plain].Refusal)
		require.Contains(t, got["approve "+dropped].Refusal, "FailedPrecondition")
		require.Equal(t, "re: HELLO", s.await(succeeded, plain).GetOutput())
		require.EqualValues(t, 2, s.writes.Load())
	})
}

func TestAWatchResumesFromEverySequence(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		id := s.run(succeeded, ask("call write {}"))
		events := s.Events(t, id, nil)
		last := int64(len(events))
		require.NotNil(t, events[last-1].GetRunFinished())
		check := func() {
			for after := range last + 1 {
				require.Equal(t, many(events[after:], nil), many(s.watch(id, after)), "after %d", after)
			}
			for _, after := range []int64{last + 1, 1 << 50} {
				require.Equal(t, answer{Refusal: "OutOfRange PAST_END"}, many(s.watch(id, after)), "after %d", after)
			}
		}
		check()
		s.move(id)
		check()
	})
}

func TestALargeToolResultIsReadWhole(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		id := s.run(succeeded, ask(`call big {"lines":12000}`))
		s.moveUnnoticed(subjects{Runs: []string{id}})

		pieces, err := s.readResult(id)
		require.NoError(t, err)
		require.Len(t, pieces, 2)
		whole := pieces[0].GetResultJson() + pieces[1].GetResultJson()
		require.True(t, gjson.Get(whole, "content.0.text").Str == numberedLines(12000))
		requireReason(t, "PAST_END", errorOf(s.ReadToolResult(t.Context(),
			&runnelv1.ReadToolResultRequest{RunId: id, CallId: "call_1", Offset: int64(len(whole)) + 1})))
	})
}

func TestARepeatedRequestGivesTheSameRun(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		keyed := func(session, input string) *request {
			return &request{Agent: "a", Input: input, SessionId: session, RequestId: "order-1"}
		}
		ids := map[string]string{}
		for _, session := range []string{"", "chat"} {
			ids[session] = s.run(succeeded, keyed(session, "call write {}"))
		}
		s.move(ids[""], ids["chat"], "chat")

		for session, id := range ids {
			same := keyed(session, "call write {}")
			require.Equal(t, one(s.getRun(id)), one(s.CreateRun(t.Context(), same)))
			require.Equal(t, many(s.watch(id, 0)), many(drain(s.StreamRun(t.Context(), same))))
			other := keyed(session, "something else")
			requireReason(t, "REQUEST_ID_REUSED", errorOf(s.CreateRun(t.Context(), other)))
			requireReason(t, "REQUEST_ID_REUSED", errorOf(drain(s.StreamRun(t.Context(), other))))
		}
		require.Len(t, s.runIDs(&filter{}), 2)
		require.EqualValues(t, 2, s.writes.Load())

		s.as("globex", "").run(succeeded, keyed("", "another tenant has its own request IDs"))
		s.run(succeeded, keyed("other-chat", "and so has another session"))
	})
}

func TestAFailedRunIsRetriedOnce(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		alone := ask("fail")
		alone.Attachments = []*runnelv1.Attachment{{MediaType: "image/png", Data: picture}}
		aloneID := s.run(failed, alone)
		fine := s.run(succeeded, turn("chat", "first"))
		inSession := s.run(failed, turn("chat", "fail"))
		s.move(aloneID, fine, inSession, "chat")
		s.isMended.Store(true)

		retry := func(id string) string {
			next, err := s.retry(id)
			require.NoError(t, err)
			require.Equal(t, id, s.await(succeeded, next.GetId()).GetRetryOf())
			s.move(id, next.GetId(), "chat")
			require.Equal(t, next.GetId(), s.await(failed, id).GetRetriedBy())
			require.Equal(t, one(s.getRun(next.GetId())), one(s.retry(id)))
			return next.GetId()
		}
		second := retry(aloneID)
		require.Equal(t, picture, s.lastRequest().Messages[0].Media[0].Data)
		retry(inSession)
		require.Equal(t, []string{"first", "re: FIRST", "fail", "", "written"}, s.lastTexts())
		require.Equal(t, []string{"first", "re: FIRST", "fail", "", "re: FAIL"}, s.messageTexts("chat"))
		require.EqualValues(t, 2, s.writes.Load(), "no finished call is repeated")

		requireReason(t, "NOT_FAILED", errorOf(s.retry(fine)))
		require.NoError(t, s.deleteRun(second))
		requireReason(t, "ALREADY_RETRIED", errorOf(s.retry(aloneID)))
	})
}

func TestOddTextComesBackAsItWasSent(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		const text = "nul\x00byte \\x00 \\u0000 \x01\x7f 100%_ 'ß' \"İ\" \u2028\ufeff\uffff\U0010ffff 👩‍👩‍👧 e\u0301"
		names := []string{`a\b`, `a\\b`, `a%`, `a_`, `A_`, "é", "e\u0301", `'";--`, "{0}:x=y,z", "\uffff👩‍👩‍👧 "}
		named := func(name string) *request {
			return &request{
				Agent: "a", Input: text, SessionId: name, RequestId: name, User: name,
				Labels: map[string]string{"name": name},
			}
		}
		about := subjects{Sessions: names}
		for _, name := range names {
			about.Runs = append(about.Runs, s.run(succeeded, named(name)))
		}
		upload := batchOf(text)
		upload.Spec.RequestId = names[0]
		upload.Spec.Columns = names
		upload.Items[0].CustomId = names[len(names)-1]
		about.Batches = []string{s.runBatch(upload)}
		s.run(succeeded, ask("nulbyte 100 per cent"))
		s.moveUnnoticed(about)

		for i, name := range names {
			want := []string{about.Runs[i]}
			require.Equal(t, want, s.runIDs(&filter{User: name}), name)
			require.Equal(t, want, s.runIDs(&filter{SessionId: name}), name)
			require.Equal(t, want, s.runIDs(&filter{Labels: map[string]string{"name": name}}), name)
			require.Equal(t, want[0], s.Begin(t, named(name)), name)
		}
		run := s.await(succeeded, about.Runs[0])
		require.Equal(t, text, run.GetInput())
		require.Equal(t, "re: "+strings.ToUpper(text), run.GetOutput())
		for _, part := range []string{"nul\x00byte", `\x00`, "100%_", "\U0010ffff 👩"} {
			require.Len(t, s.runIDs(&filter{Search: part}), len(names)+1, "%q", part)
		}
		require.Empty(t, s.runIDs(&filter{Search: "nul%byte"}))

		// No name can hold a NUL, and Postgres would fail on one.
		requireReason(t, "INVALID_FIELD", errorOf(s.CreateRun(t.Context(), named("a\x00"))))
		for question, got := range s.askAbout(subjects{
			Runs:     []string{about.Runs[0] + "\x00"},
			Sessions: []string{"a\x00"},
			Batches:  []string{about.Batches[0] + "\x00"},
		}) {
			require.Empty(t, got.Messages, question)
			require.Regexp(t, "^(|NotFound .*|InvalidArgument .*)$", got.Refusal, question)
		}
	})
}
