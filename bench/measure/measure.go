// Package measure is what every driver shares: it puts one system through the support
// task and prints a Result as JSON. It reads /proc, so it runs on Linux only.
package measure

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"strings"
	"time"
)

// Result is the outcome of the timed runs.
type Result struct {
	RunsPerSecond float64
	CPUPerRun     time.Duration
	P50, P99      time.Duration
	// ResidentMiB is read as the last run ends. Pages that processes share count once for each.
	ResidentMiB int
}

// WarmUps is how many untimed runs precede the timed ones.
func WarmUps(runs int) int { return runs / 10 }

// Answers reports whether output ends as the task's final answer does.
func Answers(output string) bool { return strings.HasSuffix(output, "tomorrow.") }

// Await repeats probe until it succeeds, which is how a driver waits for its server.
func Await(probe func() error) {
	deadline := time.Now().Add(time.Minute)
	for err := probe(); err != nil; err = probe() {
		if time.Now().After(deadline) {
			log.Fatalf("the server did not become ready: %v", err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// Report times run as the command line asks. run must return the task's final answer;
// a wrong one is fatal.
func Report(run func(ctx context.Context, model string) (string, error)) {
	model := flag.String("model", "instant", "the fixture's model: instant, paced or long")
	clients := flag.Int("c", 64, "concurrent clients")
	runs := flag.Int("n", 2000, "runs to time, after a tenth as many to warm up")
	server := flag.Int("pid", 0, "the system's server, counted with all its descendants")
	flag.Parse()

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	drive := func(n int) []time.Duration {
		// A failure ends the process at once, because the peers' clients ignore a cancelled context.
		took, _ := Drive(ctx, *clients, n, func(ctx context.Context, _ int) error {
			if answer, err := run(ctx, *model); err != nil || !Answers(answer) {
				log.Fatalf("answer %q, error %v", answer, err)
			}
			return nil
		})
		return took
	}

	drive(WarmUps(*runs))
	before := usageOf(processes(os.DirFS("/proc")), os.Getpid(), *server)
	start := time.Now()
	took := drive(*runs)
	wall := time.Since(start)
	after := usageOf(processes(os.DirFS("/proc")), os.Getpid(), *server)

	err := json.NewEncoder(os.Stdout).Encode(Result{
		RunsPerSecond: float64(*runs) / wall.Seconds(),
		CPUPerRun:     (after.cpu - before.cpu) / time.Duration(*runs),
		P50:           Percentile(took, 50),
		P99:           Percentile(took, 99),
		ResidentMiB:   after.pages * os.Getpagesize() >> 20,
	})
	if err != nil {
		log.Fatal(err)
	}
}
