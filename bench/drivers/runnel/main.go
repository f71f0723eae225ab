// Command runnel times the support task through StreamRun, receiving and checking every event.
// It presents RUNNEL_API_KEY if that is set.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/runnel-dev/runnel/bench/loop"
	"github.com/runnel-dev/runnel/bench/measure"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const address = "127.0.0.1:18070"

func main() {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	key := os.Getenv("RUNNEL_API_KEY")
	withKey := func(ctx context.Context) context.Context {
		if key == "" {
			return ctx
		}
		return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+key)
	}

	measure.Await(func() error {
		health, err := healthv1.NewHealthClient(conn).Check(withKey(context.Background()),
			&healthv1.HealthCheckRequest{})
		if err == nil && health.GetStatus() != healthv1.HealthCheckResponse_SERVING {
			return fmt.Errorf("health is %s", health.GetStatus())
		}
		return err
	})
	client := runnelv1.NewRunServiceClient(conn)
	measure.Report(func(ctx context.Context, model string) (string, error) {
		// Each of the fixture's models has an agent of the same name.
		stream, err := client.StreamRun(withKey(ctx), &runnelv1.CreateRunRequest{Agent: model, Input: loop.Prompt})
		if err != nil {
			return "", err
		}
		return answer(stream.Recv)
	})
}

// answer reads a stream to its end, and returns the run's output if the events add up to it.
func answer(next func() (*runnelv1.Event, error)) (string, error) {
	var last *runnelv1.Event
	var text strings.Builder
	for {
		event, err := next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return "", err
		}
		if last != nil && event.GetSequence() <= last.GetSequence() {
			return "", fmt.Errorf("event %d follows event %d", event.GetSequence(), last.GetSequence())
		}
		if event.GetTurnVoided() != nil {
			text.Reset() // Only the last turn has text, so all text so far is void.
		}
		text.WriteString(event.GetTextDelta().GetText())
		last = event
	}
	finished := last.GetRunFinished()
	if finished.GetState() != runnelv1.RunState_RUN_STATE_SUCCEEDED {
		return "", fmt.Errorf("the stream did not end in success: %v", last)
	}
	if text.String() != finished.GetOutput() {
		return "", fmt.Errorf("the streamed text %q is not the output %q", text.String(), finished.GetOutput())
	}
	return finished.GetOutput(), nil
}
