package main

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/runnel-dev/runnel/bench/loop"
	"github.com/runnel-dev/runnel/bench/measure"
	"github.com/runnel-dev/runnel/internal/proc"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Each tenant's API key is its name.
const configuration = `providers:
  fixture: {type: openai-chat, base_url: "http://%[1]s/v1"}
mcp_servers:
  support:
    url: "http://%[1]s/mcp"
    tools: {get_ticket: {read_only: %[4]t}, get_order: {read_only: %[4]t}}
agents:
  instant: {model: fixture/instant, tools: [support]}
  paced: {model: fixture/paced, tools: [support]}
auth:
  api_keys:
    - {name: owner, tenant: owner, scopes: [run, read, admin], hash: "sha256:%[2]x"}
    - {name: other, tenant: other, scopes: [run, read], hash: "sha256:%[3]x"}
`

// rig is a folder and the processes started in it.
type rig struct {
	options
	ctx       context.Context
	processes []*proc.Process

	address, redis string
	runs           runnelv1.RunServiceClient
	batches        runnelv1.BatchServiceClient
}

// withRig runs work with a new fixture and empty data.
func withRig(ctx context.Context, opts options, work func(*rig) error) (err error) {
	r := &rig{options: opts}
	if r.dir, err = os.MkdirTemp(opts.dir, "rig-"); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	r.ctx = ctx
	defer func() {
		for _, p := range r.processes {
			kill(p)
		}
		err = errors.Join(err, os.RemoveAll(r.dir))
	}()
	syscall.Sync() // so that this trial does not pay for the last one's writes

	addresses, err := freeAddresses(3)
	if err != nil {
		return err
	}
	r.address, r.redis = addresses[0], addresses[1]
	text := fmt.Sprintf(configuration, addresses[2], sha256.Sum256([]byte("owner")), sha256.Sum256([]byte("other")), r.readOnly)
	if r.maxRuns > 0 {
		text += fmt.Sprintf("worker: {max_runs: %d}\n", r.maxRuns)
	}
	if err := os.WriteFile(filepath.Join(r.dir, "runnel.yaml"), []byte(text), 0o600); err != nil {
		return err
	}
	conn, err := grpc.NewClient("passthrough:///"+r.address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	r.runs, r.batches = runnelv1.NewRunServiceClient(conn), runnelv1.NewBatchServiceClient(conn)
	if _, err := r.listen(addresses[2], r.programs+"fixture", "-addr", addresses[2]); err != nil {
		return err
	}
	return work(r)
}

func freeAddresses(count int) (addresses []string, err error) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

func kill(p *proc.Process) {
	select {
	case <-p.Exited():
	default:
		_ = syscall.Kill(p.Pid(), syscall.SIGKILL) // it may have just ended
	}
	p.Stop()
}

func (r *rig) start(program string, args ...string) (*proc.Process, error) {
	env := proc.Environ(map[string]string{"RUNNEL_SERVER": r.address, "RUNNEL_API_KEY": "owner"})
	p, err := proc.Start(proc.Spec{Command: program, Args: args, Dir: r.dir, Env: env})
	if err == nil {
		r.processes = append(r.processes, p)
	}
	return p, err
}

// listen starts a server and waits until it accepts connections.
func (r *rig) listen(address, program string, args ...string) (*proc.Process, error) {
	p, err := r.start(program, args...)
	if err != nil {
		return nil, err
	}
	measure.Await(func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return fmt.Errorf("%w\n%s", err, p.Stderr())
		}
		return conn.Close()
	})
	return p, nil
}

func (r *rig) as(tenant string) context.Context {
	return metadata.AppendToOutgoingContext(r.ctx, "authorization", "Bearer "+tenant)
}

// warm waits until a run can go all the way.
func (r *rig) warm() { measure.Await(func() error { _, err := r.stream("owner"); return err }) }

// serveAlone starts one process with its own store, as the main benchmark does.
func (r *rig) serveAlone() error {
	_, err := r.listen(r.address, r.programs+"runnel", "serve", "--listen", r.address, "--http", "off", "--data-dir", "data")
	if err == nil {
		r.warm()
	}
	return err
}

// serveApart starts a store, a frontend and workers.
func (r *rig) serveApart(count int) (frontend *proc.Process, workers []*proc.Process, err error) {
	_, port, _ := strings.Cut(r.redis, ":")
	_, err = r.listen(r.redis, "redis-server", "--bind", "127.0.0.1", "--port", port, "--appendonly", "yes", "--appendfsync", "always", "--save", "")
	if err != nil {
		return nil, nil, err
	}
	serve := []string{"serve", "--redis", "redis://" + r.redis, "--http", "off"}
	for range count {
		worker, err := r.start(r.programs+"runnel", append(serve, "--role", "worker")...)
		if err != nil {
			return nil, nil, err
		}
		workers = append(workers, worker)
	}
	if frontend, err = r.listen(r.address, r.programs+"runnel", append(serve, "--role", "api", "--listen", r.address)...); err == nil {
		r.warm()
	}
	return frontend, workers, err
}

// stream makes one interactive run, and returns how long it took to start.
func (r *rig) stream(tenant string) (started time.Duration, err error) {
	ctx, cancel := context.WithTimeout(r.as(tenant), time.Minute)
	defer cancel()
	begin := time.Now()
	events, err := r.runs.StreamRun(ctx, &runnelv1.CreateRunRequest{Agent: "instant", Input: loop.Prompt})
	for err == nil {
		var event *runnelv1.Event
		if event, err = events.Recv(); event.GetRunStarted() != nil {
			started = time.Since(begin)
		} else if end := event.GetRunFinished(); end != nil && measure.Answers(end.GetOutput()) {
			_, _ = events.Recv() // the stream's end
			return started, nil
		} else if end != nil {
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

// submit starts the client. The same call again comes back to the same batch.
func (r *rig) submit(agent string) (*proc.Process, error) {
	return r.start(r.programs+"runnel", "batch", "submit", "in.jsonl", "--agent", agent, "--request-id", "bench", "--out", "out.jsonl")
}

// finish waits for the client, and returns its peak memory.
func (r *rig) finish(client *proc.Process) (peak float64, err error) {
	for tick := time.Tick(20 * time.Millisecond); ; {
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

var highWater = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakMiB returns the most that a process has had resident, or 0 once it has ended.
func peakMiB(p *proc.Process) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
	match := highWater.FindSubmatch(status)
	if match == nil {
		return 0
	}
	kiB, _ := strconv.ParseFloat(string(match[1]), 64)
	return kiB / 1024
}

// checkOutput requires exactly one right result for each item, in order.
func (r *rig) checkOutput(items int) error {
	file, err := os.Open(filepath.Join(r.dir, "out.jsonl"))
	if err != nil {
		return err
	}
	defer file.Close()
	lines, count := bufio.NewScanner(file), 0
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

// awaitBatch returns the batch once it satisfies a condition.
func (r *rig) awaitBatch(client *proc.Process, reached func(*runnelv1.Batch) bool) (*runnelv1.Batch, error) {
	for {
		page, err := r.batches.ListBatches(r.as("owner"), new(runnelv1.ListBatchesRequest))
		if err != nil {
			return nil, err
		} else if len(page.GetBatches()) > 0 && reached(page.GetBatches()[0]) {
			return page.GetBatches()[0], nil
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-client.Exited():
			return nil, fmt.Errorf("the client ended early; use more items:\n%s", client.Stderr())
		}
	}
}
