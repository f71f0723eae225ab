package queue_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/ledger"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// modelCall returns a turn of 10 tokens in and 5 out.
func modelCall(at time.Time, model string, usd float64) *storev1.Entry {
	entry := spending(&runnelv1.Usage{InputTokens: 10, OutputTokens: 5, CostUsd: usd})
	entry.Event.Time = timestamppb.New(at)
	entry.GetEvent().GetTurnFinished().Model = model
	return entry
}

func endingAt(at time.Time) []*storev1.Entry {
	entries := ending(runnelv1.RunState_RUN_STATE_SUCCEEDED)
	entries[0].Event.Time = timestamppb.New(at)
	return entries
}

// claimFor creates a run for a user, and returns its claim as a worker has it.
func claimFor(t *testing.T, q *queue.Queue, claims <-chan *queue.Claim, user string) *queue.Claim {
	create(t, q, &runnelv1.CreateRunRequest{User: user, RequestId: fmt.Sprint(time.Now().UnixNano())})
	claim := receive(t, claims)
	_, err := claim.Log(t.Context())
	require.NoError(t, err)
	return claim
}

// usageBy returns all usage, as a line for each group.
func usageBy(t *testing.T, q *queue.Queue, grouping ledger.Grouping) (lines []string) {
	query := ledger.Query{LastDay: "9999", GroupBy: grouping, Count: 10_000}
	page := ledger.NewPage(query)
	_, err := q.AddUsage(t.Context(), query, page)
	require.NoError(t, err)
	for _, row := range page.Rows() {
		lines = append(lines, fmt.Sprint(row.Day+row.User+row.Model, row.Counts[:ledger.Cost+1]))
	}
	return lines
}

func TestUsageIsCountedByDayAndModelAndOutlivesItsRun(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		_, claims := consume(q, 1)
		midnight := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
		claim := claimFor(t, q, claims, `k"i\m é`)
		// Together these have more digits than cjson keeps.
		claim.Append(modelCall(midnight.Add(-time.Second), "p/a", 99999.999999999))
		claim.Append(modelCall(midnight, "p/a", 99999.999999999), modelCall(midnight, "p/\x00b", 0.000000003))
		claim.Append(modelCall(midnight, "p/a", 99999.999999999))
		claim.Finish(endingAt(midnight), nil, false)
		require.NoError(t, claim.Sync())
		require.NoError(t, q.Delete(t.Context(), "default", claim.RunID))

		require.Equal(t, []string{
			"2026-02-28p/a[0 1 10 5 99999999999999]",
			"2026-03-01p/a[1 2 20 10 199999999999998]",
			"2026-03-01p/b[0 1 10 5 3]",
		}, usageBy(t, q, ledger.Grouping{Day: true, Model: true}))
		require.Equal(t, []string{`k"i\m é[1 4 40 20 300000000000000]`}, usageBy(t, q, ledger.Grouping{User: true}))
	})
}

func TestAResentCommitIsChargedOnce(t *testing.T) {
	t.Parallel()
	_, q, proxy := behindProxy(t)
	_, claims := consume(q, 1)
	claim := claimFor(t, q, claims, "")
	dropped := proxy.DropReplyTo("marker-1")
	claim.Append(modelCall(time.Now(), "marker-1", 1))
	require.NoError(t, claim.Sync())
	receive(t, dropped)
	dropped = proxy.DropReplyTo("marker-2")
	claim.Finish(append([]*storev1.Entry{modelCall(time.Now(), "marker-2", 1)}, endingAt(time.Now())...), nil, false)
	require.NoError(t, claim.Sync())
	receive(t, dropped)
	require.Equal(t, []string{"[1 2 20 10 2000000000]"}, usageBy(t, q, ledger.Grouping{}))
}

func TestACommitThatFailsIsNotCharged(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.patched("if change.progress and run.crashes then", "if error('broken') then")
		_, claims := consume(q, 1)
		claim := claimFor(t, q, claims, "")
		claim.Finish(append([]*storev1.Entry{modelCall(time.Now(), "p/a", 1)}, endingAt(time.Now())...), nil, false)
		require.Error(t, claim.Sync())
		require.Empty(t, usageBy(t, q, ledger.Grouping{}))
	})
}

func TestTheJournalStaysShortAndLargeSheetsAreReadWhole(t *testing.T) {
	t.Parallel()
	s := &fixture{t: t, opts: store.Options{URL: redistest.Start(t).URL()}}
	q := s.process()
	_, claims := consume(q, 1)
	claim := claimFor(t, q, claims, "")
	const commits, callsEach = 300, 10
	for i := range commits * callsEach {
		claim.Stage(modelCall(time.Now(), fmt.Sprint("p/", i), 0))
		if i%callsEach == callsEach-1 {
			require.NoError(t, claim.Sync())
		}
	}
	require.Less(t, s.client().LLen(t.Context(), s.key("usage:journal")).Val(), int64(256))
	require.Len(t, usageBy(t, q, ledger.Grouping{Model: true}), commits*callsEach)
}

func TestAnonymizingKeepsTheTotalsAndLeavesNoName(t *testing.T) {
	test := func(t *testing.T, s *fixture) {
		q := s.process()
		_, claims := consume(q, 1)
		now := time.Now()
		for _, user := range []string{"kim", "kim", "kim", "", "ki"} {
			claim := claimFor(t, q, claims, user)
			claim.Append(modelCall(now.AddDate(0, 0, -100), "p/a", 1), modelCall(now, "p/a", 1))
			claim.Finish(endingAt(now), nil, false)
			require.NoError(t, claim.Sync())
		}
		kim := ledger.Account{Tenant: "default", User: "kim"}
		held := claimFor(t, q, claims, "kim")
		held.ParkUnder(ledger.Hold{Account: kim}, waitingEntry(), false)
		require.NoError(t, held.Sync())
		spentBy := func(account ledger.Account) ledger.Spent {
			spent, err := q.Spent(t.Context(), account, ledger.Month(now))
			require.NoError(t, err)
			return spent
		}
		require.Equal(t, ledger.Spent{Tokens: 45, Cost: 3e9}, spentBy(kim))

		for range 2 {
			require.NoError(t, q.AnonymizeUsage(t.Context(), "default", "kim"))
			require.Equal(t, []string{"[4 8 80 40 8000000000]", "ki[1 2 20 10 2000000000]"},
				usageBy(t, q, ledger.Grouping{User: true}))
		}
		require.Equal(t, ledger.Spent{Tokens: 75, Cost: 5e9}, spentBy(ledger.Account{Tenant: "default"}))
		require.Zero(t, spentBy(kim))
		if strings.Contains(s.opts.URL, "cluster") {
			return // the client below reaches only one node
		}
		client := s.client()
		for _, key := range client.Keys(t.Context(), "*}:usage:*").Val() {
			// Only the command for the key's type returns anything.
			require.NotContains(t, fmt.Sprint(client.HGetAll(t.Context(), key).Val(),
				client.ZRange(t.Context(), key, 0, -1).Val(), client.LRange(t.Context(), key, 0, -1).Val()), "kim", key)
		}
	}
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		test(t, &fixture{t: t, opts: store.Options{URL: redistest.Cluster(t).URL()}})
	})
	onEveryStore(t, test)
}

func TestOnlyTheHoldsThatArePickedAreLifted(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *fixture) {
		q := s.process()
		_, claims := consume(q, 1)
		parked := map[string]string{}
		for _, user := range []string{"a", "ab", "b"} {
			claim := claimFor(t, q, claims, user)
			claim.ParkUnder(ledger.Hold{Account: ledger.Account{User: user}}, waitingEntry(), false)
			require.NoError(t, claim.Sync())
			parked[user] = claim.RunID
		}
		require.NoError(t, q.LiftHolds(t.Context(), func(hold ledger.Hold) bool { return hold.User == "ab" }))
		require.Equal(t, parked["ab"], receive(t, claims).RunID)
		require.Equal(t, runnelv1.RunState_RUN_STATE_WAITING, stateOf(t, q, parked["a"]))
		require.Equal(t, runnelv1.RunState_RUN_STATE_WAITING, stateOf(t, q, parked["b"]))
	})
}
