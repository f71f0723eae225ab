//go:build linux

package wide

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/bench/loop"
	"github.com/runnel-dev/runnel/history"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	oldUsers = 5000
	// A stretch is so many runs in a row. One in four is in the stretch's session, and one in four in its batch.
	stretch = 200
	// runsPerSave is a number of whole stretches.
	runsPerSave = 10 * stretch
)

// oldRun is the i-th run of a filled history. All have succeeded, except one in 101.
func oldRun(i int) history.Run {
	run := history.Run{
		ID: oldID("run_", i), Version: 1, Tenant: "default",
		Agent: fmt.Sprint("a", i%11), User: fmt.Sprint("user-", i%oldUsers),
		Labels: map[string]string{"team": fmt.Sprint("t", i%7), "ticket": fmt.Sprint(i)},
		State:  runnelv1.RunState_RUN_STATE_SUCCEEDED, Ended: oldTime(i).Add(time.Second),
	}
	switch i % 4 {
	case 0:
		run.Session = fmt.Sprint("old-", i/stretch)
		run.User = fmt.Sprint("user-", 4*(i/stretch)%oldUsers)
	case 1:
		run.Batch = oldID("batch_", i-i%stretch)
	}
	if i%101 == 3 {
		run.State = runnelv1.RunState_RUN_STATE_FAILED
	}
	return run
}

// oldTopic is a text in the i-th run's input.
func oldTopic(i int) string { return fmt.Sprintf("topic %02d", i%97) }

// oldID is an ID in partition 0, as queue/id.go would have made it at the time of the i-th run.
func oldID(kind string, i int) string {
	const plainDigits, idDigits = "0123456789abcdefghijklmnopqrstuv", "0123456789abcdefghjkmnpqrstvwxyz"
	plain := fmt.Sprintf("%011s%010s00", big.NewInt(oldTime(i).UnixMicro()).Text(32), big.NewInt(int64(i)).Text(32))
	toIDDigit := func(digit rune) rune { return rune(idDigits[strings.IndexRune(plainDigits, digit)]) }
	return kind + strings.Map(toIDDigit, plain)
}

// fillHistory stores copies of one real run and its session, unless an earlier fill of that size is there.
// The server must be moving its runs at once.
func fillHistory(b *testing.B, r *rig, url string, runs int) {
	require.Zero(b, runs%stretch, "the number of runs must be a multiple of %d", stretch)
	db := historytest.Open(b, url)
	_, err := db.ReadLog(b.Context(), "", oldRun(runs-1).ID, 0)
	if !errors.Is(err, history.ErrNotFound) {
		require.NoError(b, err)
		return
	}

	original := makeOriginal(b, r, db)
	start := time.Now()
	save := func(ctx context.Context, n int) error {
		return original.saveCopies(ctx, db, n*runsPerSave, min((n+1)*runsPerSave, runs))
	}
	// One client packs its runs while the other writes. The last save comes alone, since it marks the fill as whole.
	last := (runs - 1) / runsPerSave
	load{clients: 2, jobs: last}.drive(b, save)
	require.NoError(b, save(b.Context(), last))
	require.NoError(b, db.Close())
	if *historyPostgres {
		settlePostgres(b, url)
	}
	syscall.Sync()
	b.Logf("stored %d runs in %v", runs, time.Since(start).Round(time.Second))
}

// settlePostgres does now what Postgres would otherwise do in the background, during the timing.
func settlePostgres(b *testing.B, url string) {
	conn, err := pgx.Connect(b.Context(), url)
	require.NoError(b, err)
	defer conn.Close(b.Context())
	for _, statement := range []string{"VACUUM ANALYZE", "CHECKPOINT"} {
		_, err := conn.Exec(b.Context(), statement)
		require.NoError(b, err)
	}
}

// original is a run of the support task and its session, as the server has stored them.
type original struct {
	log         *history.LogPage
	first, last *storev1.Entry
	exchange    []byte
	session     *history.Session
}

func makeOriginal(b *testing.B, r *rig, db *history.DB) *original {
	request := task("instant")
	request.SessionId = "original"
	id, err := r.stream(b.Context(), request, supportAnswer)
	require.NoError(b, err)
	r.awaitMoves(b)

	o := &original{first: new(storev1.Entry), last: new(storev1.Entry)}
	o.log, err = db.ReadLog(b.Context(), "", id, 0)
	require.NoError(b, err)
	require.Len(b, o.log.Entries, int(o.log.Length))
	require.NoError(b, proto.Unmarshal(o.log.Entries[0], o.first))
	require.NoError(b, proto.Unmarshal(o.log.Entries[o.log.Length-1], o.last))
	exchanges, err := db.Exchanges(b.Context(), []string{id})
	require.NoError(b, err)
	o.exchange = exchanges[id]
	o.session, err = db.Session(b.Context(), "default", request.GetSessionId())
	require.NoError(b, err)
	return o
}

// saveCopies stores the runs of some whole stretches, and their sessions.
func (o *original) saveCopies(ctx context.Context, db *history.DB, from, to int) error {
	var runs []history.WholeRun
	var sessions []history.Session
	for i := from; i < to; i++ {
		run, err := o.copyAs(i)
		if err != nil {
			return err
		}
		runs = append(runs, run)
		if i%stretch == 0 {
			sessions = append(sessions, history.Session{
				Tenant: run.Tenant, ID: run.Session, Version: run.Version,
				User: run.User, Updated: run.Ended, Record: o.session.Record,
			})
		}
		if run.Session != "" {
			session := &sessions[len(sessions)-1]
			session.RunIDs = append(session.RunIDs, run.ID)
		}
	}
	return errors.Join(db.SaveSessions(ctx, sessions), db.SaveRuns(ctx, runs))
}

// copyAs returns the original with the two ends of its log changed to those of the i-th run.
func (o *original) copyAs(i int) (history.WholeRun, error) {
	run := history.WholeRun{Run: oldRun(i), Entries: append([][]byte(nil), o.log.Entries...)}
	run.Plan = o.log.Plan
	if run.Session != "" {
		run.Exchange = o.exchange
	}

	first := proto.CloneOf(o.first)
	first.Event.Time = timestamppb.New(oldTime(i))
	first.GetEvent().GetRunCreated().Agent = run.Agent
	first.GetEvent().GetRunCreated().Input = fmt.Sprint(loop.Prompt, " It is about ", oldTopic(i), ".")
	first.Origin.BatchId = run.Batch
	first.Origin.Request.User = run.User
	first.Origin.Request.SessionId = run.Session
	first.Origin.Request.Labels = run.Labels
	last := proto.CloneOf(o.last)
	last.Event.Time = timestamppb.New(run.Ended)
	last.GetEvent().GetRunFinished().State = run.State

	var firstErr, lastErr error
	run.Entries[0], firstErr = proto.Marshal(first)
	run.Entries[len(run.Entries)-1], lastErr = proto.Marshal(last)
	return run, errors.Join(firstErr, lastErr)
}
