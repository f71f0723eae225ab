package faults

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// These are the limits in deploy/kubernetes.
const (
	workerMiB   = 2048
	frontendMiB = 1024
)

// smallMiB is the limit in the tests. Without admission by bytes, each of them takes a process far above it.
const smallMiB = 192

// BenchmarkMemory reports the peak resident size of a process under a load of large things.
func BenchmarkMemory(b *testing.B) {
	for _, transport := range bulkTransports {
		b.Run("50 results of 30 MB/"+transport, func(b *testing.B) { largeResults(b, transport, 50, 30e6, workerMiB) })
	}
	b.Run("40 PDFs of 11 MiB/2 GiB", func(b *testing.B) { largeAttachments(b, 40, 11*mib, workerMiB) })
	b.Run("40 PDFs of 11 MiB/1 GiB", func(b *testing.B) { largeAttachments(b, 40, 11*mib, 1024) })
	b.Run("200 stalled watchers", func(b *testing.B) { stalledWatchers(b, 200, frontendMiB) })
	b.Run("200 stalled watchers/history", func(b *testing.B) { stalledWatchers(b, 200, frontendMiB, withHistory) })
	b.Run("40 PDFs of 11 MiB/history", func(b *testing.B) { largeAttachments(b, 40, 11*mib, 1024, withHistory) })
}

func TestLargeResultsStayWithinAWorkersMemory(t *testing.T) {
	t.Parallel()
	for _, transport := range bulkTransports {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			largeResults(t, transport, 14, 8e6, smallMiB)
		})
	}
}

func TestLargeAttachmentsStayWithinAWorkersMemory(t *testing.T) {
	t.Parallel()
	largeAttachments(t, 16, 6*mib, smallMiB)
}

func TestStalledWatchersStayWithinAFrontendsMemory(t *testing.T) {
	t.Parallel()
	stalledWatchers(t, 150, smallMiB)
}

func TestRunsThatWaitForMemoryHoldUpNoSmallRunAndCanLeave(t *testing.T) {
	t.Parallel()
	asked := make(chan struct{})
	s := newMemoryStage(t, frontendMiB, func(ctx context.Context, c scripted.Conversation) scripted.Reply {
		if c.Input() == "Stall." {
			close(asked)
			<-ctx.Done()
		}
		return scripted.Say("Done.")
	})
	worker := s.serve("worker", smallMiB)
	oversized := withPDF(15 * mib) // It is more than all large runs may have together.
	oversized.Input = "Stall."
	first := s.Begin(t, oversized)
	receive(t, "the oversized run to begin", asked)
	cancelled := s.Begin(t, withPDF(mib))
	handedOver := s.Begin(t, withPDF(mib))

	s.allSucceed(s.Begin(t, &runnelv1.CreateRunRequest{Agent: "plain", Input: "Go."}))
	run, err := s.GetRun(t.Context(), &runnelv1.GetRunRequest{RunId: handedOver})
	require.NoError(t, err)
	require.EqualValues(t, 1, run.GetLastSequence(), "it has not begun")
	require.Greater(t, s.admitted(worker, "runs"), 13.0*mib)

	_, err = s.CancelRun(t.Context(), &runnelv1.CancelRunRequest{RunId: cancelled})
	require.NoError(t, err)
	require.Equal(t, runnelv1.RunState_RUN_STATE_CANCELLED, s.Wait(t, cancelled).GetState())

	worker.Stop().OK()
	_, err = s.CancelRun(t.Context(), &runnelv1.CancelRunRequest{RunId: first})
	require.NoError(t, err)
	next := s.serve("worker", smallMiB)
	s.allSucceed(handedOver)
	testkit.Eventually(t, "every share is released", func() bool { return s.admitted(next, "runs") == 0 })
}

func TestRunsThatOutgrowAWorkerTakeTurnsAndRepeatNoCall(t *testing.T) {
	t.Parallel()
	const runs, turns, callsPerTurn = 10, 3, 10
	var begun sync.WaitGroup
	begun.Add(runs)
	s := newMemoryStage(t, frontendMiB, func(_ context.Context, c scripted.Conversation) (reply scripted.Reply) {
		done := len(c.Results())
		if done == 0 {
			begun.Done()
			begun.Wait()
		}
		if done == turns*callsPerTurn {
			return scripted.Say("Done.")
		}
		for n := range callsPerTurn {
			reply = reply.Call(c.Tools[0].Name, fmt.Sprintf(`{"bytes": %d, "n": %d}`, 100_000+done+n, done+n))
		}
		return reply
	})
	worker := s.serve("worker", smallMiB)
	var ids []string
	for range runs {
		ids = append(ids, s.Begin(t, &runnelv1.CreateRunRequest{Agent: "json", Input: "Go."}))
	}
	s.allSucceed(ids...)
	var claims, sent int
	for _, id := range ids {
		for _, event := range s.Events(t, id, nil) {
			if event.GetRunStarted() != nil {
				claims++
			}
			if event.GetToolCallStarted() != nil {
				sent++
			}
		}
	}
	require.Greater(t, claims, runs)
	require.Equal(t, runs*turns*callsPerTurn, sent)
	s.staysWithin(worker, smallMiB)
}

func TestLongSessionsStayWithinAWorkersMemory(t *testing.T) {
	t.Parallel()
	s := newMemoryStage(t, frontendMiB, thinking(100*time.Millisecond), withHistory)
	turn := func(request func() *runnelv1.CreateRunRequest) (ids []string) {
		for n := range 16 {
			next := request()
			next.SessionId = fmt.Sprint("session-", n)
			ids = append(ids, s.Begin(t, next))
		}
		return ids
	}
	first := s.serve("worker", workerMiB)
	s.allSucceed(turn(func() *runnelv1.CreateRunRequest { return withPDF(5 * mib) })...)
	s.awaitMoved()
	first.Stop().OK()
	ids := turn(func() *runnelv1.CreateRunRequest { return &runnelv1.CreateRunRequest{Agent: "plain", Input: "More."} })
	worker := s.serve("worker", smallMiB)
	s.allSucceed(ids...)
	s.staysWithin(worker, smallMiB)
}

// allAtOnce makes calls at the same time. Each that is refused for lack of room is sent again, as a client would.
func allAtOnce(t *testing.T, count int, call func() error) {
	var calls errgroup.Group
	for range count {
		calls.Go(func() error {
			err := call()
			for status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "no room") {
				err = call()
			}
			return err
		})
	}
	require.NoError(t, calls.Wait())
}

func TestLargeRequestsStayWithinAFrontendsMemory(t *testing.T) {
	t.Parallel()
	s := newMemoryStage(t, smallMiB, thinking(0))
	request := withPDF(6 * mib)
	allAtOnce(t, 24, func() error {
		_, err := s.CreateRun(t.Context(), request)
		return err
	})
	s.staysWithin(s.frontend, smallMiB)
	body, err := protojson.Marshal(request)
	require.NoError(t, err)
	var sent atomic.Int64
	allAtOnce(t, 16, func() error {
		var reader io.Reader = bytes.NewReader(body)
		if sent.Add(1)%2 == 0 {
			reader = io.MultiReader(reader) // This hides the length.
		}
		response, err := http.Post("http://"+s.frontend.HTTPAddr+"/v1/runs", "application/json", reader)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		switch response.StatusCode {
		case http.StatusOK:
			return nil
		case http.StatusTooManyRequests:
			return status.Error(codes.ResourceExhausted, "no room")
		default:
			return errors.New(response.Status)
		}
	})
	s.staysWithin(s.frontend, smallMiB)
}

func TestErasingAUsersLargeRunsStaysWithinAFrontendsMemory(t *testing.T) {
	t.Parallel()
	s := newMemoryStage(t, smallMiB, thinking(0))
	request := withPDF(6 * mib)
	request.User = "ann"
	for range 32 { // There is no worker, so the frontend has to end them.
		s.Begin(t, request)
	}
	_, err := s.EraseUser(t.Context(), &runnelv1.EraseUserRequest{User: "ann"})
	require.NoError(t, err)
	s.staysWithin(s.frontend, smallMiB)
}

func TestAStreamDoesNotKeepItsRunsAttachments(t *testing.T) {
	t.Parallel()
	s := newMemoryStage(t, smallMiB, thinking(0))
	request := withPDF(6 * mib)
	for range 32 { // There is no worker, so all stay open.
		stream, err := s.StreamRun(t.Context(), request)
		require.NoError(t, err)
		_, err = stream.Recv()
		require.NoError(t, err)
	}
	s.staysWithin(s.frontend, smallMiB)
}

func TestStalledReadersOfALargeRunGiveWayToHealthyOnes(t *testing.T) {
	t.Parallel()
	ways := map[string]func(s *memoryStage, id string){
		"HTTP": func(s *memoryStage, id string) { s.stall("/v1/runs/" + id) },
		"gRPC": func(s *memoryStage, id string) {
			// A window of a fixed size makes the client take no more of a reply than it is asked for.
			conn := s.frontend.Dial(grpc.WithStaticStreamWindowSize(64 << 10)).Conn
			stream, err := conn.NewStream(s.t.Context(), &grpc.StreamDesc{}, runnelv1.RunService_GetRun_FullMethodName)
			require.NoError(s.t, err)
			require.NoError(s.t, stream.SendMsg(&runnelv1.GetRunRequest{RunId: id}))
		},
	}
	for name, stall := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, id := largeRun(t, smallMiB)
			for stalled := range 5 { // They leave no room for a sixth.
				stall(s, id)
				testkit.Eventually(t, "the stalled client holds its reply", func() bool {
					return s.admitted(s.frontend, "calls") > float64(stalled+1)*3.5e6
				})
			}
			allAtOnce(t, 40, func() error {
				_, err := s.GetRun(t.Context(), &runnelv1.GetRunRequest{RunId: id})
				return err
			})
			s.staysWithin(s.frontend, smallMiB)
		})
	}
}

// largeResults has runs call a tool at the same time. Each then stays on the worker until all have their results.
func largeResults(t testing.TB, transport string, runs, size, limitMiB int) {
	var answered sync.WaitGroup
	answered.Add(runs)
	s := newMemoryStage(t, frontendMiB, func(ctx context.Context, c scripted.Conversation) scripted.Reply {
		if len(c.Results()) > 0 {
			answered.Done()
			answered.Wait()
		}
		return fetching(1, size)(ctx, c)
	})
	var ids []string
	for range runs {
		ids = append(ids, s.Begin(t, &runnelv1.CreateRunRequest{Agent: transport, Input: "Go."}))
	}
	worker := s.serve("worker", limitMiB)
	s.allSucceed(ids...)
	for _, id := range ids {
		require.Greater(t, s.Wait(t, id).GetToolCalls()[0].GetResult().GetSizeBytes(), int64(size))
	}
	s.staysWithin(worker, limitMiB)
}

// thinking is a model that takes its time, so that the runs which a worker admits are there together.
func thinking(pause time.Duration) scripted.Script {
	return func(ctx context.Context, _ scripted.Conversation) scripted.Reply {
		_ = sleep.For(ctx, pause) // The worker may have gone.
		return scripted.Say("Done.")
	}
}

func largeAttachments(t testing.TB, runs, size, limitMiB int, options ...stageOption) {
	s := newMemoryStage(t, frontendMiB, thinking(200*time.Millisecond), options...)
	var ids []string
	for range runs {
		ids = append(ids, s.Begin(t, withPDF(size)))
	}
	worker := s.serve("worker", limitMiB)
	s.allSucceed(ids...)
	s.awaitMoved()
	s.staysWithin(worker, limitMiB)
}

// largeRun returns a stage with a finished run whose log has 3.6 MB.
func largeRun(t testing.TB, limitMiB int, options ...stageOption) (s *memoryStage, id string) {
	s = newMemoryStage(t, limitMiB, fetching(36, 100_000), options...)
	s.serve("worker", workerMiB)
	id = s.Begin(t, &runnelv1.CreateRunRequest{Agent: "json", Input: "Go."})
	s.allSucceed(id)
	s.awaitMoved()
	return s, id
}

func stalledWatchers(t testing.TB, watchers, limitMiB int, options ...stageOption) {
	s, id := largeRun(t, limitMiB, options...)
	for range watchers {
		conn := s.stall("/v1/runs/" + id + ":watch")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil) // Closing its body would read it.
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, response.StatusCode)
	}
	s.allSucceed(id, s.Begin(t, &runnelv1.CreateRunRequest{Agent: "plain", Input: "Go."}))
	s.staysWithin(s.frontend, limitMiB)
}

// stall sends a GET to the frontend, over a connection that takes little of the reply until it is read. The small
// segments keep the kernel from giving the frontend's side a send buffer of megabytes, as it does on loopback.
func (s *memoryStage) stall(path string) net.Conn {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			require.NoError(s.t, syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4096))
			require.NoError(s.t, syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1400))
		})
	}}
	conn, err := dialer.Dial("tcp", s.frontend.HTTPAddr)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n", path)
	require.NoError(s.t, err)
	return conn
}
