package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/runnel-dev/runnel/bench/measure"
	"github.com/runnel-dev/runnel/internal/base/proc"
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
	r.dir, err = os.MkdirTemp(opts.dir, "rig-")
	if err != nil {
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
	syscall.Sync() // Otherwise this trial would pay for the last one's writes.

	addresses, err := freeAddresses(3)
	if err != nil {
		return err
	}
	r.address = addresses[0]
	r.redis = addresses[1]
	ownerHash := sha256.Sum256([]byte("owner"))
	otherHash := sha256.Sum256([]byte("other"))
	text := fmt.Sprintf(configuration, addresses[2], ownerHash, otherHash, r.readOnly)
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
	r.runs = runnelv1.NewRunServiceClient(conn)
	r.batches = runnelv1.NewBatchServiceClient(conn)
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
		_ = syscall.Kill(p.Pid(), syscall.SIGKILL) // It may have just ended.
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
func (r *rig) warm() {
	measure.Await(func() error {
		_, err := r.stream("owner")
		return err
	})
}

// serveAlone starts one process with its own store, as the main benchmark does.
func (r *rig) serveAlone() error {
	_, err := r.listen(r.address, r.programs+"runnel",
		"serve", "--listen", r.address, "--http", "off", "--data-dir", "data")
	if err == nil {
		r.warm()
	}
	return err
}

// serveApart starts a store, a frontend and workers.
func (r *rig) serveApart(count int) (frontend *proc.Process, workers []*proc.Process, err error) {
	_, port, _ := strings.Cut(r.redis, ":")
	_, err = r.listen(r.redis, "redis-server", "--bind", "127.0.0.1", "--port", port, "--appendonly", "yes",
		"--appendfsync", "always", "--save", "")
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
	frontend, err = r.listen(r.address, r.programs+"runnel", append(serve, "--role", "api", "--listen", r.address)...)
	if err == nil {
		r.warm()
	}
	return frontend, workers, err
}

// peakMiB returns the most that a process has had resident, or 0 once it has ended.
func peakMiB(p *proc.Process) float64 {
	process, err := procfs.NewProc(p.Pid())
	if err != nil {
		return 0
	}
	status, _ := process.NewStatus() // It may have just ended.
	return float64(status.VmHWM) / (1 << 20)
}
