package runs_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// unattended is a frontend whose runs wait until a test has tampered with them and starts a worker.
type unattended struct {
	*apptest.Service
	store       *redis.Client
	model       *modeltest.Server
	startWorker func()
}

func startUnattended(t *testing.T) unattended {
	server, model := redistest.Start(t), modeltest.Start(t, modeltest.Sequence(modeltest.Say("hello")))
	yaml := fmt.Sprintf("providers: {p: {type: openai-chat, base_url: %q}}\nagents: {a: {model: p/m}}", model.URL)
	return unattended{
		Service: apptest.Start(t, yaml, app.Options{Role: app.API, Redis: server.URL()}),
		store:   server.Client(), model: model,
		startWorker: func() { apptest.Start(t, yaml, app.Options{Role: app.Worker, Redis: server.URL()}) },
	}
}

func TestARunWhoseLogHasEndedIsOnlyMarkedSo(t *testing.T) {
	t.Parallel()
	s := startUnattended(t)
	id, next := s.Begin(t, inSession("one")), s.Begin(t, inSession("two"))
	end := &runnelv1.RunFinished{State: runnelv1.RunState_RUN_STATE_SUCCEEDED, Output: "done"}
	entry, err := proto.Marshal(&storev1.Entry{Event: &runnelv1.Event{
		Kind: &runnelv1.Event_RunFinished{RunFinished: end},
	}})
	require.NoError(t, err)
	require.NoError(t, s.store.RPush(t.Context(), "runnel:{0}:log:"+id, entry).Err())
	_, err = s.CancelRun(t.Context(), &runnelv1.CancelRunRequest{RunId: id})
	require.NoError(t, err)

	s.startWorker()
	require.Equal(t, "hello", s.Wait(t, next).GetOutput())
	run := s.Wait(t, id)
	require.Equal(t, runnelv1.RunState_RUN_STATE_SUCCEEDED, run.GetState())
	require.Equal(t, "done", run.GetOutput())
	require.EqualValues(t, 2, run.GetLastSequence())
	require.Len(t, s.model.Requests(), 1)
}

func TestARunThatCannotBeStoredStopsAskingItsModel(t *testing.T) {
	t.Parallel()
	s := startUnattended(t)
	id := s.Begin(t, inSession("one"))
	// Any commit that ends the run must take it out of its session's line.
	require.NoError(t, s.store.Set(t.Context(), "runnel:{0}:open:default:s", "damage", 0).Err())
	s.startWorker()
	run := s.Wait(t, id)
	require.Equal(t, runnelv1.RunState_RUN_STATE_FAILED, run.GetState())
	require.Contains(t, run.GetError(), "WRONGTYPE")
	require.NotEmpty(t, s.model.Requests())
	require.LessOrEqual(t, len(s.model.Requests()), 3)
	require.Equal(t, "hello", s.Do(t, question()).GetOutput())
}

func TestARunWithoutItsRecordOrItsLogFailsWithTheCause(t *testing.T) {
	t.Parallel()
	s := startUnattended(t)
	noRecord, noLog := s.Begin(t, inSession("one")), s.Begin(t, inSession("two"))
	require.NoError(t, s.store.Del(t.Context(), "runnel:{0}:run:"+noRecord, "runnel:{0}:log:"+noLog).Err())
	s.startWorker()
	require.Equal(t, "hello", s.Do(t, inSession("three")).GetOutput())
	require.Contains(t, s.Events(t, noLog, nil)[0].GetRunFinished().GetError(), "are missing")
	require.Eventually(t, func() bool {
		run, _ := s.GetRun(t.Context(), &runnelv1.GetRunRequest{RunId: noRecord})
		return run.GetState() == runnelv1.RunState_RUN_STATE_FAILED
	}, time.Minute, 10*time.Millisecond)
	require.Contains(t, s.Wait(t, noRecord).GetError(), "its record was missing")
	require.Len(t, s.model.Requests(), 1)
}

func TestASessionWhoseRecordHasNoGuardsGetsThemFromItsExchanges(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := start(t, callsItsInput, settings{redis: server.URL()})
	s.desk.cutReplies(4)
	require.Equal(t, []string{"UNKNOWN"}, callStates(s.Do(t, inSession("write"))))
	require.Equal(t, []string{"UNKNOWN"}, callStates(s.Do(t, inSession("read"))))
	store := server.Client()
	require.EqualValues(t, 1, store.Del(t.Context(), "runnel:{0}:session:default:"+inSession("").GetSessionId()).Val())

	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Do(t, inSession("read"))))
	guarded := s.Do(t, inSession("write"))
	require.Equal(t, []string{"AWAITING_APPROVAL"}, callStates(guarded))
	s.approve(guarded.GetId(), "call_1")
	require.Equal(t, []string{"SUCCEEDED"}, callStates(s.Do(t, inSession("write"))))
}
