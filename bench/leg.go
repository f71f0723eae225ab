package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/runnel-dev/runnel/bench/loop"
	"github.com/runnel-dev/runnel/bench/measure"
	"github.com/runnel-dev/runnel/bench/size"
	"github.com/runnel-dev/runnel/internal/base/proc"
)

func runRounds(ctx context.Context, opts options) (results, error) {
	fixture, err := start(proc.Spec{Command: built("fixture"), Args: []string{sizeFlag()}})
	if err != nil {
		return nil, err
	}
	defer fixture.Stop()
	measure.Await(func() error { _, err := fixtureStats(); return err })

	all := results{}
	for round := range opts.rounds {
		for _, w := range opts.workloads {
			for i := range opts.systems {
				s := opts.systems[(round+i)%len(opts.systems)] // Each round begins with another system.
				r, err := runLeg(ctx, s, w, opts)
				if err != nil {
					return nil, fmt.Errorf("%s, %s: %w", s.name, w.name, err)
				}
				log.Printf("round %d  %-6s  %-7s  %6.0f runs/s  %6.2f ms CPU/run  p50 %7.1f ms  p99 %7.1f ms  %4d MiB",
					round+1, w.name, s.name, r.RunsPerSecond, ms(r.CPUPerRun), ms(r.P50), ms(r.P99), r.ResidentMiB)
				all[leg{s.name, w.name}] = append(all[leg{s.name, w.name}], r)
			}
		}
	}
	return all, nil
}

// sizeFlag passes the task's size on to the fixture and the drivers.
func sizeFlag() string { return "-real=" + strconv.FormatBool(*size.Real) }

// runLeg times one workload on a new server with empty data.
func runLeg(ctx context.Context, s system, w workload, opts options) (result measure.Result, err error) {
	dir, err := os.MkdirTemp(opts.dir, "runnel-bench-")
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	syscall.Sync() // Otherwise this leg would pay for the last one's writes.

	args := []string{sizeFlag(), "-model", w.model, "-c", strconv.Itoa(w.clients), "-n", strconv.Itoa(w.runs)}
	var serverExited <-chan struct{}
	if s.server != nil {
		var spec proc.Spec
		spec, err = s.server(dir, opts)
		if err != nil {
			return result, err
		}
		var server *proc.Process
		server, err = start(spec)
		if err != nil {
			return result, err
		}
		defer func() {
			server.Stop()
			if err != nil && ctx.Err() == nil {
				err = errors.Join(err, failure("server", server))
			}
		}()
		args = append(args, "-pid", strconv.Itoa(server.Pid()))
		serverExited = server.Exited()
	}

	before, err := fixtureStats()
	if err != nil {
		return result, err
	}
	driver, err := start(proc.Spec{
		Command: built(s.name), Args: args, Env: []string{"RUNNEL_API_KEY=" + opts.runnel.key}, Pipes: true,
	})
	if err != nil {
		return result, err
	}
	defer driver.Stop()
	select {
	case <-driver.Exited():
	case <-serverExited:
		return result, errors.New("the server stopped early")
	case <-ctx.Done():
		_ = syscall.Kill(driver.Pid(), syscall.SIGKILL) // The driver has nothing to save.
		return result, context.Cause(ctx)
	}
	if driver.Wait() != nil {
		return result, failure("driver", driver)
	}
	if err := json.NewDecoder(driver.Stdout).Decode(&result); err != nil {
		return result, fmt.Errorf("read the driver's result: %w", err)
	}
	after, err := fixtureStats()
	if err != nil {
		return result, err
	}
	return result, checkWork(before, after, w.runs+measure.WarmUps(w.runs))
}

// start runs a program with spec.Env added to a minimal environment, so that no variable of the developer's
// changes a result unnoticed.
func start(spec proc.Spec) (*proc.Process, error) {
	spec.Env = append(proc.Environ(nil), spec.Env...)
	spec.Grace = 5 * time.Second
	return proc.Start(spec)
}

func failure(name string, p *proc.Process) error {
	return fmt.Errorf("%s ended (%s):\n%s", name, proc.ExitStatus(p.Wait()), p.Stderr())
}

// stats counts what has reached the fixture.
type stats struct {
	ModelCalls int `json:"model_calls"`
	ToolCalls  int `json:"tool_calls"`
	Answers    int `json:"answers"`
}

func fixtureStats() (s stats, err error) {
	resp, err := http.Get(loop.Fixture + "/stats")
	if err != nil {
		return s, err
	}
	defer resp.Body.Close()
	err = json.NewDecoder(resp.Body).Decode(&s)
	return s, err
}

// checkWork refuses a leg that skipped calls. Repeated ones only cost the system time, so they are just noted.
func checkWork(before, after stats, runs int) error {
	got := stats{
		after.ModelCalls - before.ModelCalls, after.ToolCalls - before.ToolCalls, after.Answers - before.Answers,
	}
	want := stats{ModelCalls: 3 * runs, ToolCalls: 2 * runs, Answers: runs}
	if got.ModelCalls < want.ModelCalls || got.ToolCalls < want.ToolCalls || got.Answers < want.Answers {
		return fmt.Errorf("work was skipped: the fixture saw %+v, and %d runs make %+v", got, runs, want)
	}
	if got != want {
		log.Printf("calls were repeated in the leg below: the fixture saw %+v, and %d runs make %+v", got, runs, want)
	}
	return nil
}
