//go:build linux

package wide

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/runnel-dev/runnel/bench/loop"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

type eventStream = grpc.ServerStreamingClient[runnelv1.Event]

// words is an answer as the fixture writes it, a token each.
func words(tokens int) []string {
	all := make([]string, tokens)
	for i := range all {
		all[i] = fmt.Sprintf("w%d ", i)
	}
	all[tokens-1] = "tomorrow."
	return all
}

// The answer to the support task.
var (
	supportTokens = words(64)
	supportAnswer = strings.Join(supportTokens, "")
)

func task(agent string) *runnelv1.CreateRunRequest {
	return &runnelv1.CreateRunRequest{Agent: agent, Input: loop.Prompt}
}

// transcript checks a run's events, from the first on.
type transcript struct {
	text strings.Builder
	last *runnelv1.Event
}

func (t *transcript) add(event *runnelv1.Event) error {
	if event.GetSequence() != t.last.GetSequence()+1 {
		return fmt.Errorf("event %d follows event %d", event.GetSequence(), t.last.GetSequence())
	}
	t.text.WriteString(event.GetTextDelta().GetText())
	t.last = event
	return nil
}

// until reads up to the first event that stop accepts, which must come.
func (t *transcript) until(stream eventStream, stop func(*runnelv1.Event) bool) error {
	for {
		event, err := stream.Recv()
		if err != nil {
			return fmt.Errorf("after %v: %w", t.last, err)
		}
		if err := t.add(event); err != nil || stop(event) {
			return err
		}
	}
}

// finish reads the rest of a stream, and requires the answer.
func (t *transcript) finish(stream eventStream, answer string) error {
	if err := t.until(stream, func(*runnelv1.Event) bool { return false }); !errors.Is(err, io.EOF) {
		return err
	}
	return t.check(answer)
}

func (t *transcript) check(answer string) error {
	end := t.last.GetRunFinished()
	if end.GetState() != runnelv1.RunState_RUN_STATE_SUCCEEDED || end.GetOutput() != answer ||
		t.text.String() != answer {
		return fmt.Errorf("streamed %.200q and ended with %v", t.text.String(), t.last)
	}
	return nil
}

func isText(event *runnelv1.Event) bool    { return event.GetTextDelta() != nil }
func isWaiting(event *runnelv1.Event) bool { return event.GetRunWaiting() != nil }

// stream makes a run with StreamRun, requires the answer and returns the run's ID.
func (r *rig) stream(ctx context.Context, request *runnelv1.CreateRunRequest, answer string) (string, error) {
	events, err := r.StreamRun(ctx, request)
	if err != nil {
		return "", err
	}
	var t transcript
	err = t.finish(events, answer)
	return t.last.GetRunId(), err
}

// support is the support task through StreamRun.
func (r *rig) support(agent string) job {
	return func(ctx context.Context, _ int) error {
		_, err := r.stream(ctx, task(agent), supportAnswer)
		return err
	}
}

// createAndWait returns a new run once it has ended or is waiting.
func (r *rig) createAndWait(ctx context.Context, agent string) (*runnelv1.Run, error) {
	run, err := r.CreateRun(ctx, task(agent))
	if err != nil {
		return nil, err
	}
	return r.WaitRun(ctx, &runnelv1.WaitRunRequest{RunId: run.GetId()})
}

func (r *rig) approve(ctx context.Context, waiting *runnelv1.Event) error {
	_, err := r.ResolveToolCall(ctx, &runnelv1.ResolveToolCallRequest{
		RunId: waiting.GetRunId(), CallId: waiting.GetRunWaiting().GetPendingCalls()[0].GetId(),
		Answer: &runnelv1.ResolveToolCallRequest_Approve_{Approve: &runnelv1.ResolveToolCallRequest_Approve{}},
	})
	return err
}

// answered requires a call to have returned a run with the support task's answer.
func answered(run *runnelv1.Run, err error) error {
	if err == nil && (run.GetState() != runnelv1.RunState_RUN_STATE_SUCCEEDED || run.GetOutput() != supportAnswer) {
		return fmt.Errorf("the run has no right answer: %v", run)
	}
	return err
}

func fetch(ctx context.Context, method, url, contentType, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", contentType)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, url, response.Status, reply)
	}
	return reply, err
}

var taskJSON = protojson.Format(task("instant"))

// overHTTP is CreateRun and WaitRun as JSON.
func (r *rig) overHTTP(ctx context.Context, _ int) error {
	call := func(method, path, body string) (*runnelv1.Run, error) {
		reply, err := fetch(ctx, method, "http://"+r.front.HTTPAddr+path, "application/json", body)
		if err != nil {
			return nil, err
		}
		run := new(runnelv1.Run)
		return run, protojson.Unmarshal(reply, run)
	}
	run, err := call(http.MethodPost, "/v1/runs", taskJSON)
	if err != nil {
		return err
	}
	return answered(call(http.MethodGet, "/v1/runs/"+run.GetId()+":wait", ""))
}

func (r *rig) overSSE(ctx context.Context, _ int) error {
	return r.postForEvents(ctx, "/v1/runs:stream", "application/json", taskJSON)
}

func (r *rig) overForm(ctx context.Context, _ int) error {
	const form = "--x\r\nContent-Disposition: form-data; name=\"message\"\r\n\r\n" + loop.Prompt + "\r\n--x--\r\n"
	return r.postForEvents(ctx, "/agents/instant/runs", "multipart/form-data; boundary=x", form)
}

func (r *rig) postForEvents(ctx context.Context, path, contentType, body string) error {
	reply, err := fetch(ctx, http.MethodPost, "http://"+r.front.HTTPAddr+path, contentType, body)
	if err != nil {
		return err
	}
	var t transcript
	for line := range strings.Lines(string(reply)) {
		if data, ok := strings.CutPrefix(line, "data: "); ok {
			event := new(runnelv1.Event)
			if err := errors.Join(protojson.Unmarshal([]byte(data), event), t.add(event)); err != nil {
				return err
			}
		}
	}
	return t.check(supportAnswer)
}
