// Command batch measures large batches through the built binary, on the task and fixture of the
// main benchmark, and prints Markdown. It needs Linux and redis-server. From the repository's root:
//
//	go run -C bench ./batch
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

type options struct {
	// readOnly lets a lookup that was in flight on a killed worker be sent again. Otherwise its
	// outcome is unknown, and the fixture's model fails that item.
	readOnly bool

	items, burstRuns, probes, maxRuns int
	dir, programs                     string
}

type trial struct {
	name string
	run  func(*rig) error
}

var trials = []trial{{"throughput", throughput}, {"memory", memory}, {"recovery", recovery}, {"latency", latency}}

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal("batch: ", err)
	}
}

func run() (err error) {
	var opts options
	flag.IntVar(&opts.items, "items", 100_000, "items in the large batch; memory is compared with a tenth as many")
	flag.IntVar(&opts.burstRuns, "burst-runs", 20_000, "streamed runs, from 64 clients, to compare the throughput with")
	flag.IntVar(&opts.probes, "probes", 500, "interactive runs of each of two tenants to time under a paced batch")
	flag.IntVar(&opts.maxRuns, "max-runs", 0, "worker.max_runs, in place of its default")
	parent := flag.String("dir", "/var/tmp", "directory on the disk that the store is to use")
	names := flag.String("trials", "throughput,memory,recovery,latency", "the trials to run")
	flag.Parse()
	if flag.NArg() > 0 || opts.items < 100 || opts.burstRuns < 1 || opts.probes < 1 || opts.maxRuns < 0 {
		return errors.New("-items must be at least 100, the other sizes positive, and there are no arguments")
	}
	var chosen []trial
	for name := range strings.SplitSeq(*names, ",") {
		i := slices.IndexFunc(trials, func(t trial) bool { return t.name == name })
		if i < 0 {
			return fmt.Errorf("there is no trial %q", name)
		}
		chosen = append(chosen, trials[i])
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	opts.dir, err = os.MkdirTemp(*parent, "runnel-batch-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(opts.dir)) }()

	opts.programs = filepath.Join(opts.dir, "bin") + "/"
	for _, args := range [][]string{
		{"-C", "..", "-o", opts.programs, "./cmd/runnel"},
		{"-o", opts.programs, "./fixture"},
	} {
		build := exec.CommandContext(ctx, "go", append([]string{"build"}, args...)...)
		build.Env = append(os.Environ(), "CGO_ENABLED=0") // Releases have no cgo.
		if output, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("go build: %w\n%s", err, output)
		}
	}
	for _, t := range chosen {
		opts.readOnly = t.name == "recovery"
		if err := withRig(ctx, opts, t.run); err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
	}
	return nil
}
