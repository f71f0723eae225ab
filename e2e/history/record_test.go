package history_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

var oldBinary = flag.String("record-with", "", "write "+recordingPath+" with this binary; see testdata/README.md")

const (
	// recordingPath is a project's folder, with its data folder and recordingName.
	recordingPath = "testdata/release-0.1.0.zip"
	recordingName = "recording.json"
)

// recording says what is in the recorded store, and what the release that wrote it answered.
type recording struct {
	// Ended has everything that can move at once, and the session and the batch that are at rest.
	Ended subjects
	// Waiting waits for approval in the session "busy", and Queued is in line behind it.
	Waiting, Queued string
	Failed, Keyed   string
	// Replaced is an item of EndedBatch that the release has retried. Its record does not name the retry.
	Replaced string
	// EndedBatch has a request ID. PausedBatch has spent its budget. CutBatch was running when the release stopped.
	EndedBatch, PausedBatch, CutBatch string
	Answers                           answers
	// Conversation is the text of each message of the last request in the session "chat".
	Conversation []string
}

func keyedRequest() *request {
	return &request{
		Agent: "a", Input: "call write {}", RequestId: "order-1", User: "kim", Labels: map[string]string{"team": "red"},
	}
}

func keyedBatch() *runnelv1.CreateBatchRequest {
	upload := batchOf("one", "fail two", "three")
	upload.Spec.RequestId = "day-1"
	return upload
}

// ask leaves out the runs of the agent "b", because the batch that was cut short goes on by itself.
func (r *recording) ask(c *caller) answers {
	a := c.askAbout(r.Ended)
	for question, got := range c.askAbout(subjects{Sessions: []string{"busy"}, Batches: []string{r.PausedBatch}}) {
		a[question] = got
	}
	a["GetRun "+r.Waiting] = one(c.getRun(r.Waiting))
	a["GetRun "+r.Queued] = one(c.getRun(r.Queued))
	a["ListRuns"] = many(c.listRuns(&filter{Agent: "a"}))
	a["ListRuns of kim"] = many(c.listRuns(&filter{User: "kim", Labels: map[string]string{"team": "red"}}))
	a["ListRuns that failed"] = many(c.listRuns(&filter{State: failed}))
	a["ListSessions"] = many(c.listSessions())
	a["the same run again"] = one(c.CreateRun(c.t.Context(), keyedRequest()))
	a["the same batch again"] = one(c.upload(keyedBatch()))
	other := keyedRequest()
	other.Input = "something else"
	a["another run under its request ID"] = one(c.CreateRun(c.t.Context(), other))
	return withoutLaterAdditions(a)
}

// withoutLaterAdditions leaves out what the release did not say: some fields, and the messages of runs that have not
// ended. It also leaves out each run's total usage, provided that is the same as its own.
func withoutLaterAdditions(a answers) answers {
	for question, got := range a {
		for _, message := range got.Messages {
			if fields, _ := message.(map[string]any); reflect.DeepEqual(fields["totalUsage"], fields["usage"]) {
				delete(fields, "totalUsage")
			}
			fields, _ := message.(map[string]any)
			delete(fields, "attachments")
			delete(fields, "blockedByRunId")
			delete(fields, "budgetSpent")
		}
		if !regexp.MustCompile(`^(GetSession|ListSessions|ListMessages)`).MatchString(question) {
			continue
		}
		got.Messages = slices.DeleteFunc(got.Messages, func(message any) bool {
			fields, _ := message.(map[string]any)
			state := fields["runState"]
			for _, added := range []string{"title", "runState", "lastSequence"} {
				delete(fields, added)
			}
			if state != nil {
				delete(fields, "createTime")
			}
			return state == "RUN_STATE_QUEUED" || state == "RUN_STATE_WAITING"
		})
		a[question] = got
	}
	return a
}

func TestRecordAStore(t *testing.T) {
	if *oldBinary == "" {
		return
	}
	w := newWorld(t)
	// With several partitions a move takes many steps, between which a test can kill it.
	project := e2etest.New(t, w.config()+"store: {partitions: 16}")
	project.Binary = *oldBinary
	server := project.Serve()
	c := &caller{Clients: server.Dial(), t: t}
	r := new(recording)
	r.writeSessions(c, w)
	r.writeRuns(c)
	r.writeBatches(c, w)
	for _, state := range []runnelv1.RunState{succeeded, failed, cancelled} {
		r.Ended.Runs = append(r.Ended.Runs, c.runIDs(&filter{State: state})...)
	}
	r.Answers = r.ask(c)
	server.Stop().OK()

	encoded, err := json.Marshal(r)
	require.NoError(t, err)
	project.Write(recordingName, string(encoded))
	// Both of these name things that were on the recording machine only.
	require.NoError(t, os.Remove(filepath.Join(project.Dir, "runnel.yaml")))
	require.NoError(t, os.Remove(redisLock(project)))
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	require.NoError(t, writer.AddFS(os.DirFS(project.Dir)))
	require.NoError(t, writer.Close())
	require.NoError(t, os.WriteFile(recordingPath, archive.Bytes(), 0o644))
}

// redisLock returns the file in which the private Redis's owner notes the folder of its socket.
func redisLock(project *e2etest.Project) string {
	return filepath.Join(project.Dir, config.DataDirName, "redis", "lock")
}

func (r *recording) writeSessions(c *caller, w *world) {
	attached := turn("chat", "read this")
	attached.Attachments = []*runnelv1.Attachment{{MediaType: "image/png", Name: "a.png", Data: picture}}
	c.run(succeeded, attached)
	for _, input := range []string{`call big {"lines":3000}`, "call look {}", "thanks"} {
		c.run(succeeded, turn("chat", input))
	}
	r.Conversation = w.lastTexts()
	r.Ended.Sessions = []string{"chat"}

	c.run(succeeded, turn("busy", "hello"))
	r.Waiting = c.run(waiting, turn("busy", "call pay {}"))
	r.Queued = c.Begin(c.t, turn("busy", "bye"))
}

func (r *recording) writeRuns(c *caller) {
	r.Failed = c.run(failed, ask("fail"))
	r.Keyed = c.run(succeeded, keyedRequest())
	dropped := c.run(waiting, ask("call pay {}"))
	require.NoError(c.t, errorOf(c.cancel(dropped)))
	c.await(cancelled, dropped)
	for i := range 32 {
		c.run(succeeded, &request{Agent: "a", Input: "hello", RequestId: fmt.Sprint("spread-", i)})
	}
}

func (r *recording) writeBatches(c *caller, w *world) {
	r.EndedBatch = c.runBatch(keyedBatch())
	r.Replaced = c.results(r.EndedBatch)[1].GetRunId()
	require.NoError(c.t, errorOf(c.retryBatch(r.EndedBatch)))
	c.awaitBatch(r.EndedBatch)

	dropped := c.submit(batchOf("hold"))
	<-w.arrived
	require.NoError(c.t, errorOf(c.CancelBatch(c.t.Context(), &runnelv1.CancelBatchRequest{BatchId: dropped})))
	c.awaitBatch(dropped)
	r.Ended.Batches = []string{r.EndedBatch, dropped}

	limited := batchOf(slices.Repeat([]string{"row"}, 30)...)
	limited.Spec.Budget = &runnelv1.Budget{Tokens: 100}
	r.PausedBatch = c.runBatch(limited)
	for _, result := range c.results(r.PausedBatch) {
		if result.GetState() == runnelv1.RunState_RUN_STATE_RUNNING {
			c.Wait(c.t, result.GetRunId())
		}
	}

	cut := batchOf("one", "hold two", "three", "hold four")
	cut.Spec.Run.Agent = "b"
	r.CutBatch = c.submit(cut)
	<-w.arrived
	<-w.arrived
	c.await(succeeded, c.results(r.CutBatch)[0].GetRunId())
	c.await(succeeded, c.results(r.CutBatch)[2].GetRunId())
}
