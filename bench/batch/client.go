package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/runnel-dev/runnel/bench/loop"
	"github.com/runnel-dev/runnel/bench/measure"
	"github.com/runnel-dev/runnel/internal/base/proc"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// stream makes one interactive run, and returns how long it took to start.
func (r *rig) stream(tenant string) (started time.Duration, err error) {
	ctx, cancel := context.WithTimeout(r.as(tenant), time.Minute)
	defer cancel()
	begin := time.Now()
	events, err := r.runs.StreamRun(ctx, &runnelv1.CreateRunRequest{Agent: "instant", Input: loop.Prompt})
	for err == nil {
		var event *runnelv1.Event
		event, err = events.Recv()
		end := event.GetRunFinished()
		switch {
		case event.GetRunStarted() != nil:
			started = time.Since(begin)
		case end != nil && measure.Answers(end.GetOutput()):
			_, _ = events.Recv() // This reads the end of the stream.
			return started, nil
		case end != nil:
			err = fmt.Errorf("a run ended with %v", end)
		}
	}
	return 0, err
}

func (r *rig) writeInput(items int) error {
	var text []byte
	for i := range items {
		text = fmt.Appendf(text, "{\"custom_id\":\"item-%d\",\"input\":%q}\n", i, loop.Prompt)
	}
	return os.WriteFile(filepath.Join(r.dir, "in.jsonl"), text, 0o600)
}

// submit starts the batch client. It always uses the same request ID, so a second client resumes the first one's
// batch.
func (r *rig) submit(agent string) (*proc.Process, error) {
	return r.start(r.programs+"runnel", "batch", "submit", "in.jsonl", "--agent", agent, "--request-id", "bench",
		"--out", "out.jsonl")
}

// finish waits for the client, and returns its peak memory in MiB. That can be read only while the client runs, so
// it is sampled.
func (r *rig) finish(client *proc.Process) (peak float64, err error) {
	tick := time.Tick(20 * time.Millisecond)
	for {
		peak = max(peak, peakMiB(client))
		select {
		case <-tick:
		case <-r.ctx.Done():
			return 0, r.ctx.Err()
		case <-client.Exited():
			if err := client.Wait(); err != nil {
				return 0, fmt.Errorf("the client ended with %w:\n%s", err, client.Stderr())
			}
			return peak, nil
		}
	}
}

// checkOutput requires exactly one right result for each item, in order.
func (r *rig) checkOutput(items int) error {
	file, err := os.Open(filepath.Join(r.dir, "out.jsonl"))
	if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	count := 0
	for ; lines.Scan(); count++ {
		var row map[string]any
		if err := json.Unmarshal(lines.Bytes(), &row); err != nil {
			return err
		}
		if row["custom_id"] != fmt.Sprint("item-", count) || !measure.Answers(fmt.Sprint(row["output"])) {
			return fmt.Errorf("result %d is wrong: %s", count, lines.Bytes())
		}
	}
	if count != items {
		return errors.Join(lines.Err(), fmt.Errorf("there are %d results for %d items", count, items))
	}
	return nil
}

// awaitBatch polls the newest batch until it satisfies a condition. It cannot watch the batch, whose ID only the
// client knows.
func (r *rig) awaitBatch(client *proc.Process, reached func(*runnelv1.Batch) bool) (*runnelv1.Batch, error) {
	for {
		page, err := r.batches.ListBatches(r.as("owner"), new(runnelv1.ListBatchesRequest))
		if err != nil {
			return nil, err
		}
		if len(page.GetBatches()) > 0 && reached(page.GetBatches()[0]) {
			return page.GetBatches()[0], nil
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-client.Exited():
			return nil, fmt.Errorf("the client ended early; use more items:\n%s", client.Stderr())
		}
	}
}
