package e2etest

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/testkit"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Grpcurl starts the real grpcurl on a method, such as "RunService/GetRun", with a JSON request.
func (s *Server) Grpcurl(method, request string) *Process {
	t := s.project.t
	t.Helper()
	return Launch(t,
		s.project.Program(testkit.Tool(t, "grpcurl"), "-plaintext", "-d", request, s.Addr, "runnel.v1."+method))
}

// Decode reads a series of JSON messages, as grpcurl and --json print them. It ignores a last one
// that was cut short.
func Decode[T any, P interface {
	*T
	proto.Message
}](t testing.TB, text string) (messages []P) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	for {
		var raw json.RawMessage
		if decoder.Decode(&raw) != nil {
			require.NotEmpty(t, messages, "no JSON in %q", text)
			return messages
		}
		message := P(new(T))
		require.NoError(t, protojson.Unmarshal(raw, message))
		messages = append(messages, message)
	}
}

// Reattach starts a run with grpcurl, kills grpcurl at the first piece of text, calls meanwhile, and watches the
// rest with another grpcurl. It requires that the two streams together are exactly the run's log, and returns the
// run. The model must not finish its answer before meanwhile is called.
func (s *Server) Reattach(request string, meanwhile func()) *runnelv1.Run {
	t := s.project.t
	t.Helper()
	first := s.Grpcurl("RunService/StreamRun", request)
	first.Stdout.Await(`(?s)"textDelta".*?\n}\n`)
	first.Kill()
	before := Decode[runnelv1.Event](t, first.Stdout.String())
	last := before[len(before)-1]
	require.Nil(t, last.GetRunFinished())
	meanwhile()

	watch := func(after int64) []*runnelv1.Event {
		request := protojson.Format(&runnelv1.WatchRunRequest{RunId: last.GetRunId(), AfterSequence: after})
		return Decode[runnelv1.Event](t, s.Grpcurl("RunService/WatchRun", request).Wait().OK())
	}
	seen := append(before, watch(last.GetSequence())...)
	whole := watch(0)
	require.Len(t, seen, len(whole))
	for i, event := range seen {
		require.EqualValues(t, i+1, event.GetSequence())
		require.True(t, proto.Equal(whole[i], event), "streamed %v, but the log has %v", event, whole[i])
	}
	require.NotNil(t, seen[len(seen)-1].GetRunFinished())
	return Decode[runnelv1.Run](t, s.Grpcurl("RunService/GetRun", `{"run_id":"`+last.GetRunId()+`"}`).Wait().OK())[0]
}
