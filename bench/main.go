// Command bench compares Runnel with the bare agent loop and two durable peers on one task,
// and prints the medians as Markdown. Run it with `make bench`, on Linux.
//
// The task is three streamed model calls and two MCP tool calls against ./fixture. Each
// system has a program in ./drivers. A leg is one system under one workload: it gets a new
// server and empty data, and the systems run in rotation so that drift affects them all alike.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/runnel-dev/runnel/bench/size"
)

// workload is a way of running the task.
type workload struct {
	name, model   string
	clients, runs int
}

var workloads = []workload{
	{name: "burst", model: "instant", clients: 64, runs: 6000},
	{name: "single", model: "instant", clients: 1, runs: 500},
	{name: "paced", model: "paced", clients: 2000, runs: 6000},
	{name: "long", model: "long", clients: 64, runs: 500},
}

// pacedModelTime returns what the paced model takes by itself: three first tokens and those of the answer.
func pacedModelTime() time.Duration {
	tokens := 64
	if *size.Real {
		tokens = size.AnswerTokens
	}
	return 3*500*time.Millisecond + time.Duration(tokens)*20*time.Millisecond
}

type options struct {
	rounds    int
	workloads []workload
	systems   []system
	dir       string
	runnel    runnelOptions
}

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal("bench: ", err)
	}
}

func run() error {
	opts, err := parseFlags()
	if err != nil {
		return err
	}
	if !isolated() {
		if err := prepare(opts.systems); err != nil {
			return err
		}
		return restartIsolated()
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	results, err := runRounds(ctx, opts)
	if err != nil {
		return err
	}
	fmt.Print(results.markdown(opts.systems), "\n", conditions(opts))
	return nil
}

func parseFlags() (opts options, err error) {
	flag.IntVar(&opts.rounds, "rounds", 3, "rounds to take the median of")
	workloadNames := flag.String("workloads", "burst,single,paced", "any of burst, single, paced and long")
	systemNames := flag.String("systems", "floor,runnel,restate,dbos", "systems to time; floor is the bare loop")
	runs := flag.Int("runs", 0, "timed runs per leg, in place of each workload's own")
	clients := flag.Int("clients", 0, "concurrent clients, in place of each workload's own")
	flag.StringVar(&opts.dir, "dir", "/var/tmp", "directory on the disk that every store is to use")
	opts.runnel.register()
	flag.Parse()
	if flag.NArg() > 0 {
		return opts, fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if opts.rounds < 1 || *runs < 0 || *clients < 0 {
		return opts, errors.New("-rounds, -runs and -clients must be positive")
	}

	opts.workloads, err = choose("workload", *workloadNames, workloads, func(w workload) string { return w.name })
	if err != nil {
		return opts, err
	}
	for i, w := range opts.workloads {
		opts.workloads[i].runs = cmp.Or(*runs, w.runs)
		opts.workloads[i].clients = cmp.Or(*clients, w.clients)
	}
	opts.systems, err = choose("system", *systemNames, systems, func(s system) string { return s.name })
	if err != nil {
		return opts, err
	}
	return opts, checkDisk(opts.dir)
}

// choose returns those of all that a comma-separated list names.
func choose[T any](kind, list string, all []T, nameOf func(T) string) ([]T, error) {
	wanted := strings.Split(list, ",")
	var chosen []T
	var known []string
	for _, item := range all {
		known = append(known, nameOf(item))
		if slices.Contains(wanted, nameOf(item)) {
			chosen = append(chosen, item)
		}
	}
	for _, name := range wanted {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown %s %q: choose from %s", kind, name, strings.Join(known, ", "))
		}
	}
	return chosen, nil
}
