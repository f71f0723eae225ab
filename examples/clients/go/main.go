// Command go runs an agent and follows it to its end, through dropped connections and approvals.
package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

var lines = bufio.NewScanner(os.Stdin)

func main() {
	if err := run(cmp.Or(strings.Join(os.Args[1:], " "), "Save a note on ticket T-100.")); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func connect(server string) (*grpc.ClientConn, error) {
	serviceConfig, err := os.ReadFile("proto/service_config.json")
	if err != nil {
		return nil, err
	}
	security := credentials.NewTLS(nil)
	if strings.HasPrefix(server, "127.0.0.1:") || strings.HasPrefix(server, "localhost:") {
		security = insecure.NewCredentials()
	}
	return grpc.NewClient(server, grpc.WithTransportCredentials(security),
		grpc.WithDefaultServiceConfig(string(serviceConfig)),
		// Keepalive pings find a connection that has died without being closed.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second}))
}

func run(prompt string) error {
	conn, err := connect(cmp.Or(os.Getenv("RUNNEL_SERVER"), "127.0.0.1:7070"))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx := context.Background()
	if key := os.Getenv("RUNNEL_API_KEY"); key != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+key)
	}
	f := follower{
		runs: runnelv1.NewRunServiceClient(conn),
		// The request is made once. However often it is sent, its request_id starts only one run.
		request: &runnelv1.CreateRunRequest{Agent: "support-agent", Input: prompt, RequestId: rand.Text()},
	}
	for {
		err = f.follow(ctx)
		if status.Code(err) != codes.Unavailable {
			return err
		}
		fmt.Fprintln(os.Stderr, "\nReconnecting:", status.Convert(err).Message())
		time.Sleep(time.Second)
	}
}

// follower keeps what must outlive a connection.
type follower struct {
	runs    runnelv1.RunServiceClient
	request *runnelv1.CreateRunRequest
	runID   string
	after   int64
	draft   string
}

// follow goes on from wherever the last attempt stopped.
func (f *follower) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // This ends the stream.
	if f.runID == "" {
		created, err := f.runs.CreateRun(ctx, f.request)
		if err != nil {
			return err
		}
		f.runID = created.GetId()
	}
	stream, err := f.runs.WatchRun(ctx, &runnelv1.WatchRunRequest{RunId: f.runID, AfterSequence: f.after})
	if err != nil {
		return err
	}
	for {
		event, err := stream.Recv()
		if err != nil {
			return err
		}
		switch kind := event.GetKind().(type) {
		case *runnelv1.Event_TextDelta:
			f.draft += kind.TextDelta.GetText()
			preview(f.draft)
		case *runnelv1.Event_TurnVoided: // the model broke off, and starts the turn again
			f.draft = ""
			preview("")
		case *runnelv1.Event_TurnFinished:
			preview("")
			if f.draft != "" {
				fmt.Println(visible(f.draft))
			}
			f.draft = ""
		case *runnelv1.Event_ToolCallPending:
			if err := f.answer(ctx, kind.ToolCallPending.GetCall()); err != nil {
				return err
			}
		case *runnelv1.Event_RunFinished:
			if kind.RunFinished.GetState() != runnelv1.RunState_RUN_STATE_SUCCEEDED {
				return fmt.Errorf("the run did not succeed: %s", visible(kind.RunFinished.GetError()))
			}
			return nil
		}
		f.after = event.GetSequence() // Set last, so that an event whose handling failed is sent again.
	}
}

func (f *follower) answer(ctx context.Context, call *runnelv1.ToolCall) error {
	request := &runnelv1.ResolveToolCallRequest{RunId: f.runID, CallId: call.GetId(), InputRound: call.GetInputRound()}
	request.Answer = &runnelv1.ResolveToolCallRequest_Deny_{
		Deny: &runnelv1.ResolveToolCallRequest_Deny{Reason: "The user declined."},
	}
	if call.GetState() == runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_APPROVAL {
		fmt.Fprintf(os.Stderr, "Allow %s %s? [y/N] ", visible(call.GetName()), visible(call.GetArgumentsJson()))
		if lines.Scan() && strings.TrimSpace(lines.Text()) == "y" {
			request.Answer = &runnelv1.ResolveToolCallRequest_Approve_{
				Approve: &runnelv1.ResolveToolCallRequest_Approve{},
			}
		}
	}
	_, err := f.runs.ResolveToolCall(ctx, request)
	if status.Code(err) == codes.FailedPrecondition { // someone else answered, or the run ended
		fmt.Fprintln(os.Stderr, "Too late:", status.Convert(err).Message())
		return nil
	}
	return err
}

var control = regexp.MustCompile(`[^\P{Cc}\n\t]|[\x{202a}-\x{202e}\x{2066}-\x{2069}]`)

// visible escapes the characters with which a model could redraw or reorder an approval prompt.
func visible(text string) string {
	return control.ReplaceAllStringFunc(text, func(c string) string {
		return strings.Trim(strconv.QuoteToASCII(c), `"`)
	})
}

// preview shows the end of the turn in progress, on a line that the next preview replaces.
func preview(draft string) {
	end := strings.ToValidUTF8(draft[max(0, len(draft)-70):], "")
	fmt.Fprintf(os.Stderr, "\r%-70s\r", visible(strings.Join(strings.Fields(end), " ")))
}
