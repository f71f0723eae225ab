package history_test

import (
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

type (
	request = runnelv1.CreateRunRequest
	filter  = runnelv1.ListRunsRequest
)

const (
	waiting   = runnelv1.RunState_RUN_STATE_WAITING
	succeeded = runnelv1.RunState_RUN_STATE_SUCCEEDED
	failed    = runnelv1.RunState_RUN_STATE_FAILED
	cancelled = runnelv1.RunState_RUN_STATE_CANCELLED
)

// caller uses the API with one credential. Those of its methods that return no error require success.
type caller struct {
	*apptest.Clients
	t *testing.T
}

func ask(input string) *request { return &request{Agent: "a", Input: input} }

func turn(session, input string) *request {
	return &request{Agent: "a", Input: input, SessionId: session}
}

// run creates a run, requires the state in which it comes to rest, and returns its ID.
func (c *caller) run(want runnelv1.RunState, r *request) string {
	c.t.Helper()
	return c.await(want, c.Begin(c.t, r)).GetId()
}

func (c *caller) await(want runnelv1.RunState, id string) *runnelv1.Run {
	c.t.Helper()
	run := c.Wait(c.t, id)
	require.Equal(c.t, want, run.GetState(), run.GetError())
	return run
}

func (c *caller) getRun(id string) (*runnelv1.Run, error) {
	return c.GetRun(c.t.Context(), &runnelv1.GetRunRequest{RunId: id})
}

func (c *caller) cancel(id string) (*runnelv1.Run, error) {
	return c.CancelRun(c.t.Context(), &runnelv1.CancelRunRequest{RunId: id})
}

func (c *caller) retry(id string) (*runnelv1.Run, error) {
	return c.RetryRun(c.t.Context(), &runnelv1.RetryRunRequest{RunId: id})
}

// approve approves a run's first call.
func (c *caller) approve(id string) (*runnelv1.Run, error) {
	return c.ResolveToolCall(c.t.Context(), &runnelv1.ResolveToolCallRequest{
		RunId: id, CallId: "call_1",
		Answer: &runnelv1.ResolveToolCallRequest_Approve_{Approve: &runnelv1.ResolveToolCallRequest_Approve{}},
	})
}

// deny denies a run's first call.
func (c *caller) deny(id string) (*runnelv1.Run, error) {
	return c.ResolveToolCall(c.t.Context(), &runnelv1.ResolveToolCallRequest{
		RunId: id, CallId: "call_1",
		Answer: &runnelv1.ResolveToolCallRequest_Deny_{Deny: &runnelv1.ResolveToolCallRequest_Deny{}},
	})
}

func (c *caller) deleteRun(id string) error {
	return errorOf(c.DeleteRun(c.t.Context(), &runnelv1.DeleteRunRequest{RunId: id}))
}

func (c *caller) watch(id string, after int64) ([]*runnelv1.Event, error) {
	return drain(c.WatchRun(c.t.Context(), &runnelv1.WatchRunRequest{RunId: id, AfterSequence: after}))
}

// readResult returns the pieces of the result of a run's first call.
func (c *caller) readResult(id string) (pieces []*runnelv1.ReadToolResultResponse, _ error) {
	next := &runnelv1.ReadToolResultRequest{RunId: id, CallId: "call_1"}
	for {
		piece, err := c.ReadToolResult(c.t.Context(), next)
		if err != nil {
			return nil, err
		}
		pieces = append(pieces, piece)
		next.Offset = piece.GetNextOffset()
		if next.GetOffset() == 0 {
			return pieces, nil
		}
	}
}

// The lists are read in small pages, so that every test also tests paging.
const pageSize = 3

func (c *caller) listRuns(f *filter) ([]*runnelv1.Run, error) {
	next := proto.CloneOf(f)
	next.PageSize = pageSize
	return allPages(func(token string) ([]*runnelv1.Run, string, error) {
		next.PageToken = token
		page, err := c.ListRuns(c.t.Context(), next)
		return page.GetRuns(), page.GetNextPageToken(), err
	})
}

func (c *caller) runIDs(f *filter) []string {
	c.t.Helper()
	runs, err := c.listRuns(f)
	require.NoError(c.t, err)
	return idsOf(runs)
}

func (c *caller) getSession(id string) (*runnelv1.Session, error) {
	return c.GetSession(c.t.Context(), &runnelv1.GetSessionRequest{SessionId: id})
}

func (c *caller) deleteSession(id string) error {
	return errorOf(c.DeleteSession(c.t.Context(), &runnelv1.DeleteSessionRequest{SessionId: id}))
}

func (c *caller) listSessions() ([]*runnelv1.Session, error) {
	return allPages(func(token string) ([]*runnelv1.Session, string, error) {
		page, err := c.ListSessions(c.t.Context(), &runnelv1.ListSessionsRequest{PageSize: pageSize, PageToken: token})
		return page.GetSessions(), page.GetNextPageToken(), err
	})
}

func (c *caller) sessionIDs() []string {
	c.t.Helper()
	sessions, err := c.listSessions()
	require.NoError(c.t, err)
	return idsOf(sessions)
}

func (c *caller) listMessages(session string) ([]*runnelv1.Message, error) {
	return allPages(func(token string) ([]*runnelv1.Message, string, error) {
		page, err := c.ListMessages(c.t.Context(),
			&runnelv1.ListMessagesRequest{SessionId: session, PageSize: pageSize, PageToken: token})
		return page.GetMessages(), page.GetNextPageToken(), err
	})
}

func (c *caller) messageTexts(session string) (texts []string) {
	c.t.Helper()
	messages, err := c.listMessages(session)
	require.NoError(c.t, err)
	for _, message := range messages {
		texts = append(texts, message.GetText())
	}
	return texts
}

func batchOf(inputs ...string) *runnelv1.CreateBatchRequest {
	upload := &runnelv1.CreateBatchRequest{Spec: &runnelv1.BatchSpec{Run: &request{Agent: "a"}}}
	for _, input := range inputs {
		upload.Items = append(upload.Items, &runnelv1.BatchItem{Input: input, MetadataJson: `{"kept":true}`})
	}
	return upload
}

func (c *caller) upload(whole *runnelv1.CreateBatchRequest) (*runnelv1.Batch, error) {
	stream, err := c.CreateBatch(c.t.Context())
	if err != nil {
		return nil, err
	}
	_ = stream.Send(whole) // CloseAndRecv has the cause of a failure
	return stream.CloseAndRecv()
}

func (c *caller) submit(whole *runnelv1.CreateBatchRequest) string {
	c.t.Helper()
	batch, err := c.upload(whole)
	require.NoError(c.t, err)
	return batch.GetId()
}

// runBatch submits a batch, and returns its ID once it has ended or paused.
func (c *caller) runBatch(whole *runnelv1.CreateBatchRequest) string {
	c.t.Helper()
	return c.awaitBatch(c.submit(whole)).GetId()
}

// awaitBatch returns a batch once it has ended or paused.
func (c *caller) awaitBatch(id string) *runnelv1.Batch {
	c.t.Helper()
	states, err := drain(c.WatchBatch(c.t.Context(), &runnelv1.WatchBatchRequest{BatchId: id}))
	require.NoError(c.t, err)
	return states[len(states)-1]
}

func (c *caller) getBatch(id string) (*runnelv1.Batch, error) {
	return c.GetBatch(c.t.Context(), &runnelv1.GetBatchRequest{BatchId: id})
}

func (c *caller) setBatchBudget(id string, tokens int64) (*runnelv1.Batch, error) {
	return c.UpdateBatch(c.t.Context(),
		&runnelv1.UpdateBatchRequest{BatchId: id, Budget: &runnelv1.Budget{Tokens: tokens}})
}

func (c *caller) retryBatch(id string) (*runnelv1.Batch, error) {
	return c.RetryBatch(c.t.Context(), &runnelv1.RetryBatchRequest{BatchId: id})
}

func (c *caller) deleteBatch(id string) error {
	return errorOf(c.DeleteBatch(c.t.Context(), &runnelv1.DeleteBatchRequest{BatchId: id}))
}

func (c *caller) listBatches() ([]*runnelv1.Batch, error) {
	return allPages(func(token string) ([]*runnelv1.Batch, string, error) {
		page, err := c.ListBatches(c.t.Context(), &runnelv1.ListBatchesRequest{PageSize: pageSize, PageToken: token})
		return page.GetBatches(), page.GetNextPageToken(), err
	})
}

func (c *caller) batchIDs() []string {
	c.t.Helper()
	batches, err := c.listBatches()
	require.NoError(c.t, err)
	return idsOf(batches)
}

func (c *caller) streamResults(id string, first int64) ([]*runnelv1.BatchResult, error) {
	from := &runnelv1.StreamBatchResultsRequest{BatchId: id, FirstIndex: first}
	return drain(c.StreamBatchResults(c.t.Context(), from))
}

// results returns a batch's results as they are now.
func (c *caller) results(id string) []*runnelv1.BatchResult {
	c.t.Helper()
	results, err := c.streamResults(id, 0)
	require.NoError(c.t, err)
	return results
}

func (c *caller) outputs(batch string) (outputs []string) {
	c.t.Helper()
	for _, result := range c.results(batch) {
		outputs = append(outputs, result.GetOutput())
	}
	return outputs
}

func drain[T any](stream grpc.ServerStreamingClient[T], err error) (all []*T, _ error) {
	for err == nil {
		var one *T
		one, err = stream.Recv()
		if err == nil {
			all = append(all, one)
		}
	}
	if errors.Is(err, io.EOF) {
		return all, nil
	}
	return all, err
}

func allPages[T any](read func(token string) ([]T, string, error)) (all []T, _ error) {
	for token := ""; ; {
		page, next, err := read(token)
		all = append(all, page...)
		if err != nil || next == "" {
			return all, err
		}
		token = next
	}
}

func idsOf[T interface{ GetId() string }](things []T) (ids []string) {
	for _, thing := range things {
		ids = append(ids, thing.GetId())
	}
	return ids
}

func errorOf[T any](_ T, err error) error { return err }

// reasonOf returns the reason in an error's ErrorInfo. Without one, it returns the error's text, or "" for nil.
func reasonOf(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.GetReason()
		}
	}
	return status.Convert(err).Message()
}

func requireReason(t *testing.T, want string, err error) {
	t.Helper()
	require.Equal(t, want, reasonOf(err), "%v", err)
}
