package api

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// handlers has one method for each RPC. It embeds the Unsafe interfaces in place of the Unimplemented
// structs, so that the package does not compile while an RPC lacks its method.
type handlers struct {
	runnelv1.UnsafeRunServiceServer
	runnelv1.UnsafeSessionServiceServer
	runnelv1.UnsafeBatchServiceServer
	runnelv1.UnsafeCatalogServiceServer
	runnelv1.UnsafeUsageServiceServer
	runnelv1.UnsafeUserServiceServer
	runnelv1.UnsafeScheduleServiceServer
	*Server
}

func (h *handlers) CreateRun(ctx context.Context, request *runnelv1.CreateRunRequest) (*runnelv1.Run, error) {
	return serveUnary(ctx, h.Server, h.service.CreateRun, request)
}

func (h *handlers) StreamRun(
	request *runnelv1.CreateRunRequest, stream grpc.ServerStreamingServer[runnelv1.Event],
) error {
	return serveStream(h.Server, h.service.StreamRun, request, stream)
}

func (h *handlers) WatchRun(
	request *runnelv1.WatchRunRequest, stream grpc.ServerStreamingServer[runnelv1.Event],
) error {
	return serveStream(h.Server, h.service.WatchRun, request, stream)
}

func (h *handlers) GetRun(ctx context.Context, request *runnelv1.GetRunRequest) (*runnelv1.Run, error) {
	return serveUnary(ctx, h.Server, h.service.GetRun, request)
}

func (h *handlers) WaitRun(ctx context.Context, request *runnelv1.WaitRunRequest) (*runnelv1.Run, error) {
	return serveUnary(ctx, h.Server, h.service.WaitRun, request)
}

func (h *handlers) CancelRun(ctx context.Context, request *runnelv1.CancelRunRequest) (*runnelv1.Run, error) {
	return serveUnary(ctx, h.Server, h.service.CancelRun, request)
}

func (h *handlers) RetryRun(ctx context.Context, request *runnelv1.RetryRunRequest) (*runnelv1.Run, error) {
	return serveUnary(ctx, h.Server, h.service.RetryRun, request)
}

func (h *handlers) ResolveToolCall(
	ctx context.Context, request *runnelv1.ResolveToolCallRequest,
) (*runnelv1.Run, error) {
	return serveUnary(ctx, h.Server, h.service.ResolveToolCall, request)
}

func (h *handlers) ClaimToolCall(ctx context.Context, request *runnelv1.ClaimToolCallRequest) (*emptypb.Empty, error) {
	return serveUnary(ctx, h.Server, h.service.ClaimToolCall, request)
}

func (h *handlers) UpdateRunBudget(
	ctx context.Context, request *runnelv1.UpdateRunBudgetRequest,
) (*runnelv1.Run, error) {
	return serveUnary(ctx, h.Server, h.service.UpdateRunBudget, request)
}

func (h *handlers) GetModelRequest(
	ctx context.Context, request *runnelv1.GetModelRequestRequest,
) (*runnelv1.GetModelRequestResponse, error) {
	return serveUnary(ctx, h.Server, h.service.GetModelRequest, request)
}

func (h *handlers) ReadAttachment(
	ctx context.Context, request *runnelv1.ReadAttachmentRequest,
) (*runnelv1.ReadAttachmentResponse, error) {
	return serveUnary(ctx, h.Server, h.service.ReadAttachment, request)
}

func (h *handlers) ReadToolResult(
	ctx context.Context, request *runnelv1.ReadToolResultRequest,
) (*runnelv1.ReadToolResultResponse, error) {
	return serveUnary(ctx, h.Server, h.service.ReadToolResult, request)
}

func (h *handlers) ListRuns(
	ctx context.Context, request *runnelv1.ListRunsRequest,
) (*runnelv1.ListRunsResponse, error) {
	return serveUnary(ctx, h.Server, h.service.ListRuns, request)
}

func (h *handlers) DeleteRun(ctx context.Context, request *runnelv1.DeleteRunRequest) (*emptypb.Empty, error) {
	return serveUnary(ctx, h.Server, h.service.DeleteRun, request)
}

func (h *handlers) GetSession(ctx context.Context, request *runnelv1.GetSessionRequest) (*runnelv1.Session, error) {
	return serveUnary(ctx, h.Server, h.service.GetSession, request)
}

func (h *handlers) ListSessions(
	ctx context.Context, request *runnelv1.ListSessionsRequest,
) (*runnelv1.ListSessionsResponse, error) {
	return serveUnary(ctx, h.Server, h.service.ListSessions, request)
}

func (h *handlers) ListMessages(
	ctx context.Context, request *runnelv1.ListMessagesRequest,
) (*runnelv1.ListMessagesResponse, error) {
	return serveUnary(ctx, h.Server, h.service.ListMessages, request)
}

func (h *handlers) ForkSession(ctx context.Context, request *runnelv1.ForkSessionRequest) (*runnelv1.Session, error) {
	return serveUnary(ctx, h.Server, h.service.ForkSession, request)
}

func (h *handlers) UpdateSession(
	ctx context.Context, request *runnelv1.UpdateSessionRequest,
) (*runnelv1.Session, error) {
	return serveUnary(ctx, h.Server, h.service.UpdateSession, request)
}

func (h *handlers) DeleteSession(ctx context.Context, request *runnelv1.DeleteSessionRequest) (*emptypb.Empty, error) {
	return serveUnary(ctx, h.Server, h.service.DeleteSession, request)
}

func (h *handlers) CreateBatch(stream grpc.ClientStreamingServer[runnelv1.CreateBatchRequest, runnelv1.Batch]) error {
	return h.serveUpload(stream)
}

func (h *handlers) GetBatch(ctx context.Context, request *runnelv1.GetBatchRequest) (*runnelv1.Batch, error) {
	return serveUnary(ctx, h.Server, h.service.GetBatch, request)
}

func (h *handlers) ListBatches(
	ctx context.Context, request *runnelv1.ListBatchesRequest,
) (*runnelv1.ListBatchesResponse, error) {
	return serveUnary(ctx, h.Server, h.service.ListBatches, request)
}

func (h *handlers) WatchBatch(
	request *runnelv1.WatchBatchRequest, stream grpc.ServerStreamingServer[runnelv1.Batch],
) error {
	return serveStream(h.Server, h.service.WatchBatch, request, stream)
}

func (h *handlers) StreamBatchResults(
	request *runnelv1.StreamBatchResultsRequest, stream grpc.ServerStreamingServer[runnelv1.BatchResult],
) error {
	return serveStream(h.Server, h.service.StreamBatchResults, request, stream)
}

func (h *handlers) UpdateBatch(ctx context.Context, request *runnelv1.UpdateBatchRequest) (*runnelv1.Batch, error) {
	return serveUnary(ctx, h.Server, h.service.UpdateBatch, request)
}

func (h *handlers) RetryBatch(ctx context.Context, request *runnelv1.RetryBatchRequest) (*runnelv1.Batch, error) {
	return serveUnary(ctx, h.Server, h.service.RetryBatch, request)
}

func (h *handlers) CancelBatch(ctx context.Context, request *runnelv1.CancelBatchRequest) (*runnelv1.Batch, error) {
	return serveUnary(ctx, h.Server, h.service.CancelBatch, request)
}

func (h *handlers) DeleteBatch(ctx context.Context, request *runnelv1.DeleteBatchRequest) (*emptypb.Empty, error) {
	return serveUnary(ctx, h.Server, h.service.DeleteBatch, request)
}

func (h *handlers) EraseUser(ctx context.Context, request *runnelv1.EraseUserRequest) (*emptypb.Empty, error) {
	return serveUnary(ctx, h.Server, h.service.EraseUser, request)
}

func (h *handlers) GetUsage(
	ctx context.Context, request *runnelv1.GetUsageRequest,
) (*runnelv1.GetUsageResponse, error) {
	return serveUnary(ctx, h.Server, h.service.GetUsage, request)
}

func (h *handlers) ListSchedules(
	ctx context.Context, request *runnelv1.ListSchedulesRequest,
) (*runnelv1.ListSchedulesResponse, error) {
	return serveUnary(ctx, h.Server, h.service.ListSchedules, request)
}

func (h *handlers) FireSchedule(ctx context.Context, request *runnelv1.FireScheduleRequest) (*runnelv1.Run, error) {
	return serveUnary(ctx, h.Server, h.service.FireSchedule, request)
}

func (h *handlers) ListAgents(
	ctx context.Context, request *runnelv1.ListAgentsRequest,
) (*runnelv1.ListAgentsResponse, error) {
	return serveUnary(ctx, h.Server, h.service.ListAgents, request)
}

func (h *handlers) ListTools(
	ctx context.Context, request *runnelv1.ListToolsRequest,
) (*runnelv1.ListToolsResponse, error) {
	return serveUnary(ctx, h.Server, h.service.ListTools, request)
}

func (h *handlers) ListWorkers(
	ctx context.Context, request *runnelv1.ListWorkersRequest,
) (*runnelv1.ListWorkersResponse, error) {
	return serveUnary(ctx, h.Server, h.service.ListWorkers, request)
}

func (h *handlers) ReconnectServer(
	ctx context.Context, request *runnelv1.ReconnectServerRequest,
) (*runnelv1.ListWorkersResponse, error) {
	return serveUnary(ctx, h.Server, h.service.ReconnectServer, request)
}

func (h *handlers) BeginSignIn(
	ctx context.Context, request *runnelv1.BeginSignInRequest,
) (*runnelv1.BeginSignInResponse, error) {
	return serveUnary(ctx, h.Server, h.service.BeginSignIn, request)
}

func (h *handlers) FinishSignIn(
	ctx context.Context, request *runnelv1.FinishSignInRequest,
) (*runnelv1.FinishSignInResponse, error) {
	return serveUnary(ctx, h.Server, h.service.FinishSignIn, request)
}

func (h *handlers) SignOut(ctx context.Context, request *runnelv1.SignOutRequest) (*runnelv1.SignOutResponse, error) {
	return serveUnary(ctx, h.Server, h.service.SignOut, request)
}
