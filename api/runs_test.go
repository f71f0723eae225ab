package api_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func helloConfig(t *testing.T) string {
	return fmt.Sprintf("providers: {p: {type: openai-chat, base_url: %q}}\nagents: {a: {model: p/m}, b: {model: p/m}}",
		modeltest.Start(t, modeltest.Steps(modeltest.Say("hel", "lo"))).URL)
}

// requireFault checks an error's code, and that both its message and its details name a field.
func requireFault(t *testing.T, err error, code codes.Code, field string) {
	t.Helper()
	s := status.Convert(err)
	require.Equal(t, code, s.Code(), "%s: %v", field, err)
	require.True(t, strings.HasPrefix(s.Message(), field+": "), s.Message())
	require.Equal(t, field, s.Details()[1].(*errdetails.BadRequest).GetFieldViolations()[0].GetField())
}

func TestABadRunNamesItsField(t *testing.T) {
	t.Parallel()
	s := apptest.Start(t, helloConfig(t), app.Options{})
	_, err := s.CreateRun(t.Context(), &runnelv1.CreateRunRequest{Agent: "nobody", Input: "hi"})
	requireFault(t, err, codes.NotFound, "agent")
	require.ErrorContains(t, err, "there are: a, b")

	for field, fault := range map[string]*runnelv1.CreateRunRequest{
		"input":                  {Input: " \n"},
		"session_id":             {SessionId: "a\nb"},
		"request_id":             {RequestId: strings.Repeat("x", 257)},
		"labels":                 {Labels: map[string]string{"a=b": "c"}},
		"on_busy":                {OnBusy: 9},
		"variables":              {Variables: map[string]string{"model": "other"}},
		"model":                  {Model: "p/other"},
		"tools":                  {Tools: []string{"!typo"}},
		"operation_ids":          {OperationIds: map[string]string{"typo__tool": "1"}},
		"caller_tools.name":      {CallerTools: []*runnelv1.CallerTool{{Name: "desk__write"}}},
		"attachments.media_type": {Attachments: []*runnelv1.Attachment{{MediaType: "video/mp4", Data: []byte{1}}}},
		"output_schema_json":     {OutputSchemaJson: `{"type":"number of sorts"}`},
		"max_steps":              {MaxSteps: 51},
		"timeout":                {Timeout: durationpb.New(-1)},
		"budget":                 {Budget: &runnelv1.Budget{Tokens: -1}},
	} {
		request := &runnelv1.CreateRunRequest{Agent: "a", Input: "hi"}
		proto.Merge(request, fault)
		_, err := s.CreateRun(t.Context(), request)
		requireFault(t, err, codes.InvalidArgument, field)
	}
	runs, err := s.ListRuns(t.Context(), &runnelv1.ListRunsRequest{})
	require.NoError(t, err)
	require.Empty(t, runs.GetRuns())
}

func TestABadCursorNamesItsField(t *testing.T) {
	t.Parallel()
	s := apptest.Start(t, helloConfig(t), app.Options{})
	run := s.Do(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "hi"})
	s.Do(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "hi"})
	watch := func(id string, after int64) error {
		stream, err := s.WatchRun(t.Context(), &runnelv1.WatchRunRequest{RunId: id, AfterSequence: after})
		require.NoError(t, err)
		_, err = stream.Recv()
		return err
	}
	requireFault(t, watch(run.GetId(), -1), codes.InvalidArgument, "after_sequence")
	requireFault(t, watch(run.GetId(), run.GetLastSequence()+1), codes.OutOfRange, "after_sequence")
	requireFault(t, watch(run.GetId(), 1<<63-1), codes.OutOfRange, "after_sequence")
	requireFault(t, watch("", 0), codes.InvalidArgument, "run_id")
	requireFault(t, watch("run_1", 0), codes.NotFound, "run_id")
	requireFault(t, watch(run.GetId()[:25]+"zz", 0), codes.NotFound, "run_id")

	page, err := s.ListRuns(t.Context(), &runnelv1.ListRunsRequest{PageSize: 1})
	require.NoError(t, err)
	for _, request := range []*runnelv1.ListRunsRequest{
		{PageToken: "nonsense"}, {PageToken: "x"}, {PageToken: page.GetNextPageToken()[1:]},
		{PageToken: page.GetNextPageToken(), Agent: "a"},
	} {
		_, err = s.ListRuns(t.Context(), request)
		requireFault(t, err, codes.InvalidArgument, "page_token")
	}
}

func TestARepeatedRequestGivesTheSameRun(t *testing.T) {
	t.Parallel()
	s := apptest.Start(t, helloConfig(t), app.Options{})
	request := &runnelv1.CreateRunRequest{
		Agent: "a", Input: "hi", RequestId: "r", Labels: map[string]string{"a": "1", "b": "2", "c": "3"},
	}
	run := s.Do(t, request)
	require.Equal(t, run.GetId(), s.Begin(t, request))
	stream, err := s.StreamRun(t.Context(), request)
	require.NoError(t, err)
	first, err := stream.Recv()
	require.NoError(t, err)
	require.Equal(t, run.GetId(), first.GetRunId())

	request.Input = "other"
	_, err = s.CreateRun(t.Context(), request)
	requireFault(t, err, codes.AlreadyExists, "request_id")
}

func TestAQueuedRunIsCancelledWithoutAWorker(t *testing.T) {
	t.Parallel()
	s := apptest.Start(t, helloConfig(t), app.Options{Role: app.API, Redis: redistest.Start(t).URL()})
	id := s.Begin(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "hi"})
	_, err := s.DeleteRun(t.Context(), &runnelv1.DeleteRunRequest{RunId: id})
	require.Equal(t, codes.FailedPrecondition, status.Code(err))
	run, err := s.CancelRun(t.Context(), &runnelv1.CancelRunRequest{RunId: id})
	require.NoError(t, err)
	require.Equal(t, runnelv1.RunState_RUN_STATE_CANCELLED, run.GetState())
	_, err = s.ListTools(t.Context(), &runnelv1.ListToolsRequest{})
	require.ErrorContains(t, err, "no worker is running")
}

func TestSessionsCanBeReadInPagesAndDeleted(t *testing.T) {
	t.Parallel()
	s := apptest.Start(t, helloConfig(t), app.Options{})
	var ids []string
	for i, session := range []string{"s", "s", "s", "t/ü", "r"} {
		run := s.Do(t, &runnelv1.CreateRunRequest{Agent: "a", Input: fmt.Sprint(i), SessionId: session, User: "kim"})
		ids = append(ids, run.GetId())
	}
	messages := func() (all string) {
		request := &runnelv1.ListMessagesRequest{SessionId: "s", PageSize: 3}
		for {
			page, err := s.ListMessages(t.Context(), request)
			require.NoError(t, err)
			for _, message := range page.GetMessages() {
				all += message.GetText() + " "
			}
			request.PageToken = page.GetNextPageToken()
			if request.PageToken == "" {
				return all
			}
		}
	}
	require.Equal(t, "0 hello 1 hello 2 hello ", messages())
	_, err := s.DeleteRun(t.Context(), &runnelv1.DeleteRunRequest{RunId: ids[1]})
	require.NoError(t, err)
	require.Equal(t, "0 hello 2 hello ", messages())

	page, err := s.ListSessions(t.Context(), &runnelv1.ListSessionsRequest{PageSize: 2})
	require.NoError(t, err)
	require.EqualValues(t, 2, page.GetSessions()[1].GetRunCount())
	require.Equal(t, "kim", page.GetSessions()[1].GetUser())
	page, err = s.ListSessions(t.Context(), &runnelv1.ListSessionsRequest{PageToken: page.GetNextPageToken()})
	require.NoError(t, err)
	require.Equal(t, "t/ü", page.GetSessions()[0].GetId())

	_, err = s.DeleteSession(t.Context(), &runnelv1.DeleteSessionRequest{SessionId: "s"})
	require.NoError(t, err)
	_, err = s.GetRun(t.Context(), &runnelv1.GetRunRequest{RunId: ids[0]})
	requireFault(t, err, codes.NotFound, "run_id")
	_, err = s.GetSession(t.Context(), &runnelv1.GetSessionRequest{SessionId: "s"})
	requireFault(t, err, codes.NotFound, "session_id")
}

func TestADeletionWhoseReplyIsLostStillSucceeds(t *testing.T) {
	t.Parallel()
	proxy := testkit.Proxy(t, redistest.Start(t).Addr)
	s := apptest.Start(t, helloConfig(t), app.Options{Redis: "redis://" + proxy.Addr})
	run := &runnelv1.DeleteRunRequest{RunId: s.Do(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "hi"}).GetId()}
	session := &runnelv1.DeleteSessionRequest{
		SessionId: s.Do(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "hi", SessionId: "s"}).GetSessionId(),
	}
	for operation, remove := range map[string]func() (*emptypb.Empty, error){
		"delete_run":     func() (*emptypb.Empty, error) { return s.DeleteRun(t.Context(), run) },
		"delete_session": func() (*emptypb.Empty, error) { return s.DeleteSession(t.Context(), session) },
	} {
		dropped := proxy.DropReplyTo("\r\n" + operation + "\r\n")
		_, err := remove()
		require.NoError(t, err, operation)
		<-dropped
		_, err = remove()
		require.Equal(t, codes.NotFound, status.Code(err), operation)
	}
}

func TestADamagedRunCanBeDeleted(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := apptest.Start(t, helloConfig(t), app.Options{Redis: redis.URL()})
	id := s.Do(t, &runnelv1.CreateRunRequest{Agent: "a", Input: "hi"}).GetId()
	logs := redis.Client().Keys(t.Context(), "*:log:"+id).Val()
	require.Len(t, logs, 1)
	require.NoError(t, redis.Client().LSet(t.Context(), logs[0], 0, "damage").Err())

	_, err := s.DeleteRun(t.Context(), &runnelv1.DeleteRunRequest{RunId: id})
	require.NoError(t, err)
	require.Empty(t, redis.Client().Keys(t.Context(), "*"+id).Val())
}
